"""Importing a user's regime file with the helper modules that it uses, and naming their faults."""

import importlib
import inspect
import sys
import traceback
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from cbmlib.kit.regimes.base import REGISTRY, Regime
from cbmlib.kit.regimes.user_imports import helpers_of, python_files
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import digest_of, file_digest
from cbmlib.kit.support.tracebacks import first_line


class HookError(UserError):
    """A hook ran, and gave back something unusable."""


class _Loaded(NamedTuple):
    regime: type[Regime]
    helpers: dict[str, Path]
    digests: dict[Path, str]


class _HelperFinder(MetaPathFinder):
    """Finds helpers by name. With their folder on `sys.path`, any file in it could hide a library."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        helper = _HELPERS.get(fullname)
        return PathFinder.find_spec(fullname, [str(helper.parent)]) if helper else None


_LOADED: dict[Path, _Loaded] = {}
_HELPERS: dict[str, Path] = {}
_USER_SOURCES: set[Path] = set()
_FINDER = _HelperFinder()


def load_regime_file(path: Path) -> str:
    """Import a user's Python file that defines one regime, and return the regime's name.

    The file is imported again if it, or a helper module of its, has changed.
    """
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"{path}: no such regime file; give the path of a .py file")
    path = path.resolve()
    earlier = _LOADED.get(path)
    if earlier and REGISTRY.get(earlier.regime.name) is earlier.regime:
        if earlier.digests == _digests(path):
            return earlier.regime.name
        del REGISTRY[earlier.regime.name]
    regime = _import_regime(path)
    REGISTRY[regime.name] = regime
    # Looked for again, because the file may have added to `sys.path`.
    _LOADED[path] = _Loaded(regime, helpers_of(path), _digests(path))
    _HELPERS.update(_LOADED[path].helpers)
    _USER_SOURCES.update(_LOADED[path].digests)
    return regime.name


def source_files(path: Path) -> list[Path]:
    """Return `path`, then the files of the user's own modules that it imports."""
    files = [path.resolve()]
    for _, helper in sorted(helpers_of(path.resolve()).items()):
        files += [file.resolve() for file in python_files(helper)]
    return list(dict.fromkeys(files))


def use_helpers_of(regime: type[Regime]) -> None:
    """Let imports inside `regime`'s methods find its own helpers, where two files' have one name."""
    for loaded in _LOADED.values():
        if loaded.regime is regime:
            for name, helper in loaded.helpers.items():
                if _HELPERS.get(name) != helper:
                    _use_afresh(name, helper)


def blame(error: BaseException) -> str | None:
    """Return "file.py, line N: ..." if `error` arose in, or beneath, a user's regime file."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    reason = str(error) if isinstance(error, UserError) else first_line(error)
    for file, line in reversed(places):
        if Path(file).resolve() in _USER_SOURCES:
            return f"{Path(file).name}, line {line}: {reason}"
    return None


def hook_error(regime: Regime | type[Regime], hook: str, problem: str) -> HookError:
    code = inspect.unwrap(getattr(regime, hook)).__code__
    place = f"{Path(code.co_filename).name}, line {code.co_firstlineno}"
    return HookError(f"{place}: `{hook}` of regime '{regime.name}' {problem}")


def _import_regime(path: Path) -> type[Regime]:
    importlib.invalidate_caches()
    for name, helper in helpers_of(path).items():
        _use_afresh(name, helper)
    _USER_SOURCES.update(source_files(path))
    module = ModuleType(f"cbm_regime_{digest_of(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    before = dict(REGISTRY)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        added = [regime for name, regime in REGISTRY.items() if before.get(name) is not regime]
    except (Exception, SystemExit) as error:
        fault = blame(error) or f"{path.name}: {error}"
        raise UserError(f"{fault} (on importing {path})") from error
    finally:
        REGISTRY.clear()
        REGISTRY.update(before)
    # A regime that the file only imports, to build on it, is not the file's.
    own = [regime for regime in added if regime.__module__ == module.__name__] or added
    if len(own) != 1:
        raise UserError(f"{path}: define exactly one subclass of Regime, with a `name` of its own")
    if own[0].name in REGISTRY and REGISTRY[own[0].name].__module__ != "__main__":  # One in a cell gives way.
        raise UserError(f"{path}: there is a regime '{own[0].name}' already; give yours a `name` of its own")
    return own[0]


def _use_afresh(name: str, helper: Path) -> None:
    """Let the next import of `name` run `helper` as it is now."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _HELPERS[name] = helper
    for imported in list(sys.modules):
        if imported.partition(".")[0] == name:
            del sys.modules[imported]
    for file in python_files(helper):
        with suppress(OSError):  # Cached bytecode misses an edit of the same size within the same second.
            Path(cache_from_source(str(file))).unlink()


def _digests(path: Path) -> dict[Path, str]:
    return {file: file_digest(file) for file in source_files(path)}
