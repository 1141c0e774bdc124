"""Where the kit is run from. Its notebooks and params are the user's copies there, or else the package's."""

import os
import shutil
import sys
from pathlib import Path

from cbmlib.kit.support.errors import UserError, in_notebook_words

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries them inside the package; in a checkout they lie beside it.
SHIPPED = _PACKAGE / "_kit" if (_PACKAGE / "_kit").is_dir() else _PACKAGE.parent

_PARTS = (
    *("aims", "answer", "applied", "arms", "classes", "confusion", "curves", "differences"),
    *("reconstructions", "reliability", "search", "search_sweep", "split", "sweep", "tests"),
)


def project_folder() -> Path:
    """Return the working folder, or its parent for a kernel started in `notebooks/`."""
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


def users_path(path: str | Path) -> Path:
    """A relative path starts in the project's folder, unless it names something beside the notebook."""
    path = Path(path).expanduser()
    return Path(os.path.abspath(path if path.exists() else project_folder() / path))


def short_path(path: Path) -> str:
    """Return `path` as it is written from the working folder, if it lies in the project."""
    return os.path.relpath(path) if path.is_relative_to(project_folder()) else str(path)


def is_run_by_hand() -> bool:
    """Say whether this is a notebook that someone runs in Jupyter, and not one that `cbm run` drives."""
    return type(sys.stdout).__module__.startswith("ipykernel") and not os.environ.get("CBM_HEADLESS")


def in_users_words(advice: str) -> str:
    return in_notebook_words(advice) if is_run_by_hand() else advice


def kit_file(relative: str) -> Path:
    own = project_folder() / relative
    return own if own.is_file() else SHIPPED / relative


def kit_names(folder: str, suffix: str) -> list[str]:
    pattern = f"{folder}/[!.]*{suffix}"  # macOS leaves hidden twins, such as ._table2.ipynb.
    return sorted({path.stem for root in (project_folder(), SHIPPED) for path in root.glob(pattern)})


def file_stems(name: str) -> set[str]:
    """Return the names, without their endings, of all files that an experiment may write."""
    return {name, *(f"{name}_{part}" for part in _PARTS)}


def copy_kit(target: Path) -> tuple[list[Path], list[Path]]:
    """Copy notebooks, params and examples into `target`. Return the files copied, and those left alone."""
    if target.is_file():
        raise UserError(f"{target} is a file; name a folder")
    copied, kept = [], []
    patterns = ("notebooks/*.ipynb", "notebooks/*.md", "params/**/*.yaml", "docs/examples/*.*")
    for source in sorted(path for pattern in patterns for path in SHIPPED.glob(pattern)):
        copy = target / source.relative_to(SHIPPED)
        if copy.exists():
            kept.append(copy)
        else:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copied.append(shutil.copyfile(source, copy))
    return copied, kept
