"""How often an arm's answers are right, by the confidence with which they were given."""

from typing import NamedTuple

import numpy as np

from cbmlib.kit.experiments.results import ConditionResult


class Reliability(NamedTuple):
    """One value for each bin of confidence that holds a sample."""

    confidence: np.ndarray  # in percent
    accuracy: np.ndarray  # in percent
    share: np.ndarray  # of all samples, from 0 to 1


def reliability(result: ConditionResult) -> Reliability | None:
    """Pool the confidence bins of an arm's finished runs; None if no run recorded any."""
    runs = [r.details["confidence_bins"] for r in result.finished.values() if "confidence_bins" in r.details]
    if not runs:
        return None
    counts = np.array([bins["counts"] for bins in runs])  # (runs, bins)
    filled = counts.sum(0) > 0
    counts = counts[:, filled]

    def pooled(name: str) -> np.ndarray:
        values = np.array([bins[name] for bins in runs])[:, filled]
        return np.asarray(100 * np.average(values, axis=0, weights=counts))

    return Reliability(pooled("confidence"), pooled("accuracy"), counts.sum(0) / counts.sum())
