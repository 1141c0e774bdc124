"""Tests of a difference between regimes: over seeds, over test images, and over both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from cbmlib.kit.experiments.results import ConditionResult

_POWER, _MOST_SEEDS = 0.8, 10_000


@dataclass(frozen=True)
class Difference:
    mean: float
    n: int
    interval: tuple[float, float] | None  # 95%; None with one seed, or seeds that do not vary
    p: float = math.nan  # two-sided, over seeds
    deviation: float = math.nan  # of the seeds' differences
    test_error: float = 0.0  # the standard error that more seeds do not shrink, where it is counted

    @property
    def sign(self) -> int:
        """Return 1 or -1 if the whole interval lies on that side of zero, else 0."""
        low, high = self.interval or (0, 0)
        return 1 if low > 0 else -1 if high < 0 else 0

    def text(self, digits: int = 2, unit: str = "") -> str:
        mean, unit = f"{self.mean:+.{digits}f}", unit and f" {unit}"
        if self.interval is None:
            return f"{mean}{unit} ({'one seed' if self.n == 1 else 'no spread'}: no interval)"
        return f"{mean} [{self.interval[0]:+.{digits}f}, {self.interval[1]:+.{digits}f}]{unit}"

    def seeds_to_decide(self, gain: float) -> int | None:
        """Return the seeds with which a true `gain` clears zero four times in five; None if none do."""
        n = np.arange(2, _MOST_SEEDS)
        over_seeds = (special.stdtrit(n - 1, 0.975) + special.stdtrit(n - 1, _POWER)) / np.sqrt(n)
        over_samples = special.ndtri(0.975) + special.ndtri(_POWER)
        enough = n[np.hypot(over_seeds * self.deviation, over_samples * self.test_error) <= abs(gain)]
        return int(enough[0]) if len(enough) else None


def mean_and_deviation(values: list[float]) -> tuple[float, float]:
    """Return the mean and the sample deviation; NaN where there are too few values."""
    mean = float(np.mean(values)) if values else math.nan
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 else math.nan


def paired_difference(first: dict[int, float], second: dict[int, float]) -> Difference | None:
    """Return first minus second over the seeds that both have, with Student's t interval."""
    seeds = [seed for seed in first if seed in second]
    if not seeds:
        return None
    mean, deviation = mean_and_deviation([first[seed] - second[seed] for seed in seeds])
    # On a small test set seeds can agree by chance, which is no proof of an exact difference.
    if not deviation > 1e-9:
        return Difference(mean, len(seeds), None, deviation=deviation)
    from scipy.stats import ttest_rel  # Slow to import, and not needed while runs are paused or missing.

    test = ttest_rel([first[seed] for seed in seeds], [second[seed] for seed in seeds])
    low, high = test.confidence_interval()
    return Difference(mean, len(seeds), (float(low), float(high)), float(test.pvalue), deviation)


def with_test_set(difference: Difference, gains: np.ndarray, weight: float) -> Difference:
    """Widen an interval over seeds by what another test set of this size could give.

    `gains` is (seeds, samples): the points that each sample adds, at most `weight` either way.
    """
    if difference.n < 2:
        return difference
    # One imagined win and one loss (Bonett and Price, 2012) keep a few agreeing samples from looking certain.
    by_sample = np.append(gains.mean(0), (weight, -weight))
    variance, count = by_sample.var(ddof=1), len(by_sample)
    over_samples = special.stdtrit(count - 1, 0.975) * math.sqrt(variance / count)
    over_seeds = difference.interval[1] - difference.mean if difference.interval else 0
    margin = math.hypot(over_seeds, over_samples)
    passing = gains.var(0, ddof=1).mean() / difference.n
    lasting = max(variance - passing, 2 * weight**2 / count)
    interval = (max(difference.mean - margin, -100), min(difference.mean + margin, 100))
    return replace(difference, interval=interval, test_error=math.sqrt(lasting / count))


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down p-values. A NaN is no test, and stays NaN."""
    adjusted = np.array(p_values, dtype=float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return list(map(float, adjusted))


def cochran_q(correct: np.ndarray) -> tuple[float, float]:
    """Return Q and its p-value for (samples, classifiers) booleans."""
    k = correct.shape[1]
    per_classifier, per_sample = correct.sum(0, dtype=float), correct.sum(1, dtype=float)
    disagreement = (per_sample * (k - per_sample)).sum()
    if disagreement == 0:
        return 0.0, 1.0
    q = k * (k - 1) * ((per_classifier - per_classifier.mean()) ** 2).sum() / disagreement
    return float(q), float(special.chdtrc(k - 1, q))


def cochran_by_seed(first: ConditionResult, second: ConditionResult) -> list[tuple[float, float]]:
    """Test each seed's pair of models. Pooling seeds would count every test image several times."""
    pairs = [
        (record, second.finished[seed]) for seed, record in first.finished.items() if seed in second.finished
    ]
    return [
        cochran_q(np.stack([record.predictions == record.labels for record in pair], axis=1))
        for pair in pairs
        if pair[0].packed_labels and pair[0].packed_labels == pair[1].packed_labels
    ]
