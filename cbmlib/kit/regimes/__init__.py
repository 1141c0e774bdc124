"""Training regimes. Every module in this folder is imported, and so registers its regime."""

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from cbmlib.kit.regimes.base import REGISTRY, Batch, Context, Regime
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.files import digest_of
from cbmlib.kit.support.settings import Settings

__all__ = ["REGISTRY", "Batch", "Context", "Regime", "Settings", "build_regime", "load_regime_file"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def build_regime(name: str, options: Mapping[str, Any], context: Context) -> Regime:
    if name not in REGISTRY:
        raise unknown("regime", name, REGISTRY)
    kind = REGISTRY[name]
    # A detector has no loss per sample to transform.
    if context.detection and (
        not kind.supports_detection or kind.transform_loss is not Regime.transform_loss
    ):
        raise UserError(f"regime '{name}' cannot apply to detection; remove it from REGIMES")
    if len(context.shape) == 3 and not kind.supports_volumes:
        raise UserError(f"regime '{name}' cannot apply to volumes; remove it from REGIMES")
    try:
        return kind(kind.Options.parse(options, prefix=f"{name}."), context)
    except ValueError as error:
        raise UserError(f"regime '{name}': {error}") from None


@cache
def load_regime_file(path: Path) -> str:
    """Import a user's Python file that defines one regime, and return the regime's name."""
    spec = importlib.util.spec_from_file_location(f"cbm_regime_{digest_of(str(path))}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UserError(f"{path}: no such regime file; give the path of a .py file")
    before = dict(REGISTRY)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise UserError(f"{path}: importing it raised {type(error).__name__}: {error}") from error
    names = [name for name, kind in REGISTRY.items() if before.get(name) is not kind]
    if len(names) != 1 or names[0] in (*before, "conventional"):
        REGISTRY.clear()
        REGISTRY.update(before)
        raise UserError(f"{path}: define exactly one subclass of Regime, with a `name` of its own")
    return names[0]
