"""Which of the user's own modules a file imports, found by reading it and not by running it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def helper_modules(path: Path) -> dict[str, Path]:
    """Return the file (or bare folder) of each module that `path` imports, directly or not, by name.

    A module is the user's own if it lies beside `path` or elsewhere on `sys.path`, unless Python or
    an installed library has its name.
    """
    folders = [folder for entry in sys.path if (folder := Path(entry).resolve()).is_dir()]
    libraries = [folder for folder in folders if _holds_libraries(folder)]
    found: dict[str, Path] = {}
    unread = [("", path)]
    while unread:
        for name in _imported_names(*unread.pop()):
            parent, _, last = name.rpartition(".")
            if name in found:
                continue
            if parent:
                module = _find(last, _search_folders(found.get(parent)))
            elif name in (*sys.stdlib_module_names, "cbmlib", "__main__"):
                continue
            else:
                usual = _find(name, folders)
                installed = usual and any(usual.is_relative_to(folder) for folder in libraries)
                module = None if installed else _find(name, [path.parent, *folders])
            if module:
                found[name] = module
                unread.append((name, module))
    return found


def _holds_libraries(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def _search_folders(package: Path | None) -> list[Path]:
    if package is None:
        return []
    return [package] if package.is_dir() else [package.parent] * (package.name == "__init__.py")


def _find(name: str, folders: list[Path]) -> Path | None:
    files = (file for folder in folders for file in (folder / name / "__init__.py", folder / f"{name}.py"))
    bare = (folder / name for folder in folders if (folder / name).is_dir())
    return next(filter(Path.is_file, files), None) or next(bare, None)


def _imported_names(module: str, path: Path) -> Iterator[str]:
    """Yield what may be a module among all that `path` imports, each after its packages."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # A folder; or importing it will name the fault.
        return
    package = module.split(".")[: None if path.name == "__init__.py" else -1]
    for node in ast.walk(tree):
        for name in _names_in(node, package):
            parts = name.split(".")
            if all(part.isidentifier() for part in parts):
                yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _names_in(node: ast.AST, package: list[str]) -> list[str]:
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            above = package[: len(package) + 1 - level] if level else []
            base = ".".join([*above, module] if module else above)
            return [base, *(f"{base}.{alias.name}" for alias in aliases)]
        case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
            return [name] * ast.unparse(function).endswith(("import_module", "__import__"))
    return []
