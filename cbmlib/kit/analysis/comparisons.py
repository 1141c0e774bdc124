"""One arm against another: which runs are paired, and what their difference means."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.published import Gain, Published
from cbmlib.kit.analysis.scores import begun_runs, sample_weights, scores
from cbmlib.kit.analysis.statistics import Difference, cochran_q, paired_difference, with_test_set
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.results import ConditionResult, Results, last_common_epoch


@dataclass(frozen=True)
class Comparison:
    setting: str  # the model and the data set
    arms: str  # such as "CBM against Conventional"
    difference: Difference | None  # the one that decides; None while no seed is paired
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
        if not self.difference or not self.complete:
            return 0
        return self.difference.sign * metric_named(self.metric).direction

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

    def caveat(self) -> str:
        """Say so if the outcome holds on this test set, but might not on another of its size."""
        if self.outcome and self.overall and not self.overall.sign:
            interval = self.overall.interval_text(self.digits)
            return f"once the size of the test set is counted, the interval {interval} includes zero"
        return ""

    def limits(self) -> str:
        """Say what an interval that includes zero rules out, and how many seeds would decide."""
        difference = self.difference
        if self.epoch or not difference or not difference.interval or difference.sign:
            return ""
        metric = metric_named(self.metric)
        largest_gain = max(metric.direction * end for end in difference.interval)
        parts = []
        if self.complete and largest_gain < 100:
            parts.append(f"rules out a gain above {largest_gain:.{self.digits}f} {metric.unit}")
        if self.published and self.published.size > 0:
            parts.append(self._what_would_decide(difference, self.published))
        return "; ".join(part for part in parts if part)

    def _what_would_decide(self, difference: Difference, published: Gain) -> str:
        size = f"{published.size:.{self.digits}f} {metric_named(self.metric).unit}"
        if not published.same_data:
            size += f", on {published.setting}"
        gain = f"a gain of the published size ({size})"
        seeds = difference.seeds_to_decide(published.size)
        if seeds is None:
            need = "a larger test set" if difference.test_error else "thousands of seeds"
            return f"deciding {gain} needs {need}"
        if seeds <= difference.n:
            return f"these seeds were enough to show {gain}"
        rounded = float(f"{seeds:.2g}")
        return f"about {rounded:,.0f} seeds would decide {gain}"


def compare(
    first: ConditionResult,
    second: ConditionResult,
    metric: str,
    published: Published,
    seeds: Collection[int] | None = None,
    count_test_set: bool = False,
) -> Comparison:
    """Pair the runs of exactly `seeds`; by default, of those that both arms were asked for."""
    if seeds is None:
        seeds = first.runs.keys() & second.runs.keys()
    epoch = None
    ours, theirs = scores(first, metric), scores(second, metric)
    if not ours.keys() & theirs.keys() & set(seeds):
        epoch = _common_epoch(first, second, metric, seeds)
        if epoch:
            ours, theirs = first.values_at(epoch, metric), second.values_at(epoch, metric)
    paired = sorted(ours.keys() & theirs.keys() & set(seeds))

    over_seeds = paired_difference({seed: ours[seed] for seed in paired}, theirs)
    deciding = over_seeds
    overall = None
    if over_seeds and not epoch:
        overall = _overall(first, second, metric, paired, over_seeds)
        # A claim about a benchmark is about its fixed test set. Other test sets are samples.
        is_a_sample = count_test_set or first.condition.dataset.name not in CATALOG
        if overall and (is_a_sample or not over_seeds.interval):
            deciding = overall

    return Comparison(
        setting=pair_label(first.condition),
        arms=f"{first.condition.arm.label} against {second.condition.arm.label}",
        difference=deciding,
        complete=bool(paired) and len(paired) == len(seeds) and not epoch,
        digits=metric_named(metric).digits,
        metric=metric,
        needed=len(seeds),
        epoch=epoch,
        over_seeds=over_seeds,
        overall=overall,
        published=published.gain(first.condition, second.condition, metric),
        mixes_hardware=mixes_hardware(first, second, paired),
        first=first,
        second=second,
    )


def pair_label(condition: Condition) -> str:
    return f"{condition.model_label}, {condition.dataset.label}"


def planned_seeds(first: ConditionResult, second: ConditionResult) -> set[int]:
    """Return the seeds that a verdict needs, and the only ones that it uses."""
    ours = first.condition.planned_seeds or first.runs
    theirs = second.condition.planned_seeds or second.runs
    return set(ours) & set(theirs)


def with_baselines(results: Results) -> list[tuple[ConditionResult, ConditionResult]]:
    """Return each arm that has a baseline, with that baseline."""
    pairs = []
    for arms in results.by_pair().values():
        for result in arms.values():
            baseline = arms.get(result.condition.arm.baseline)
            if baseline is not None and baseline is not result:
                pairs.append((result, baseline))
    return pairs


def against_baselines(results: Results, metric: str | None = None) -> list[Comparison]:
    """Compare each arm with its baseline, by `metric` or else the experiment's first."""
    published = Published(results.design)
    return [
        compare(result, baseline, metric or results.metrics[0], published)
        for result, baseline in with_baselines(results)
    ]


def mixes_hardware(first: ConditionResult, second: ConditionResult, seeds: Collection[int]) -> bool:
    """Say whether the two runs of any of `seeds` were made on different hardware."""
    ours, theirs = begun_runs(first), begun_runs(second)
    for seed in ours.keys() & theirs.keys() & set(seeds):
        recorded = {ours[seed].hardware, theirs[seed].hardware} - {""}
        if len(recorded) > 1:
            return True
    return False


def cochran_by_seed(first: ConditionResult, second: ConditionResult) -> list[tuple[float, float]]:
    """Test each seed's pair of models. Pooling seeds would count every test image several times."""
    tests = []
    for seed, ours in first.finished.items():
        theirs = second.finished.get(seed)
        if theirs and ours.packed_labels and ours.packed_labels == theirs.packed_labels:
            correct = [record.predictions == record.labels for record in (ours, theirs)]
            tests.append(cochran_q(np.stack(correct, axis=1)))
    return tests


def _common_epoch(
    first: ConditionResult, second: ConditionResult, metric: str, seeds: Collection[int]
) -> int | None:
    """Return the last epoch at which all paired runs, paused or finished, were scored."""
    records = []
    for seed in seeds:
        pair = [run for run in (begun_runs(first).get(seed), begun_runs(second).get(seed)) if run]
        if len(pair) == 2 and all(last_common_epoch([run], metric) for run in pair):
            records += pair
    return last_common_epoch(records, metric)


def _overall(
    first: ConditionResult, second: ConditionResult, metric: str, seeds: list[int], over_seeds: Difference
) -> Difference | None:
    """Return the difference with the test set counted, if all runs were scored on the same samples."""
    ours = [first.finished[seed] for seed in seeds]
    theirs = [second.finished[seed] for seed in seeds]
    labels = ours[0].labels
    weights = sample_weights(labels, metric)
    if weights is None or len({record.packed_labels for record in ours + theirs}) > 1:
        return None
    ours_right = np.array([record.predictions == labels for record in ours], dtype=float)
    theirs_right = np.array([record.predictions == labels for record in theirs], dtype=float)
    return with_test_set(over_seeds, weights * (ours_right - theirs_right), float(weights.max()))
