"""What an arm's runs used: the share of pixels that they hid, and their samples and steps."""

import math
from statistics import fmean

from cbmlib.kit.experiments.results import ConditionResult
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.record import Record, RegimeSpec

Epoch = dict[str, float]


def usage(result: ConditionResult) -> dict[str, float]:
    """Return the share of pixels hidden, and the samples and steps of a whole run, as means over seeds.

    A value that the records do not hold is NaN. Without a finished run there are no values.
    """
    runs = [_usage_of(record) for record in result.finished.values() if record.history]
    if not runs:
        return {}
    return {name: fmean(run[name] for run in runs) for name in runs[0]}


def full_history(record: Record) -> list[Epoch]:
    """Return the history, with the hidden share added where an earlier release counted only patches."""
    history = [dict(epoch) for epoch in record.history]
    for regime in record.run.regimes:
        patches = _patches(record, regime)
        for epoch in history:
            hidden = epoch.get(f"{regime.name}.hidden_patches")
            if patches and hidden is not None:
                epoch.setdefault(f"{regime.name}.hidden_share", hidden / patches)
    return history


def _usage_of(record: Record) -> dict[str, float]:
    # Earlier releases trained on every sample in every epoch, and left a last batch of one to the one before.
    samples = record.details.get("train_samples", math.nan)
    steps = math.nan if math.isnan(samples) else math.ceil((samples - 1) / record.run.recipe.batch_size)
    history = full_history(record)
    return {
        "hidden_share": fmean(_hidden_share(record, epoch) for epoch in history),
        "samples": sum(epoch.get("samples", samples) for epoch in history),
        "steps": sum(epoch.get("steps", steps) for epoch in history),
    }


def _hidden_share(record: Record, epoch: Epoch) -> float:
    visible = 1.0
    for regime in record.run.regimes:
        share = epoch.get(f"{regime.name}.hidden_share")
        if share is not None:
            visible *= 1 - share
        elif f"{regime.name}.hidden_patches" in epoch or not _is_the_kits(regime):
            return math.nan
    return 1 - visible


def _is_the_kits(regime: RegimeSpec) -> bool:
    """The kit's regimes report what they hide. Of a user's regime, silence does not mean nothing."""
    return regime.name in REGISTRY and REGISTRY[regime.name].__module__.startswith("cbmlib.")


def _patches(record: Record, regime: RegimeSpec) -> int | None:
    """Return the patches of the regime's grid, if a count of hidden ones gives the hidden share."""
    grid = regime.options.get("grid")
    if not grid or regime.options.get("replacement") or not _is_the_kits(regime):
        return None
    if isinstance(grid, int):
        axes = 3 if record.run.recipe.model.endswith("_3d") else 2
        return int(grid**axes)
    return int(math.prod(grid))
