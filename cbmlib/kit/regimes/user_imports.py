"""Which of the user's own modules a file imports, found by reading it and not by running it."""

import ast
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def helpers_of(path: Path) -> dict[str, Path]:
    """Return the file, or the package's folder, of each helper that `path` imports, directly or not."""
    helpers: dict[str, Path] = {}
    unread = [path]
    while unread:
        for name in _imported_names(unread.pop()):
            if name not in helpers and (helper := _own_module(name, path.parent)):
                helpers[name] = helper
                unread += python_files(helper)
    return helpers


def python_files(helper: Path) -> list[Path]:
    if helper.is_file():
        return [helper]
    # Jupyter keeps copies in hidden folders.
    return sorted(file for file in helper.rglob("*.py") if not file.parent.name.startswith("."))


def _own_module(name: str, beside: Path) -> Path | None:
    """It lies `beside` the regime or on `sys.path`, and neither Python nor a library has its name."""
    if name in sys.stdlib_module_names or name == "cbmlib":
        return None
    usual = _find(name, sys.path)
    if usual and not {"site-packages", "dist-packages"}.isdisjoint(usual.parts):
        return None
    return _find(name, [str(beside), *sys.path])


def _find(name: str, folders: list[str]) -> Path | None:
    spec = PathFinder.find_spec(name, folders)
    if spec is None:
        return None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).absolute()
    return Path(str(spec.origin)).absolute()


def _imported_names(file: Path) -> set[str]:
    """Return the top-level names that `file` imports anywhere, also within its functions."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # Importing it will name the fault.
        return set()
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(module), level=0):
                names.append(module)
            case ast.Call(func=function, args=[ast.Constant(value=str(module)), *_]):
                if ast.unparse(function).endswith("import_module"):
                    names.append(module)
    return {name.partition(".")[0] for name in names if not name.startswith(".")}
