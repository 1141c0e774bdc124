import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from cbmlib.kit.training.metrics import classification_metrics, confidence_bins


@pytest.mark.parametrize("classes", [2, 7])
def test_metrics_against_scikit_learn(classes):
    from sklearn.calibration import calibration_curve

    random = np.random.default_rng(0)
    labels = random.integers(classes, size=500)
    scores = torch.tensor(random.normal(size=(500, classes)) + np.eye(classes)[labels]).log_softmax(1).numpy()
    ours = classification_metrics(scores, labels, [str(label) for label in range(classes)])
    probabilities, predicted = np.exp(scores), scores.argmax(1)
    observed, confident = calibration_curve(predicted == labels, probabilities.max(1), n_bins=15)
    counts = np.histogram(probabilities.max(1), np.linspace(0, 1, 16))[0]
    expected = {
        "accuracy": reference.accuracy_score(labels, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, predicted),
        "auc": reference.roc_auc_score(
            labels, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr"
        ),
        "ece": np.average(abs(observed - confident), weights=counts[counts > 0]),
        "nll": reference.log_loss(labels, probabilities) / 100,
        "top5": 1 if classes == 2 else reference.top_k_accuracy_score(labels, scores, k=5),
    }
    if classes == 2:
        expected["specificity"], expected["sensitivity"] = reference.recall_score(
            labels, predicted, average=None
        )
    assert ours == pytest.approx({name: 100 * value for name, value in expected.items()})
    bins = confidence_bins(scores, labels)
    assert bins["counts"] == counts.tolist()
    assert np.array(bins["accuracy"])[counts > 0] == pytest.approx(observed)
    assert np.array(bins["confidence"])[counts > 0] == pytest.approx(confident)


@pytest.mark.parametrize("classes", [["cancer", "healthy"], ["healthy", "cancer"]])
def test_a_model_that_always_says_cancer_is_sensitive_and_not_specific(classes):
    scores = np.log(np.tile([0.9 if name == "cancer" else 0.1 for name in classes], (4, 1)))
    metrics = classification_metrics(scores, np.array([0, 0, 1, 1]), classes)
    assert (metrics["sensitivity"], metrics["specificity"]) == (100, 0)
