"""How each metric is called and printed, and whether more of it is better."""

from typing import NamedTuple

import numpy as np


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
        is_abbreviation = not name[1:2].islower()
        return name if is_abbreviation else name[0].lower() + name[1:]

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
    "occluded_accuracy": Metric("Accuracy on occluded images (%)"),
    "corrupted_accuracy": Metric("Accuracy on corrupted images (%)"),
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
    """Return the metric `name`, also of its best epoch. One that the kit does not know keeps its name."""
    return METRICS.get(name.removeprefix("best_"), Metric(name, 3))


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
