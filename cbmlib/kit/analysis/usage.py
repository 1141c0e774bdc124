"""What an arm's runs used: the pixels that they hid, their samples and steps, and their time."""

import math
from collections import defaultdict
from statistics import fmean, median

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


def run_seconds(record: Record) -> float:
    """Return the time on the clock of all epochs so far; NaN if it was not recorded."""
    return sum(epoch.get("seconds", math.nan) for epoch in record.history) or math.nan


def relative_time(result: ConditionResult, baseline: ConditionResult) -> float:
    """Return the median time of an arm's runs, as a multiple of its baseline's on like hardware.

    A run counts only if the baseline has one on the same hardware. With no such run it is NaN.
    """
    baseline_seconds = defaultdict(list)
    for record in _timed(baseline):
        baseline_seconds[_machine(record)].append(_cost_in_seconds(record))
    ratios = [
        _cost_in_seconds(record) / median(baseline_seconds[_machine(record)])
        for record in _timed(result)
        if _machine(record) in baseline_seconds
    ]
    return median(ratios) if ratios else math.nan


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


def _timed(result: ConditionResult) -> list[Record]:
    """Return the finished runs whose time was taken on one known machine."""
    return [
        record
        for record in result.finished.values()
        if record.hardware and " and then " not in record.hardware and _cost_in_seconds(record) > 0
    ]


def _machine(record: Record) -> tuple[object, ...]:
    return record.hardware, record.threads, record.run.precision, record.versions.get("torch")


def _cost_in_seconds(record: Record) -> float:
    # On a processor, its own time is the fairer measure: other programs do not add to it.
    if record.hardware.startswith("CPU"):
        return record.cpu_seconds_per_epoch * record.run.recipe.epochs
    return run_seconds(record)
