"""Training regimes. Every module in this folder is imported, and so registers its regime."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from cbmlib.kit.regimes.base import REGISTRY, Batch, Context, EpochMean, Panel, Regime, overrides
from cbmlib.kit.regimes.user_files import blame, hook_error, load_regime_file, source_files, use_helpers_of
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.settings import Settings

__all__ = [
    "REGISTRY",
    "Batch",
    "Context",
    "EpochMean",
    "Panel",
    "Regime",
    "Settings",
    "blame",
    "build_regime",
    "hook_error",
    "load_regime_file",
    "overrides",
    "source_files",
]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def build_regime(name: str, options: Mapping[str, Any], context: Context) -> Regime:
    if name not in REGISTRY:
        raise unknown("regime", name, REGISTRY)
    kind = REGISTRY[name]
    # A detector has no loss per sample to transform, and its mosaics draw on all samples.
    works_by_sample = overrides(kind, "transform_loss") or overrides(kind, "select")
    if context.detection and (works_by_sample or not kind.supports_detection):
        raise UserError(f"regime '{name}' cannot apply to detection; remove it from REGIMES")
    if len(context.shape) == 3 and not kind.supports_volumes:
        raise UserError(f"regime '{name}' cannot apply to volumes; remove it from REGIMES")
    use_helpers_of(kind)
    try:
        return kind(kind.Options.parse(options, prefix=f"{name}."), context)
    except Exception as error:
        place = blame(error)
        if place is None and not isinstance(error, ValueError):
            raise
        raise UserError(f"regime '{name}': {place or error}") from None
