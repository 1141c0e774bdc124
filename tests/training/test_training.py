from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from cbmlib.kit.classification import kind as classifying
from cbmlib.kit.classification.trainer import Trainer, corrupt_labels, train
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training import feeding
from cbmlib.kit.training.augment import crop_and_flip, rotate_and_shift
from cbmlib.kit.training.metrics import classification_metrics
from tests.helpers import REAL_DATA, interrupt_after, task, untimed


def losses(outcome):
    return [epoch["loss"] for epoch in outcome.history]


@pytest.mark.parametrize(
    ("arm", "off"),
    [("lscl", "similarity_file=identity.csv"), ("pspd", "pspd.mode=hard pspd.student_age=1e9 pspd.gamma=0")],
)
@pytest.mark.slow
def test_a_regime_changes_training_unless_its_strength_is_zero(tmp_path, monkeypatch, small_model, arm, off):
    monkeypatch.chdir(tmp_path)
    np.savetxt("identity.csv", np.eye(10), delimiter=",")
    conventional = losses(train(task(tmp_path)))
    assert losses(train(task(tmp_path, arm, off))) == conventional != losses(train(task(tmp_path, arm)))


@pytest.mark.parametrize(
    ("arm", "settings", "arguments"),
    [
        *(
            (arm, "rate_drops=[0.75]", {})
            for arm in ("conventional", "lscl", "both", "cbm+pspd", "cbm_augmented")
        ),
        ("pspd_hard", "pspd.scoring=epoch label_noise=0.2", {}),
        ("cbs+pspd", "optimizer=adamax learning_rate=0.01", {"models": "wide_resnet"}),
        ("cbm+pspd", "", {"datasets": "synthetic_volumes"}),
    ],
)
@pytest.mark.slow
def test_resumed_equals_unbroken(tmp_path, arm, settings, arguments):
    a_task = task(tmp_path, arm, f"epochs=4 train_images=48 test_images=20 {settings}", **arguments)
    unbroken = train(replace(a_task, checkpoint=tmp_path / "other.pt"))
    interrupt_after(a_task, 2, train)
    seen = []
    resumed = train(replace(a_task, on_epoch=lambda entry: seen.append(entry["epoch"])))
    assert seen == [3, 4]
    assert untimed(resumed.history) == untimed(unbroken.history) and resumed.metrics == unbroken.metrics


@pytest.mark.slow
def test_the_model_sees_the_recorded_masks_and_clean_test_images(tmp_path):
    trainer, hidden = Trainer(task(tmp_path, "cbm", "epochs=5 train_images=64")), []
    trainer.model.register_forward_pre_hook(
        lambda _, inputs: hidden.append(float((inputs[0] == 0).float().mean()))
    )
    for epoch, count in enumerate([1, 2, 3, 5, 6]):
        hidden.clear()
        entry = trainer.train_epoch(epoch)
        assert entry["cbm.hidden_patches"] == count and entry["cbm.hidden_share"] == count / 16
        assert hidden == pytest.approx([count / 16] * 4, abs=0.002)
    hidden.clear()
    trainer.evaluate()
    assert max(hidden) < 0.002


@pytest.mark.slow
def test_rates_drop_at_the_start_of_their_epochs(tmp_path):
    history = train(task(tmp_path, "lerac", "epochs=5 rate_drops=[0.6, 0.8]")).history
    assert [e["rate"] for e in history] == pytest.approx([0.1, 0.1, 0.1, 0.01, 0.001])
    assert [e["last_layer_rate"] for e in history] == pytest.approx([1e-8, 10**-4.5, 0.1, 0.01, 0.001])


@pytest.mark.slow
def test_streaming_equals_holding_and_a_lone_last_image_trains(tmp_path, monkeypatch):
    a_task = task(tmp_path, "cbm", "train_images=33 side=8")
    held = train(replace(a_task, checkpoint=tmp_path / "other.pt"))
    monkeypatch.setattr(feeding, "CPU_RESIDENT_BYTES", 0)
    assert Trainer(a_task).training.resident is None
    assert untimed(train(a_task).history) == untimed(held.history)
    assert feeding.batch_sizes(33, 16) == [16, 17]


