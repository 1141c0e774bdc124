"""The scores that follow from a run's predictions, and whether a record's scores are possible."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cbmlib.kit.data.classes import positive_class

RECALLS = ("sensitivity", "specificity")
_PERCENT = {"accuracy", "balanced_accuracy", "top5", "auc", "ece", "knn_accuracy", "knn_any_of_5", *RECALLS}
_AP_BY_CLASS = {"map50": "ap50", "map50_voc": "ap50_voc"}  # where `details` has each mean's terms


def prediction_scores(
    predictions: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> dict[str, float]:
    """Return, in percent, each score that needs only the predicted classes."""
    correct = predictions == labels
    recalls = {label: float(correct[labels == label].mean()) for label in np.unique(labels).tolist()}
    scores = {
        "accuracy": 100 * float(correct.mean()),
        "balanced_accuracy": 100 * float(np.mean(list(recalls.values()))),
    }
    if len(classes) == 2:
        positive = positive_class(classes)
        for label, recall in recalls.items():
            scores["sensitivity" if label == positive else "specificity"] = 100 * recall
    return scores


def calibration_error(bins: Mapping[str, Sequence[float]]) -> float:
    """Return the expected calibration error, in percent, of a record's `confidence_bins`."""
    gaps = np.abs(np.subtract(bins["confidence"], bins["accuracy"]))
    return 100 * float(np.average(gaps, weights=bins["counts"]))


def out_of_range(metrics: Mapping[str, float]) -> str | None:
    """Name a score that no run can have, if there is one."""
    for name, value in metrics.items():
        plain = name.removeprefix("best_").removeprefix("validation_")
        if plain in _PERCENT:
            highest = 100.0
        elif plain in _AP_BY_CLASS:
            highest = 1.0
        else:
            highest = math.inf
        if not 0 <= value <= highest + 1e-6:
            return f"its {name} of {value:g} is impossible"
    if metrics.get("top5", 100) < metrics.get("accuracy", 0) - 1e-6:
        return "its top5 is below its accuracy"
    return None


def against_predictions(metrics: Mapping[str, float], true_scores: Mapping[str, float]) -> str | None:
    """Name a score that differs from `prediction_scores`, if there is one."""
    for name, true_score in true_scores.items():
        if name not in metrics:
            continue
        # Which class is positive is decided on reading, so the two may be stored the other way round.
        allowed = [true_scores[n] for n in RECALLS if n in true_scores] if name in RECALLS else [true_score]
        if all(abs(metrics[name] - score) > 1e-6 for score in allowed):
            return f"it claims {name} {metrics[name]:.2f} where its predictions give {true_score:.2f}"
    return None


def against_details(metrics: Mapping[str, float], details: Mapping[str, Any]) -> str | None:
    """Name a score that is not the mean of its stored terms, if there is one."""
    means = {}
    if "confidence_bins" in details:
        means["ece"] = calibration_error(details["confidence_bins"])
    for name, terms in _AP_BY_CLASS.items():
        if known := [value for value in details.get(terms, ()) if value is not None]:
            means[name] = float(np.mean(known))
    for name, mean in means.items():
        if abs(metrics.get(name, mean) - mean) > 1e-3:
            return f"it claims {name} {metrics[name]:.3f} where its details give {mean:.3f}"
    return None
