"""The content hashes by which a user's regime, and the files that it reads, enter a run's key."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_origin

from cbmlib.kit.regimes import REGISTRY, load_regime_file, source_files
from cbmlib.kit.store.record import RegimeSpec
from cbmlib.kit.support.files import digest_of, file_digest


def regime_inputs(regimes: Iterable[RegimeSpec], files: Mapping[str, Path]) -> dict[str, str]:
    """Return the entries of `Run.inputs` for those of `regimes` that come from `files`, by name."""
    inputs = {}
    for regime in regimes:
        if regime.name in files:
            inputs[regime.name] = source_digest(files[regime.name])
            inputs |= _named_data(regime, files[regime.name].parent)
    return inputs


def source_digest(path: Path) -> str:
    """Hash a regime file together with the user's own modules that it imports."""
    load_regime_file(path)
    digests = sorted(file_digest(source) for source in source_files(path))
    return digests[0][:20] if len(digests) == 1 else digest_of(digests)


def _named_data(regime: RegimeSpec, beside: Path) -> dict[str, str]:
    """Hash what each option names: a file or a folder, seen from here or from `beside`."""
    fields = REGISTRY[regime.name].Options.model_fields
    inputs = {}
    for option, value in regime.options.items():
        if option in fields and get_origin(fields[option].annotation) is Literal:
            continue
        digests: set[tuple[str, str]] = set()
        for text in _texts(value):
            for folder in (Path.cwd(), beside):
                digests.update(_digests_at(folder / os.path.expanduser(text), text))
        if digests:
            inputs[f"{regime.name}.{option}"] = digest_of(sorted(digests))
    return inputs


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if value.strip("./~"):  # "/" or "." is a separator, not everything on the disk.
            yield value
    elif isinstance(value, (list, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def _digests_at(path: Path, name: str) -> Iterator[tuple[str, str]]:
    """Yield a name and a digest for the file at `path`, or for each one below it."""
    if os.path.isfile(path):
        status = path.stat()
        yield name, _digest_of_version(path, status.st_size, status.st_ctime_ns)
    elif os.path.isdir(path):
        for entry in path.iterdir():
            if not entry.name.startswith("."):
                yield from _digests_at(entry, f"{name}/{entry.name}")


@cache
def _digest_of_version(path: Path, size: int, changed: int) -> str:
    """A plan asks many times, and a file may be large."""
    return file_digest(path)
