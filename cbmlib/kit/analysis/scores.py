"""What is read from finished runs: their scores, their confusions, and what guessing would give."""

from collections.abc import Iterable

import numpy as np

from cbmlib.kit.experiments.results import ConditionResult, Results, has_unequal_classes
from cbmlib.kit.store.record import Record

# Guessing stays within this many standard errors of chance 19 times in 20.
_LUCKY_ERRORS = 1.645


def sample_weights(labels: np.ndarray, metric: str) -> np.ndarray | None:
    """Return weights whose mean over right answers is `metric`; None if it is no such mean."""
    if not len(labels):
        return None
    if metric == "accuracy":
        return np.full(len(labels), 100.0)
    if metric == "balanced_accuracy":
        counts = np.bincount(labels)
        return np.asarray(100 * (len(labels) / (np.count_nonzero(counts) * counts[labels])))
    return None


def score_of(record: Record, metric: str) -> float | None:
    """Return the recorded metric, or what the predictions give where an earlier release kept none."""
    if metric in record.metrics:
        return record.metrics[metric]
    weights = sample_weights(record.labels, metric)
    if weights is None:
        return None
    return float(np.mean(weights * (record.predictions == record.labels)))


def scores(result: ConditionResult, metric: str) -> dict[int, float]:
    """Return the score of each finished run that has one, by seed."""
    found = {seed: score_of(record, metric) for seed, record in result.finished.items()}
    return {seed: score for seed, score in found.items() if score is not None}


def paused_scores(result: ConditionResult, metric: str) -> tuple[int | None, list[float]]:
    """Return the last scored epoch that all of its paused runs have reached, and their scores there."""
    epoch = result.paused_epoch(metric)
    if not epoch:
        return None, []
    return epoch, [value for seed, value in result.values_at(epoch, metric).items() if seed in result.paused]


def begun_runs(result: ConditionResult) -> dict[int, Record]:
    """Return the finished and the paused runs, by seed."""
    return result.finished | result.paused


def first_classified(arms: Iterable[ConditionResult]) -> Record | None:
    """Return a finished run that holds the test labels."""
    for result in arms:
        for record in _classified(result):
            return record
    return None


def runs_with_unequal_classes(results: Results) -> list[Record]:
    """Return one run for each model and data set whose test classes differ much in size."""
    runs = [first_classified(arms.values()) for arms in results.by_pair().values()]
    return [run for run in runs if run and has_unequal_classes(run)]


def majority_text(record: Record) -> str:
    counts = np.bincount(record.labels)
    return (
        f'Always answering "{record.classes[counts.argmax()]}" scores '
        f"{100 * counts.max() / counts.sum():.1f}% accuracy "
        f"and {100 / np.count_nonzero(counts):.1f}% balanced accuracy."
    )


def learnt_nothing(result: ConditionResult) -> bool:
    """Say whether its models are, on average, within what answers unrelated to the samples reach."""
    leads = [
        (score_of(record, "balanced_accuracy") or 0) - _lucky_balanced_accuracy(record)
        for record in _classified(result)
    ]
    return bool(leads) and float(np.mean(leads)) < 1e-6


def confusion(result: ConditionResult) -> np.ndarray:
    """Return the (true, predicted) counts of test samples, as a mean over the seeds."""
    records = _classified(result)
    classes = len(records[0].classes) if records else 0
    counts = np.zeros((classes, classes))
    for record in records:
        np.add.at(counts, (record.labels, record.predictions), 1 / len(records))
    return counts


def _classified(result: ConditionResult) -> list[Record]:
    return [record for record in result.finished.values() if record.packed_labels]


def _lucky_balanced_accuracy(record: Record) -> float:
    """Return what the run's answers would reach, with luck, if they were dealt out at random."""
    classes, sizes = np.unique(record.labels, return_counts=True)
    answered = np.bincount(record.predictions, minlength=classes.max() + 1)[classes] / sizes.sum()
    error = np.sqrt((answered * (1 - answered) / sizes).sum())
    return float(100 * (1 + _LUCKY_ERRORS * error) / len(classes))
