"""Classification metrics from log-probabilities. Shares are in percent."""

from collections.abc import Sequence

import numpy as np

from cbmlib.kit.store.scores import calibration_error, prediction_scores

CALIBRATION_BINS = 15
METRICS = ("accuracy", "balanced_accuracy", "top5", "auc", "ece", "nll", "sensitivity", "specificity")


def classification_metrics(
    log_probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> dict[str, float]:
    log_probabilities = log_probabilities.astype(np.float64)
    ranking = np.argsort(-log_probabilities, axis=1, kind="stable")
    metrics = prediction_scores(ranking[:, 0], labels, classes)
    metrics["top5"] = 100 * float((ranking[:, :5] == labels[:, None]).any(1).mean())
    metrics["ece"] = calibration_error(confidence_bins(log_probabilities, labels))
    metrics["nll"] = -float(log_probabilities[np.arange(len(labels)), labels].mean())
    if len(np.unique(labels)) > 1:
        metrics["auc"] = 100 * _area_under_roc(log_probabilities, labels)
    return metrics


def confidence_bins(log_probabilities: np.ndarray, labels: np.ndarray) -> dict[str, list[float]]:
    """Return, for equal bins of the top probability, the samples' count, mean confidence and share right."""
    confidence = np.exp(log_probabilities.astype(np.float64).max(1))
    correct = log_probabilities.argmax(1) == labels
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(int).clip(1, CALIBRATION_BINS) - 1
    counts = np.bincount(bins, minlength=CALIBRATION_BINS)

    def means(values: np.ndarray) -> list[float]:
        sums = np.bincount(bins, weights=values, minlength=CALIBRATION_BINS)
        return [float(mean) for mean in sums / counts.clip(1)]

    return {"counts": counts.tolist(), "confidence": means(confidence), "accuracy": means(correct)}


def _area_under_roc(log_probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean over the classes that are present, each against the rest."""
    from sklearn.metrics import roc_auc_score  # Slow to import, and not needed before a run's end.

    scores = log_probabilities
    if scores.shape[1] == 2:  # The log-odds keep their order where a probability rounds to 1.
        scores = scores - scores[:, ::-1]
    return float(np.mean([roc_auc_score(labels == label, scores[:, label]) for label in np.unique(labels)]))
