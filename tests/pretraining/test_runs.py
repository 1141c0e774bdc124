"""Pre-training as a run of the kit."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cbmlib.kit import Experiment, plot_reconstructions
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.inference.saved import save_model
from cbmlib.kit.models import build_model
from cbmlib.kit.pretraining.kind import Pretraining
from cbmlib.kit.pretraining.trainer import Pretrainer, train
from cbmlib.kit.pretraining.views import Views
from cbmlib.kit.support.errors import UserError
from tests.helpers import interrupt_after, predict_csv, run_here, study, task, untimed, write_classes

pytestmark = pytest.mark.slow
SMALL = "train_images=32 test_images=20"
EXPERIMENT = Experiment(
    name="pretraining", title="", models=["mae_vit_b16"], datasets=["cifar10"], arms=["mae"]
)


def pretraining_task(folder, arm, settings="", **arguments):
    return task(folder, arm, f"{SMALL} {settings}", EXPERIMENT, **arguments)


def trainer_of(a_task):
    torch.manual_seed(0)
    trainer = Pretrainer(build_model(a_task.recipe, 10), Views(a_task))
    return trainer, trainer.model.renormalise(next(trainer.views.augmented(0, "test")))


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def assert_same(first, second):
    assert untimed(first.history) == untimed(second.history)
    assert (first.metrics, first.details) == (second.metrics, second.details)
    assert torch.equal(weights(first.model), weights(second.model))


def test_each_step_changes_only_its_own_network(tmp_path):
    trainer, images = trainer_of(pretraining_task(tmp_path, "clmae"))
    steps = (
        lambda: trainer.autoencoder_step(images, torch.rand(16, 16), 1e-3),
        lambda: trainer.network_step(images, 1e-3),
    )
    networks = (trainer.autoencoder, trainer.network)
    # Twice, since momentum and weight decay would move a frozen network only the second time.
    for own in (0, 1, 0, 1):
        before = [weights(network) for network in networks]
        steps[own]()
        assert [not torch.equal(weights(n), was) for n, was in zip(networks, before, strict=True)] == [
            own == 0,
            own == 1,
        ]
        assert all(parameter.grad is None for network in networks for parameter in network.parameters())


def test_the_module_lowers_the_error_as_a_partner_and_raises_it_as_an_adversary(tmp_path):
    errors = {}
    for arm in ("clmae_partner", "clmae_adversary"):
        trainer, images = trainer_of(pretraining_task(tmp_path, arm))
        for _ in range(10):
            trainer.autoencoder_step(images, torch.rand(16, 16), 2e-3)
        errors[arm] = []
        for _ in range(15):
            trainer.regime.set_epoch(0)
            trainer.network_step(images, 1e-3)
            errors[arm].append(trainer.regime.applied()["reconstruction"])
    partner, adversary = errors.values()
    assert partner[0] == adversary[0]
    assert partner[-1] < 0.97 * partner[0] and adversary[-1] > 1.03 * adversary[0]


@pytest.mark.parametrize("arm", ["conventional", "mae_cbm", "clmae"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, arm):
    unbroken, broken = (pretraining_task(tmp_path / name, arm, "evaluate_every=2") for name in "ab")
    interrupt_after(broken, 1, train)
    trained = []
    resumed = train(replace(broken, on_epoch=lambda entry: trained.append(entry["epoch"])))
    assert trained == [2, 3]
    assert_same(resumed, train(unbroken))
    assert resumed.metrics["accuracy"] == pytest.approx(100 * (resumed.predictions == resumed.labels).mean())


def test_a_run_that_stops_within_the_probe_goes_on_there(tmp_path, monkeypatch):
    unbroken, broken = (pretraining_task(tmp_path / name, "mae", "probe_views=4 epochs=2") for name in "ab")
    wanted, augmented, viewed = train(unbroken), Views.augmented, []

    def stop_once(self, number, stream, order=None):
        if stream == "probe crops":
            viewed.append(number)
            if viewed == [0, 1, 2, 3]:
                raise InterruptedError
        return augmented(self, number, stream, order)

    monkeypatch.setattr(Views, "augmented", stop_once)
    with pytest.raises(InterruptedError):
        train(broken)
    assert_same(train(broken), wanted)
    assert viewed == [0, 1, 2, 3, 3]


def test_without_a_regime_the_encoder_stays_as_it_started_and_the_probe_learns(tmp_path):
    settings = "train_images=200 test_images=100 probe_epochs=30 probe_batch_size=50 augmentation=none"
    untrained = train(task(tmp_path, "conventional", settings, EXPERIMENT))
    assert untrained.metrics["accuracy"] > 60 and untrained.metrics["knn_accuracy"] > 50
    barely = train(pretraining_task(tmp_path, "mae", "learning_rate=1e-9 epochs=1"))
    torch.testing.assert_close(
        weights(untrained.model.encoder), weights(barely.model.encoder), atol=1e-7, rtol=0
    )


def test_mixed_precision_follows_full_precision(tmp_path):
    full = pretraining_task(tmp_path, "clmae", "epochs=1")
    half, full = train(replace(full, precision="bf16")).history[0], train(full).history[0]
    for name in ("loss", "clmae.reconstruction", "clmae.diversity"):
        assert half[name] != full[name] and half[name] == pytest.approx(full[name], rel=0.05)


def test_the_kept_encoder_predicts_as_its_probe_was_scored(tmp_path):
    photos = write_classes(tmp_path / "photos", count=6)
    a_task = pretraining_task(tmp_path, "mae", datasets="photos", data=tmp_path)
    save_model(path := tmp_path / "model.safetensors", outcome := train(a_task), a_task)
    dataset = Dataset(a_task.data)
    files = [photos / dataset.names[row] for row in dataset.splits_for(a_task.recipe)[1].rows]
    rows = list(csv.DictReader(io.StringIO(predict_csv(path, files))))
    assert [row["label"] for row in rows] == [outcome.classes[label] for label in outcome.predictions]
    chances = np.array([float(row["probability"]) for row in rows])
    chances = np.where(outcome.predictions == outcome.labels, chances, 1 - chances)
    assert -np.log(chances).mean() == pytest.approx(outcome.metrics["nll"], rel=1e-3)


def test_the_figure_is_drawn_from_the_records(tmp_path):
    a_study = study(tmp_path, EXPERIMENT, regimes="conventional,mae,clmae", settings=SMALL)
    assert plot_reconstructions(a_study.runs()) is None
    results = run_here(a_study)
    assert [e["clmae.factor"] for e in results.records[-1].history] == pytest.approx([1, 1 / 3, -1], abs=1e-6)
    axes = plot_reconstructions(a_study.runs()).axes
    assert len(axes) == 2 * (1 + 3)
    seen = axes[1].images[0].get_array()[:32, :32]
    assert (seen == 128).all(-1).mean() == pytest.approx(0.75, abs=0.01)


def test_the_estimate_of_work_is_near_the_count(tmp_path):
    a_task = pretraining_task(tmp_path, "clmae", "epochs=1000 evaluate_every=1000")
    trainer, images = trainer_of(a_task)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        trainer.autoencoder_step(images, torch.rand(16, 16), 1e-3)
        trainer.network_step(images, 1e-3)
    assert Pretraining().work(a_task.recipe).training_flop == pytest.approx(
        counter.get_total_flops() / 16, rel=0.15
    )


@pytest.mark.parametrize(
    ("arm", "settings", "message"),
    [
        ("mae", "side=30", "needs a side of 16, 24"),
        ("mae", "optimizer=sgd", "optimizer=adamw"),
        ("mae", "warmup_epochs=200", "leaves no epoch"),
        ("mae", "label_noise=0.1", "does not apply"),
        ("cbm", "", "cannot apply to pre-training"),
        ("mae+clmae", "", "two ways of pre-training"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, arm, settings, message):
    with pytest.raises(UserError, match=message):
        train(pretraining_task(tmp_path, arm, settings))
