"""Importing a user's regime file with the helper modules that it uses, and naming their faults."""

import inspect
import sys
import traceback
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

from cbmlib.kit.regimes.base import REGISTRY, Regime
from cbmlib.kit.regimes.user_imports import helper_modules
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import digest_of, file_digest


class HookError(UserError):
    """A hook ran, and gave back something unusable."""


class _Loaded(NamedTuple):
    regime: type[Regime]
    helpers: dict[str, Path]
    digests: dict[Path, str]


class _FreshLoader(SourceFileLoader):
    """Never from cached bytecode, which misses an edit of the same size within the same second."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


class _HelperFinder(MetaPathFinder):
    """Finds the helpers of the regime in use, so that its folder need not be on `sys.path`."""

    def __init__(self) -> None:
        self.helpers: dict[str, Path] = {}

    def use(self, helpers: dict[str, Path], afresh: bool) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        for name, path in helpers.items():
            if afresh or self.helpers.get(name) != path:
                sys.modules.pop(name, None)
        self.helpers = helpers if afresh else self.helpers | helpers

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return _spec(fullname, self.helpers[fullname]) if fullname in self.helpers else None


_FIRST_NAMES = ("conventional", "cbm", "cbs", "cutmix", "efficienttrain", "lerac", "lscl", "pspd")
_LOADED: dict[Path, _Loaded] = {}
_USER_SOURCES: set[Path] = set()
_FINDER = _HelperFinder()


def load_regime_file(path: Path) -> str:
    """Import a user's Python file that defines one regime, and return the regime's name.

    The file is imported again if it, or a helper module of its, has changed.
    """
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"{path}: no such regime file; give the path of a .py file")
    path = path.resolve()
    if earlier := _LOADED.get(path):
        if REGISTRY.get(earlier.regime.name) is earlier.regime:
            if earlier.digests == _digests(path):
                return earlier.regime.name
            del REGISTRY[earlier.regime.name]
        del _LOADED[path]
    regime = _import_regime(path)
    REGISTRY[regime.name] = regime
    # Looked for again, because the file may have added to `sys.path`.
    _LOADED[path] = _Loaded(regime, helper_modules(path), _digests(path))
    _USER_SOURCES.update(_LOADED[path].digests)
    return regime.name


def source_files(path: Path) -> list[Path]:
    """Return `path`, then the user's own modules that it imports, directly or not, by module name."""
    helpers = helper_modules(path := path.resolve())
    return list(
        dict.fromkeys([path, *(file.resolve() for _, file in sorted(helpers.items()) if file.is_file())])
    )


def use_helpers_of(regime: type[Regime]) -> None:
    """Let imports inside `regime`'s methods find its own helpers, where two files' have one name."""
    for loaded in _LOADED.values():
        if loaded.regime is regime:
            _FINDER.use(loaded.helpers, afresh=False)


def blame(error: BaseException) -> str | None:
    """Return "file.py, line N: ..." if `error` arose in, or beneath, a user's regime file."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    reason = str(error).strip().partition("\n")[0]
    if isinstance(error, SyntaxError) and error.filename:
        places, reason = [*places, (error.filename, error.lineno or 1)], error.msg
    if not isinstance(error, UserError):
        reason = f"{type(error).__name__}: {reason}".removesuffix(": ")
    for file, line in reversed(places):
        if Path(file).resolve() in _USER_SOURCES:
            return f"{Path(file).name}, line {line}: {reason}"
    return None


def hook_error(regime: Regime, hook: str, problem: str) -> HookError:
    code = inspect.unwrap(getattr(type(regime), hook)).__code__
    place = f"{Path(code.co_filename).name}, line {code.co_firstlineno}"
    return HookError(f"{place}: `{hook}` of regime '{regime.name}' {problem}")


def _import_regime(path: Path) -> type[Regime]:
    _FINDER.use(helper_modules(path), afresh=True)
    _USER_SOURCES.update(source_files(path))
    spec, before = _spec(f"cbm_regime_{digest_of(str(path))}", path), dict(REGISTRY)
    sys.modules[spec.name] = module = module_from_spec(spec)
    try:
        _FreshLoader(spec.name, str(path)).exec_module(module)
        added = [kind for name, kind in REGISTRY.items() if before.get(name) is not kind]
    except (Exception, SystemExit) as error:
        raise UserError(f"{blame(error) or f'{path.name}: {error}'} (on importing {path})") from error
    finally:
        REGISTRY.clear()
        REGISTRY.update(before)
    # A regime that the file only imports, to build on it, is not the file's.
    own = [kind for kind in added if kind.__module__ == spec.name] or added
    if len(own) != 1 or _is_taken(own[0].name, before):
        raise UserError(f"{path}: define exactly one subclass of Regime, with a `name` of its own")
    return own[0]


def _is_taken(name: str, known: dict[str, type[Regime]]) -> bool:
    """A file may have the name of a regime that the kit gained after the file was written."""
    return name in _FIRST_NAMES or (name in known and not known[name].__module__.startswith("cbmlib."))


def _spec(name: str, path: Path) -> ModuleSpec:
    if path.is_dir():  # A package with no __init__.py.
        package = ModuleSpec(name, None, is_package=True)
        package.submodule_search_locations = [str(path)]
        return package
    spec = spec_from_file_location(name, path, loader=_FreshLoader(name, str(path)))
    assert spec is not None
    return spec


def _digests(path: Path) -> dict[Path, str]:
    return {file: file_digest(file) for file in source_files(path)}
