"""Two tests of a difference between regimes: over test images, and over seeds."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from cbmlib.kit.experiments.results import ConditionResult


@dataclass(frozen=True)
class Difference:
    mean: float
    n: int
    interval: tuple[float, float] | None  # 95%; None with one seed

    @property
    def sign(self) -> int:
        """Return 1 or -1 if the whole interval lies on that side of zero, else 0."""
        low, high = self.interval or (0, 0)
        return 1 if low > 0 else -1 if high < 0 else 0

    def text(self, digits: int = 2) -> str:
        if self.interval is None:
            return f"{self.mean:+.{digits}f} (one seed: no interval)"
        return f"{self.mean:+.{digits}f} [{self.interval[0]:+.{digits}f}, {self.interval[1]:+.{digits}f}]"


def mean_and_deviation(values: list[float]) -> tuple[float, float]:
    """Return the mean and the sample deviation; NaN where there are too few values."""
    return float(np.mean(values)) if values else np.nan, float(np.std(values, ddof=1)) if len(
        values
    ) > 1 else np.nan


def paired_difference(first: dict[int, float], second: dict[int, float]) -> Difference | None:
    """Return first minus second over the seeds that both have, with Student's t interval."""
    differences = [first[seed] - second[seed] for seed in first if seed in second]
    if not differences:
        return None
    (mean, deviation), n = mean_and_deviation(differences), len(differences)
    if n == 1:
        return Difference(mean, n, None)
    margin = float(special.stdtrit(n - 1, 0.975) * deviation / np.sqrt(n))
    return Difference(mean, n, (mean - margin, mean + margin))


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
