"""One arm against another: which runs are paired, and what their difference means."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from cbmlib.kit.analysis.frames import COLUMN, Row
from cbmlib.kit.analysis.metrics import metric_named, sample_weights
from cbmlib.kit.analysis.published import published_gain
from cbmlib.kit.analysis.statistics import Difference, paired_difference, with_test_set
from cbmlib.kit.support.errors import unknown

Arm = dict[int, Any]  # its rows of the runs, by seed

_OUTCOMES = {1: "better", -1: "worse", 0: "undecided"}
FIELDS = [
    *("difference", "low", "high", "n", "outcome", "p", "overall_low", "overall_high", "metric", "needed"),
    *(
        "paused_epoch",
        "published_gain",
        "published_on",
        "relative_time",
        "label",
        "baseline_label",
        "setting",
    ),
    *("text", "deciding"),
]

# A shorter run is mostly its worker's warming up.
_LEAST_TIMED_SECONDS = 30
# A processor's speed changes with its other work, so two runs on one are compared only if they end
# within an hour, or within this many runs' time, of each other.
_CLOSE_RUNS = 6


def paired(
    runs: pd.DataFrame, against: str | Sequence[str] | None = None, metric: str = "accuracy"
) -> pd.DataFrame:
    """Return each arm minus its baseline, or minus the arms `against`, over the seeds that both have.

    `low` and `high` are a 95% t interval over the seeds. `overall_low` and `overall_high` also count the
    size of the test set. `outcome` is better, worse, undecided, unfinished or not run.
    """
    if metric not in runs:
        raise unknown("metric", metric, runs.select_dtypes("float").columns)
    named = [against] if isinstance(against, str) else list(against or ())
    for name in set(named) - set(runs.arm):
        raise unknown("arm", name, set(runs.arm))
    groups = [*COLUMN, "shift"] if "shift" in runs else COLUMN
    rows = []
    for group, column in runs.groupby(groups, sort=False):
        arms = arms_of(column)
        for name, arm in arms.items():
            for baseline in named or first_run(arm).baselines:
                if baseline in arms and baseline != name:
                    identity = dict(zip(groups, group, strict=True)) | {"arm": name, "baseline": baseline}
                    rows.append(identity | compare(arm, arms[baseline], metric))
    index = [*groups, "arm", "baseline"]
    return pd.DataFrame(rows, columns=[*index, *FIELDS]).set_index(index)


def arms_of(column: pd.DataFrame) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    for run in column.itertuples():
        arms.setdefault(run.arm, {})[run.seed] = run
    return arms


def first_run(arm: Arm) -> Any:
    return next(iter(arm.values()))


def scores_of(arm: Arm, metric: str) -> dict[int, float]:
    found = {seed: getattr(run, metric, math.nan) for seed, run in arm.items()}
    return {seed: score for seed, score in found.items() if not math.isnan(score)}


def compare(ours: Arm, theirs: Arm, metric: str, seeds: Collection[int] | None = None) -> Row:
    """Pair the runs of exactly `seeds`; by default, of those that both arms were asked for."""
    seeds = sorted(ours.keys() & theirs.keys() if seeds is None else seeds)
    first, second = first_run(ours), first_run(theirs)
    pairs = [(ours[seed], theirs[seed]) for seed in seeds if seed in ours and seed in theirs]
    our_scores = {seed: score for seed, score in scores_of(ours, metric).items() if seed in seeds}
    over_seeds = paired_difference(our_scores, scores_of(theirs, metric))
    overall = _with_the_test_set(pairs, metric, over_seeds) if over_seeds else None
    epoch = None
    if not over_seeds:
        epoch, over_seeds = _at_the_last_common_epoch(pairs, metric)
    # A claim about a benchmark is about its fixed test set. Other test sets are samples.
    counts_the_test_set = overall and over_seeds and (first.is_own_data or not over_seeds.interval)
    row = described(overall if counts_the_test_set else over_seeds, metric, len(seeds), epoch, over_seeds)
    models, names = (first.model, *first.stands_in_for), (first.published_as, second.published_as)
    row["published_gain"], row["published_on"] = published_gain(models, first.dataset, names, metric)
    row["overall_low"], row["overall_high"] = _ends(overall)
    return row | {
        "relative_time": _relative_time(ours.values(), theirs.values()),
        "label": first.label,
        "baseline_label": second.label,
        "setting": f"{first.model_label}, {first.data_label}",
    }


def described(
    deciding: Difference | None,
    metric: str,
    needed: int,
    epoch: int | None = None,
    over_seeds: Difference | None = None,
) -> Row:
    """Return the numbers of a difference, its outcome, and both in words."""
    row = dict.fromkeys(FIELDS, math.nan) | {"metric": metric, "needed": needed, "deciding": deciding}
    if deciding is None:
        return row | {"n": 0, "outcome": "not run", "text": "not run"}
    named, over_seeds = metric_named(metric), _within_range(over_seeds or deciding, metric)
    deciding, n = _within_range(deciding, metric), deciding.n
    count = f"n={n}" if n >= needed else f"{n} of {needed} seeds"
    row["low"], row["high"] = _ends(over_seeds)
    return row | {
        "difference": deciding.mean,
        "n": n,
        "outcome": "unfinished" if epoch or n < needed else _OUTCOMES[deciding.sign * named.direction],
        "p": math.nan if epoch else over_seeds.p,
        "paused_epoch": epoch or math.nan,
        "text": f"{deciding.text(named.digits, named.unit)}, "
        + (f"paused at epoch {epoch}, n={n}" if epoch else count),
        "deciding": deciding,
    }


def _within_range(difference: Difference, metric: str) -> Difference:
    """With two seeds, a t interval can reach beyond what a percentage can differ by."""
    if not difference.interval or not metric_named(metric).in_percent:
        return difference
    return replace(difference, interval=(max(difference.interval[0], -100), min(difference.interval[1], 100)))


def _ends(difference: Difference | None) -> tuple[float, float]:
    return difference.interval if difference and difference.interval else (math.nan, math.nan)


def _with_the_test_set(
    pairs: list[tuple[Any, Any]], metric: str, over_seeds: Difference
) -> Difference | None:
    """Return None unless all runs were scored on the same samples, by a mean over their answers."""
    pairs = [pair for pair in pairs if all(run.status == "finished" for run in pair)]
    labels = pairs[0][0].labels
    weights = sample_weights(labels, metric)
    if weights is None or not all(np.array_equal(run.labels, labels) for pair in pairs for run in pair):
        return None
    right = np.array([[run.predictions == labels for run in pair] for pair in pairs], dtype=float)
    return with_test_set(over_seeds, weights * (right[:, 0] - right[:, 1]), float(weights.max()))


def scores_by_epoch(run: Any, metric: str) -> dict[int, float]:
    return {int(epoch["epoch"]): epoch[metric] for epoch in run.history if metric in epoch}


def _at_the_last_common_epoch(
    pairs: list[tuple[Any, Any]], metric: str
) -> tuple[int | None, Difference | None]:
    """Compare runs of which some are paused, where all of them were last scored."""
    scored = {a.seed: (scores_by_epoch(a, metric), scores_by_epoch(b, metric)) for a, b in pairs}
    scored = {seed: both for seed, both in scored.items() if all(both)}
    common = set.intersection(*(set(some) for both in scored.values() for some in both)) if scored else set()
    if not common:
        return None, None
    epoch = max(common)
    ours, theirs = ({seed: both[side][epoch] for seed, both in scored.items()} for side in (0, 1))
    return epoch, paired_difference(ours, theirs)


def _relative_time(ours: Iterable[Any], theirs: Collection[Any]) -> float:
    """Return the median of an arm's times, each as a multiple of its baseline's on like hardware."""
    ratios = []
    for run in filter(_seconds, ours):
        if alike := [_seconds(other) for other in theirs if _seconds(other) and _are_alike(run, other)]:
            ratios.append(_seconds(run) / median(alike))
    return median(ratios) if ratios else math.nan


def _seconds(run: Any) -> float:
    """Return a finished run's time on one known machine; 0 if it has none that means anything."""
    if run.status != "finished" or not run.hardware or " and then " in run.hardware:
        return 0
    # A processor's own time leaves out the waiting for other programs.
    is_on_a_cpu = run.hardware.startswith("CPU")
    seconds = run.cpu_seconds_per_epoch * run.settings["epochs"] if is_on_a_cpu else run.run_seconds
    return float(seconds) if seconds >= _LEAST_TIMED_SECONDS else 0


def _are_alike(first: Any, second: Any) -> bool:
    if any(
        getattr(first, name) != getattr(second, name)
        for name in ("hardware", "threads", "precision", "torch")
    ):
        return False
    if not first.hardware.startswith("CPU") or first.date == second.date:
        return True
    apart = datetime.fromisoformat(first.date) - datetime.fromisoformat(second.date)
    return abs(apart.total_seconds()) <= max(3600, _CLOSE_RUNS * _seconds(first))
