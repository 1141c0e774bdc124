"""How long runs took, and one arm's time relative to another's."""

import math
from datetime import datetime
from statistics import median

from cbmlib.kit.experiments.results import ConditionResult
from cbmlib.kit.store.record import Record

# A processor's speed changes with its other work: the committed runs of one arm on one kind of machine
# took 14 to 23 seconds an epoch. So two runs on a CPU are compared only if they ended close together.
_CLOSE_SECONDS = 3600
_CLOSE_RUNS = 6  # where that is longer


def run_seconds(record: Record) -> float:
    """Return the time on the clock of all epochs so far; NaN if it was not recorded."""
    return sum(epoch.get("seconds", math.nan) for epoch in record.history) or math.nan


def relative_time(result: ConditionResult, baseline: ConditionResult) -> float:
    """Return the median time of an arm's runs, as a multiple of its baseline's on like hardware.

    A run counts only if the baseline has such a run. With none it is NaN.
    """
    ratios = []
    for record in _timed(result):
        alike = [_cost_in_seconds(other) for other in _timed(baseline) if _are_alike(record, other)]
        if alike:
            ratios.append(_cost_in_seconds(record) / median(alike))
    return median(ratios) if ratios else math.nan


def _timed(result: ConditionResult) -> list[Record]:
    """Return the finished runs whose time was taken on one known machine."""
    return [
        record
        for record in result.finished.values()
        if record.hardware and " and then " not in record.hardware and _cost_in_seconds(record) > 0
    ]


def _are_alike(first: Record, second: Record) -> bool:
    if _machine(first) != _machine(second):
        return False
    if not _is_on_a_cpu(first) or first.date == second.date:
        return True
    apart = datetime.fromisoformat(first.date) - datetime.fromisoformat(second.date)
    return abs(apart.total_seconds()) <= max(_CLOSE_SECONDS, _CLOSE_RUNS * _cost_in_seconds(first))


def _machine(record: Record) -> tuple[object, ...]:
    return record.hardware, record.threads, record.run.precision, record.versions.get("torch")


def _is_on_a_cpu(record: Record) -> bool:
    return record.hardware.startswith("CPU")


def _cost_in_seconds(record: Record) -> float:
    # A processor's own time leaves out the waiting for other programs.
    if _is_on_a_cpu(record):
        return record.cpu_seconds_per_epoch * record.run.recipe.epochs
    return run_seconds(record)
