"""One arm against another: which runs are paired, and what their difference means."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from cbmlib.kit.analysis.published import Gain, Published
from cbmlib.kit.analysis.scores import metric_named, sample_weights, scores
from cbmlib.kit.analysis.statistics import Difference, paired_difference, with_test_set
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.results import ConditionResult, Results, last_common_epoch


@dataclass(frozen=True)
class Comparison:
    setting: str
    arms: str
    difference: Difference | None  # the one that decides
    complete: bool  # every seed that it needs has finished in both arms
    digits: int = 2
    metric: str = "accuracy"
    needed: int = 0  # seeds
    epoch: int | None = None  # at which paused runs are compared
    over_seeds: Difference | None = None
    overall: Difference | None = None  # over seeds and test samples
    published: Gain | None = None
    mixes_hardware: bool = False
    first: ConditionResult | None = None
    second: ConditionResult | None = None

    @property
    def outcome(self) -> int:
        """Return 1 if the first arm is shown to be better, -1 if worse, and 0 if undecided or unfinished."""
        sign = self.difference.sign if self.difference and self.complete else 0
        return sign * metric_named(self.metric).direction

    @property
    def count(self) -> str:
        n = self.difference.n if self.difference else 0
        if self.epoch and self.first:
            return f"paused at epoch {self.epoch} of {self.first.condition.recipe.epochs}, n={n}"
        return f"n={n}" if n >= self.needed else f"{n} of {self.needed} seeds"

    def text(self) -> str:
        if self.difference is None:
            return "not run"
        return f"{self.difference.text(self.digits, metric_named(self.metric).unit)}, {self.count}"

    def limits(self) -> str:
        """Say what an interval that includes zero rules out, and how many seeds would decide."""
        difference, metric = self.difference, metric_named(self.metric)
        if self.epoch or not difference or not difference.interval or difference.sign:
            return ""
        most = max(metric.direction * end for end in difference.interval)
        parts = (
            [f"rules out a gain above {most:.{self.digits}f} {metric.unit}"]
            if self.complete and most < 100
            else []
        )
        if self.published and self.published.size > 0:
            gain = f"a gain of the published size ({self.published.size:.{self.digits}f} {metric.unit}"
            gain += ")" if self.published.same_data else f", on {self.published.setting})"
            seeds = difference.seeds_to_decide(self.published.size)
            if seeds is None:
                cause = "a larger test set" if difference.test_error else "thousands of seeds"
                parts.append(f"deciding {gain} needs {cause}")
            else:
                parts.append(f"about {float(f'{seeds:.2g}'):,.0f} seeds would decide {gain}")
        return "; ".join(parts)


def compare(
    first: ConditionResult,
    second: ConditionResult,
    metric: str,
    published: Published,
    seeds: Collection[int] | None = None,
    count_test_set: bool = False,
) -> Comparison:
    """Pair the runs of exactly `seeds`; by default, of those that both arms were asked for."""
    seeds = first.runs.keys() & second.runs.keys() if seeds is None else seeds
    values, epoch = [scores(arm, metric) for arm in (first, second)], None
    paired = sorted(values[0].keys() & values[1].keys() & set(seeds))
    if not paired:
        epoch, paired = _common_epoch(first, second, metric, seeds)
        values = [arm.values_at(epoch, metric) if epoch else {} for arm in (first, second)]
    over_seeds = paired_difference({seed: values[0][seed] for seed in paired}, values[1])
    overall = _overall(first, second, metric, paired, over_seeds) if over_seeds and not epoch else None
    # A claim about a benchmark is about its fixed test set. Other test sets are samples.
    sampled = count_test_set or first.condition.dataset.name not in CATALOG
    hardware = {(arm.finished | arm.paused)[seed].hardware for arm in (first, second) for seed in paired}
    return Comparison(
        f"{first.condition.model_label}, {first.condition.dataset.label}",
        f"{first.condition.arm.label} against {second.condition.arm.label}",
        overall if overall and over_seeds and (sampled or not over_seeds.interval) else over_seeds,
        not epoch and 0 < len(paired) == len(seeds),
        metric_named(metric).digits,
        metric,
        len(seeds),
        epoch,
        over_seeds,
        overall,
        published.gain(first.condition, second.condition, metric),
        len(hardware - {""}) > 1,
        first,
        second,
    )


def planned_seeds(first: ConditionResult, second: ConditionResult) -> set[int]:
    """Return the seeds that a verdict needs, and the only ones that it uses."""
    return set(first.condition.planned_seeds or first.runs) & set(
        second.condition.planned_seeds or second.runs
    )


def with_baselines(results: Results) -> list[tuple[ConditionResult, ConditionResult]]:
    """Return each arm that has a baseline, with that baseline."""
    return [
        (result, arms[result.condition.arm.baseline])
        for arms in results.by_pair().values()
        for result in arms.values()
        if arms.get(result.condition.arm.baseline, result) is not result
    ]


def against_baselines(results: Results, metric: str | None = None) -> list[Comparison]:
    published = Published(results.design)
    return [compare(*arms, metric or results.metrics[0], published) for arms in with_baselines(results)]


def _common_epoch(
    first: ConditionResult, second: ConditionResult, metric: str, seeds: Collection[int]
) -> tuple[int | None, list[int]]:
    begun = [
        {seed: r for seed, r in (arm.finished | arm.paused).items() if any(metric in e for e in r.history)}
        for arm in (first, second)
    ]
    paired = sorted(begun[0].keys() & begun[1].keys() & set(seeds))
    epoch = last_common_epoch([records[seed] for records in begun for seed in paired], metric)
    return epoch, paired if epoch else []


def _overall(
    first: ConditionResult, second: ConditionResult, metric: str, seeds: list[int], over_seeds: Difference
) -> Difference | None:
    records = [[arm.finished[seed] for seed in seeds] for arm in (first, second)]
    labels = records[0][0].labels
    weights = sample_weights(labels, metric)
    if weights is None or len({record.packed_labels for arm in records for record in arm}) > 1:
        return None
    right = np.array([[record.predictions == labels for record in arm] for arm in records], dtype=float)
    return with_test_set(over_seeds, weights * (right[0] - right[1]), float(weights.max()))
