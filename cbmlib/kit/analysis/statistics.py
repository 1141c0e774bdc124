"""Tests of a difference between regimes: over seeds, over test images, and over both.

scipy.stats and statsmodels take seconds to import, so each is imported where it is first needed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

_POWER = 0.8
_MOST_SEEDS = 10_000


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
        if low > 0:
            return 1
        return -1 if high < 0 else 0

    def interval_text(self, digits: int = 2) -> str:
        if self.interval is None:
            return "(one seed: no interval)" if self.n == 1 else "(no spread: no interval)"
        low, high = self.interval
        return f"[{low:+.{digits}f}, {high:+.{digits}f}]"

    def text(self, digits: int = 2, unit: str = "") -> str:
        mean = f"{self.mean:+.{digits}f}"
        interval = self.interval_text(digits)
        words = [mean, interval, unit] if self.interval else [mean, unit, interval]
        return " ".join(word for word in words if word)

    def seeds_to_decide(self, gain: float) -> int | None:
        """Return the seeds with which a true `gain` clears zero four times in five; None if none do."""
        n = np.arange(2, _MOST_SEEDS)
        over_seeds = (special.stdtrit(n - 1, 0.975) + special.stdtrit(n - 1, _POWER)) / np.sqrt(n)
        over_samples = special.ndtri(0.975) + special.ndtri(_POWER)
        smallest_visible_gain = np.hypot(over_seeds * self.deviation, over_samples * self.test_error)
        enough = n[smallest_visible_gain <= abs(gain)]
        return int(enough[0]) if len(enough) else None


def mean_and_deviation(values: list[float]) -> tuple[float, float]:
    """Return the mean and the sample deviation; NaN where there are too few values."""
    mean = float(np.mean(values)) if values else math.nan
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    return mean, deviation


def paired_difference(first: dict[int, float], second: dict[int, float]) -> Difference | None:
    """Return first minus second over the seeds that both have, with Student's t interval."""
    seeds = [seed for seed in first if seed in second]
    if not seeds:
        return None
    mean, deviation = mean_and_deviation([first[seed] - second[seed] for seed in seeds])
    # On a small test set seeds can agree by chance, which is no proof of an exact difference.
    if math.isnan(deviation) or deviation <= 1e-9:
        return Difference(mean, len(seeds), None, deviation=deviation)
    from scipy.stats import ttest_rel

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
    count = len(by_sample)
    variance = by_sample.var(ddof=1)
    samples_margin = special.stdtrit(count - 1, 0.975) * math.sqrt(variance / count)
    seeds_margin = difference.interval[1] - difference.mean if difference.interval else 0
    margin = math.hypot(seeds_margin, samples_margin)
    interval = (max(difference.mean - margin, -100), min(difference.mean + margin, 100))

    # Part of the variance between samples is the seeds' own noise, which more seeds would average away.
    seeds_noise = gains.var(0, ddof=1).mean() / difference.n
    lasting_variance = max(variance - seeds_noise, 2 * weight**2 / count)
    return replace(difference, interval=interval, test_error=math.sqrt(lasting_variance / count))


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down p-values. A NaN is no test, and stays NaN."""
    adjusted = np.array(p_values, dtype=float)
    tested = ~np.isnan(adjusted)
    if tested.any():
        from statsmodels.stats.multitest import multipletests

        adjusted[tested] = multipletests(adjusted[tested], method="holm")[1]
    return [float(p) for p in adjusted]


def cochran_q(correct: np.ndarray) -> tuple[float, float]:
    """Return Q and its p-value for (samples, classifiers) booleans."""
    if (correct == correct[:, :1]).all():  # Where the classifiers always agree, Q is 0 / 0.
        return 0.0, 1.0
    from statsmodels.stats.contingency_tables import cochrans_q

    test = cochrans_q(correct)
    return float(test.statistic), float(test.pvalue)
