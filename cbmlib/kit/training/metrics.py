"""Classification metrics from log-probabilities. Shares are in percent."""

import numpy as np

CALIBRATION_BINS = 15


def classification_metrics(log_probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    log_probabilities = log_probabilities.astype(np.float64)
    classes = log_probabilities.shape[1]
    ranking = np.argsort(-log_probabilities, axis=1, kind="stable")
    correct = ranking[:, 0] == labels
    metrics = accuracies(ranking[:, 0], labels) | {
        "top5": 100 * (ranking[:, :5] == labels[:, None]).any(1).mean(),
        "ece": 100 * calibration_error(np.exp(log_probabilities.max(1)), correct),
        "nll": -log_probabilities[np.arange(len(labels)), labels].mean(),
    }
    present = np.unique(labels)
    if len(present) > 1:
        # For two classes the log-odds keep their order where a probability rounds to 1.
        scores = log_probabilities - log_probabilities[:, ::-1] if classes == 2 else log_probabilities
        metrics["auc"] = 100 * np.mean([area_under_roc(scores[:, c], labels == c) for c in present])
    if classes == 2:
        for label in present:
            metrics[("specificity", "sensitivity")[label]] = 100 * correct[labels == label].mean()
    return {name: float(value) for name, value in metrics.items()}


def accuracies(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the share of right answers, and its mean over the classes that `labels` holds."""
    correct = predictions == labels
    balanced = np.mean([correct[labels == label].mean() for label in np.unique(labels)])
    return {"accuracy": float(100 * correct.mean()), "balanced_accuracy": float(100 * balanced)}


def area_under_roc(scores: np.ndarray, positive: np.ndarray) -> float:
    """Return the chance that a positive outscores a negative; a tie counts half."""
    from sklearn.metrics import roc_auc_score  # Slow to import, and not needed before a run's end.

    return float(roc_auc_score(positive, scores))


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return the expected calibration error over equal-width bins of confidence."""
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(int).clip(1, CALIBRATION_BINS)
    return float(np.abs(np.bincount(bins, weights=confidence - correct)).sum() / len(confidence))
