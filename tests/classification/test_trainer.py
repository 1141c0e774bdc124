from dataclasses import replace

import numpy as np
import pytest
import torch

from cbmlib.kit.classification import kind
from cbmlib.kit.classification.trainer import Trainer, corrupt_labels, train
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training import feeding
from tests.helpers import REAL_DATA, interrupt_after, task, untimed


def losses(outcome):
    return [epoch["loss"] for epoch in outcome.history]


@pytest.mark.slow
def test_lscl_and_pspd_change_training_unless_their_strength_is_zero(task_with, tmp_path, small_model):
    np.save(tmp_path / "identity.npy", np.eye(10))
    unlike_classes = replace(task_with("lscl"), similarity=tmp_path / "identity.npy")
    all_admitted = task_with({"pspd": {"mode": "hard", "student_age": 1e9, "gamma": 0}})
    conventional = losses(train(task_with()))
    assert losses(train(unlike_classes)) == conventional != losses(train(task_with("lscl")))
    assert losses(train(all_admitted)) == conventional != losses(train(task_with("pspd")))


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


@pytest.mark.real_data
@pytest.mark.slow
def test_cbm_learns_real_cifar10(tmp_path):
    settings = "train_images=2000 test_images=1000 epochs=4 width=0.125 batch_size=32"
    assert train(task(tmp_path, "cbm", settings, data=REAL_DATA, datasets="cifar10")).metrics["accuracy"] > 20


@pytest.mark.slow
@pytest.mark.parametrize("model", kind.COUNTED)
def test_the_table_of_costs_is_what_the_counter_counts(model):
    layers, by_side = kind.COUNTED[model]
    for side, flop in by_side.items():
        with torch.device("meta"):
            assert kind._forward_pass.__wrapped__(model, 0.5, (3, side, side)) == (flop, layers)
