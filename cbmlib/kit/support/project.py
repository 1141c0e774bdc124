"""Where the notebooks and params are: the user's copies if there are any, else the package's."""

import shutil
from pathlib import Path

from cbmlib.kit.support.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries them inside the package; in a checkout they lie beside it.
SHIPPED = _PACKAGE / "_kit" if (_PACKAGE / "_kit").is_dir() else _PACKAGE.parent


def project_folder() -> Path:
    """Return the working folder, or its parent for a kernel started in `notebooks/`."""
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


def kit_file(relative: str) -> Path:
    own = project_folder() / relative
    return own if own.is_file() else SHIPPED / relative


def kit_names(folder: str, suffix: str) -> list[str]:
    paths = [*(project_folder() / folder).glob(f"*{suffix}"), *(SHIPPED / folder).glob(f"*{suffix}")]
    return sorted({path.stem for path in paths})


def earlier_notebook(name: object) -> UserError:
    return UserError(
        f"{name} was copied from an earlier cbmlib, or lacks some of its parameters; "
        "move it away, run `cbm copy`, and carry your edits over to the new one"
    )


def copy_kit(target: Path) -> tuple[list[Path], list[Path]]:
    """Copy notebooks and params into `target`. Return the files copied, and those left alone."""
    if target.is_file():
        raise UserError(f"{target} is a file; name a folder")
    copied, kept = [], []
    for source in sorted([*SHIPPED.glob("notebooks/*.ipynb"), *SHIPPED.glob("params/**/*.yaml")]):
        copy = target / source.relative_to(SHIPPED)
        if copy.exists():
            kept.append(copy)
        else:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copied.append(shutil.copyfile(source, copy))
    return copied, kept
