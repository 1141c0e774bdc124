"""python scripts/lacking.py EXTRA...: name what this Python lacks of these extras, or has too old.

The Makefile asks before cbmlib is installed, so the requirements are read from pyproject.toml.
"""

import sys
import tomllib
from collections.abc import Iterable, Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def requirements(extras: Iterable[str]) -> Iterator[Requirement]:
    yield from map(Requirement, PROJECT["dependencies"])
    for extra in extras:
        for requirement in map(Requirement, PROJECT["optional-dependencies"][extra]):
            yield from requirements(requirement.extras) if requirement.name == "cbmlib" else [requirement]


def is_met(requirement: Requirement) -> bool:
    # Servers often have OpenCV under another name, such as opencv-python-headless.
    if requirement.name == "opencv-python":
        return find_spec("cv2") is not None
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


if __name__ == "__main__":
    lacking = {str(requirement) for requirement in requirements(sys.argv[1:]) if not is_met(requirement)}
    sys.exit(" ".join(sorted(lacking)) or 0)
