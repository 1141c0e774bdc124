"""The metrics, and what can be read from the runs' predictions: class counts, and the score of guessing."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cbmlib.kit.experiments.results import ConditionResult
from cbmlib.kit.store.record import Record


class Metric(NamedTuple):
    label: str
    digits: int = 2
    direction: int = 1  # -1 where less is better

    @property
    def in_percent(self) -> bool:
        return self.label.endswith(" (%)")

    @property
    def phrase(self) -> str:
        """The name within a sentence."""
        name = self.label.removesuffix(" (%)")
        return name[0].lower() + name[1:] if name[1:2].islower() else name

    @property
    def unit(self) -> str:
        """The unit of a difference."""
        return "points" if self.in_percent else self.label.partition(" ")[0]


METRICS = {
    "accuracy": Metric("Accuracy (%)"),
    "balanced_accuracy": Metric("Balanced accuracy (%)"),
    "knn_accuracy": Metric("Nearest-neighbour accuracy (%)"),
    "knn_any_of_5": Metric("Any of five neighbours (%)"),
    "validation_accuracy": Metric("Validation accuracy (%)"),
    "validation_balanced_accuracy": Metric("Validation balanced accuracy (%)"),
    "top5": Metric("Top-5 (%)"),
    "auc": Metric("AUC (%)"),
    "ece": Metric("ECE (%)", 2, -1),
    "nll": Metric("NLL", 3, -1),
    "sensitivity": Metric("Sensitivity (%)"),
    "specificity": Metric("Specificity (%)"),
    "map50": Metric("mAP@0.5 (ultralytics)", 3),
    "map50_voc": Metric("mAP@0.5 (VOC protocol)", 3),
}


def metric_named(name: str) -> Metric:
    return METRICS.get(name.removeprefix("best_"), Metric(name, 3))


def sample_weights(labels: np.ndarray, metric: str) -> np.ndarray | None:
    """Return weights whose mean over right answers is `metric`; None if it is no such mean."""
    if metric not in ("accuracy", "balanced_accuracy") or not len(labels):
        return None
    counts = np.bincount(labels)
    balanced = len(labels) / (np.count_nonzero(counts) * counts[labels])
    return 100 * (np.ones(len(labels)) if metric == "accuracy" else balanced)


def score_of(record: Record, metric: str) -> float | None:
    """Return the recorded metric, or what the predictions give where an earlier release kept none."""
    if metric in record.metrics:
        return record.metrics[metric]
    weights = sample_weights(record.labels, metric)
    return None if weights is None else float(np.mean(weights * (record.predictions == record.labels)))


def scores(result: ConditionResult, metric: str) -> dict[int, float]:
    found = {seed: score_of(record, metric) for seed, record in result.finished.items()}
    return {seed: score for seed, score in found.items() if score is not None}


def first_classified(arms: Iterable[ConditionResult]) -> Record | None:
    """Return a finished run that holds the test labels."""
    return next((r for result in arms for r in result.finished.values() if r.packed_labels), None)


def majority_text(record: Record) -> str:
    counts = np.bincount(record.labels)
    return (
        f'Always answering "{record.classes[counts.argmax()]}" scores '
        f"{100 * counts.max() / counts.sum():.1f}% accuracy "
        f"and {100 / np.count_nonzero(counts):.1f}% balanced accuracy."
    )


def learnt_nothing(result: ConditionResult) -> bool:
    """Say whether its models are, on average, within what answers unrelated to the samples reach."""
    margins = []
    for record in (record for record in result.finished.values() if record.packed_labels):
        present, counts = np.unique(record.labels, return_counts=True)
        answered = np.bincount(record.predictions, minlength=present.max() + 1)[present] / counts.sum()
        error = np.sqrt((answered * (1 - answered) / counts).sum())
        luck = 100 * (1 + 1.645 * error) / len(present)  # Guessing stays below this 19 times in 20.
        margins.append((score_of(record, "balanced_accuracy") or 0) - luck)
    return bool(margins) and float(np.mean(margins)) < 1e-6


def confusion(result: ConditionResult) -> np.ndarray:
    """Return the (true, predicted) counts of test samples, as a mean over the seeds."""
    records = [record for record in result.finished.values() if record.packed_labels]
    counts = np.zeros((len(records[0].classes),) * 2 if records else (0, 0))
    for record in records:
        np.add.at(counts, (record.labels, record.predictions), 1 / len(records))
    return counts