@pytest.mark.slow
def test_the_teacher_is_last_epochs_student_throughout_an_epoch(tmp_path):
    trainer = Trainer(task(tmp_path, "pspd"))
    for epoch in range(3):
        start = {name: value.clone() for name, value in trainer.model.state_dict().items()}
        trainer.train_epoch(epoch)
        torch.testing.assert_close(dict(trainer.regimes[0].teacher.model.state_dict()), start, rtol=0, atol=0)


@pytest.mark.parametrize("scoring", ["batch", "epoch"])
@pytest.mark.slow
def test_pspd_learns_and_discounts_corrupted_labels(tmp_path, scoring):
    settings = (
        f"pspd.scoring={scoring} label_noise=0.2 train_images=600 test_images=300 epochs=6 side=8 width=0.125"
    )
    outcome = train(task(tmp_path, "pspd", f"{settings} batch_size=32 learning_rate=0.05"))
    assert outcome.metrics["accuracy"] > 70
    assert outcome.history[-1]["pspd.corrupted_weight"] < 0.6 * outcome.history[-1]["pspd.clean_weight"]


@pytest.mark.slow
def test_an_epoch_without_weight_names_the_remedy(tmp_path):
    with pytest.raises(UserError, match="age_quantile"):
        # The released ages, on a ten-class model that has learnt next to nothing.
        train(task(tmp_path, "pspd", "pspd.scale_ages=false pspd.age_quantile=0 learning_rate=1e-6"))


def test_corruption_moves_exactly_its_share():
    labels = torch.arange(200) % 2
    assert (corrupt_labels(labels, 0.25, 2, torch.Generator().manual_seed(0)) != labels).sum() == 50


def test_crop_and_flip():
    images = torch.rand(2, 3, 32, 32)
    moved = crop_and_flip(images, torch.tensor([[0.5, 0.5, 0.1], [0.0, 0.99, 0.9]]))
    assert torch.equal(moved[0], images[0].flip(-1))
    assert torch.equal(moved[1, :, 4:, :-4], images[1, :, :-4, 4:]) and (moved[1, :, :4] == -1).all()


def test_rigid_motion_against_scipy():
    from scipy import ndimage

    volume = ndimage.gaussian_filter(np.random.default_rng(0).random((12, 20, 16)), 1).astype(np.float32)
    noise = torch.tensor([[1, 0.5, 0.5, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, 0.5, 0.5, 1]])
    rotated, shifted = rotate_and_shift(torch.from_numpy(volume).expand(2, 1, -1, -1, -1), noise)[:, 0]
    np.testing.assert_allclose(
        rotated, ndimage.rotate(volume, -10, (1, 2), False, order=1, mode="nearest"), atol=1e-5
    )
    np.testing.assert_allclose(
        shifted, ndimage.shift(volume, (0, 0, -5 * 12 / 96), order=1, mode="nearest"), atol=1e-5
    )


@pytest.mark.parametrize("classes", [2, 7])
def test_metrics_against_scikit_learn(classes):
    from sklearn.calibration import calibration_curve

    random = np.random.default_rng(0)
    labels = random.integers(classes, size=500)
    scores = torch.tensor(random.normal(size=(500, classes)) + np.eye(classes)[labels]).log_softmax(1).numpy()
    ours, probabilities, predicted = classification_metrics(scores, labels), np.exp(scores), scores.argmax(1)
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


@pytest.mark.real_data
@pytest.mark.slow
def test_cbm_learns_real_cifar10(tmp_path):
    settings = "train_images=2000 test_images=1000 epochs=4 width=0.125 batch_size=32"
    assert train(task(tmp_path, "cbm", settings, data=REAL_DATA, datasets="cifar10")).metrics["accuracy"] > 20


@pytest.mark.slow
@pytest.mark.parametrize("model", classifying.COUNTED)
def test_the_table_of_costs_is_what_the_counter_counts(model):
    layers, by_side = classifying.COUNTED[model]
    for side, flop in by_side.items():
        with torch.device("meta"):
            assert classifying._forward_pass.__wrapped__(model, 0.5, (3, side, side)) == (flop, layers)
