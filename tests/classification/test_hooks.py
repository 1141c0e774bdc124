"""Regimes and recipes in the training loop: at zero strength, resumed, and with what they select."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from cbmlib.kit.classification.trainer import Trainer, train
from cbmlib.kit.regimes import REGISTRY, Regime, load_regime_file
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.step import Step
from tests.helpers import ROOT, interrupt_after, task, untimed, write_classes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_model")]

# Options at which a regime acts, and those at which it must not.
STRENGTHS = [
    ("cutout", {}, {"size": 0}),
    ("random_erasing", {}, {"probability": 0}),
    ("hide_and_seek", {}, {"probability": 0}),
    ("gridmask", {}, {"kept": 1}),
    ("cbm", {"shift": True}, {"max_ratio": 0}),
    ("cbm", {"falling": True}, {"max_ratio": 0.05}),
    ("mixup", {}, {"alpha": 0}),
    ("spl", {}, {"start": 1}),
    ("spl", {"soft": True}, {"start": 1, "soft": False}),
    ("superloss", {}, {"regularisation": 1e10}),
    ("dihcl", {}, {"least": 1}),
    ("cutmix", {}, {"max_ratio": 0}),
    ("cbs", {}, {"sigma": 0}),
    ("lerac", {}, {"last_layer_scale": 1}),
    ("efficienttrain", {}, {"bandwidths": [224]}),
    ("pspd", {}, {"mode": "none", "gamma": 0}),
]
USUAL_RECIPE = {
    "rate_schedule": "cosine",
    "nesterov": True,
    "label_smoothing": 0.1,
    "class_weights": "balanced",
    "augmentation": "randaugment",
}


def column(a_task, name="loss"):
    return [epoch[name] for epoch in train(a_task).history]


def resumed_history(a_task):
    interrupt_after(a_task, 2, train)
    assert len(Trainer(a_task).checkpoint.restore()) == 2
    return untimed(train(a_task).history)


@pytest.mark.parametrize(("name", "on", "off"), STRENGTHS)
def test_it_acts_resumes_and_at_zero_strength_is_conventional(task_with, name, on, off):
    conventional = column(task_with(label_noise=0.2))
    acting, idle = (task_with({name: options}, label_noise=0.2) for options in (on, on | off))
    assert Trainer(acting).regimes[0].idle_reason() is None and Trainer(idle).regimes[0].idle_reason()
    assert column(idle) == conventional
    unbroken = untimed(train(task_with({name: on}, label_noise=0.2)).history)
    assert [epoch["loss"] for epoch in unbroken] != conventional
    assert resumed_history(acting) == unbroken


def test_the_stateful_example_resumes_because_it_declares_its_state(task_with, monkeypatch):
    name = load_regime_file(ROOT / "docs/examples/rest.py")
    regimes = {name: {"streak": 1}}
    unbroken = train(task_with(regimes))
    assert unbroken.history[2]["samples"] < 40 and unbroken.regime_states[name]["streaks"].any()
    assert resumed_history(task_with(regimes)) == untimed(unbroken.history)
    monkeypatch.setattr(REGISTRY[name], "state", Regime.state)
    assert resumed_history(task_with(regimes)) != untimed(unbroken.history)


def selecting(choose):
    class Selecting(Regime):
        name = "selecting"

        def __init__(self, options, context):
            super().__init__(options, context)
            self.losses, self.hits = [], []

        def select(self, order):
            return choose(order)

        def transform_loss(self, losses, logits, batch):
            self.losses += losses.tolist()
            self.hits += (logits.argmax(1) == batch.targets.argmax(1)).tolist()
            return losses

    return Selecting.name


@pytest.mark.parametrize(
    ("choose", "samples", "steps"),
    [
        (lambda order: order[:17], 17, 1),
        (lambda order: order[:1], 1, 1),
        (lambda order: order[:18].tolist(), 18, 2),
        (lambda order: order.repeat(2).numpy(), 80, 5),
    ],
)
def test_loss_and_accuracy_are_over_the_samples_trained_on(task_with, choose, samples, steps):
    trainer = Trainer(task_with(selecting(choose)))
    entry, (regime,) = trainer.train_epoch(0), trainer.regimes
    assert (entry["samples"], entry["steps"], len(regime.losses)) == (samples, steps, max(2, samples))
    assert entry["loss"] == pytest.approx(sum(regime.losses) / len(regime.losses))
    assert entry["train_accuracy"] == pytest.approx(100 * sum(regime.hits) / len(regime.hits))


@pytest.mark.parametrize(
    ("choose", "problem"),
    [
        (lambda order: order[:0], "chose no sample in epoch 1"),
        (lambda order: order < 5, "torch.bool"),
        (lambda order: order + 1, "outside 0 to 39"),
        (lambda order: None, "NoneType"),
    ],
)
def test_a_bad_choice_names_its_hook(task_with, choose, problem):
    with pytest.raises(UserError, match=rf"test_hooks.py, line \d+: `select` .*{problem}"):
        train(task_with(selecting(choose)))


def test_selecting_regimes_train_on_fewer_samples(task_with):
    assert column(task_with("spl", epochs=8), "samples") == [10, 20, 30, 40, 40, 40, 40, 40]
    assert column(task_with("dihcl", epochs=6, reference_epochs=6), "samples") == [40, 40, 36, 32, 29, 26]


def test_the_usual_recipe_resumes_and_each_part_acts(task_with):
    settings = USUAL_RECIPE | {"label_noise": 0.2}  # The noise makes the classes unequal.
    unbroken = untimed(train(task_with("mixup", **settings)).history)
    assert resumed_history(task_with("mixup", **settings)) == unbroken
    for name in USUAL_RECIPE:
        without = {other: value for other, value in settings.items() if other != name}
        assert column(task_with("mixup", **without)) != [epoch["loss"] for epoch in unbroken], name


def test_the_cosine_rate_is_torchs_and_ignores_the_drops(task_with):
    rates = column(task_with(rate_schedule="cosine", rate_drops=(0.5,), learning_rate=0.1), "rate")
    optimiser = torch.optim.SGD([torch.zeros(1)], 0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 4)
    for rate in rates:
        assert rate == pytest.approx(scheduler.get_last_lr()[0])
        optimiser.step()
        scheduler.step()


def test_smoothing_and_balanced_weights_worked_by_hand(task_with):
    context = Trainer(task_with()).context
    labels, pixels = torch.tensor([0, 0, 0, 1]), torch.zeros(4, 3, 16, 16)
    logits = torch.tensor([0.75, 0.25]).log().expand(4, 2)

    def loss(**settings):
        two_classes = replace(context, classes=2, recipe=context.recipe.model_copy(update=settings))
        step = Step(lambda images: logits, [], None, two_classes, labels)
        return float(step.objective(pixels, torch.arange(4), torch.empty(4, 0))[0])

    assert loss(class_weights="balanced") == pytest.approx(-(math.log(0.75) + math.log(0.25)) / 2)
    assert loss(class_weights="balanced") == pytest.approx(
        F.cross_entropy(logits, labels, torch.tensor([1.0, 3]))
    )
    share = 0.75 * 0.9 + 0.25 * 0.1
    assert loss(label_smoothing=0.2) == pytest.approx(-share * math.log(0.75) - (1 - share) * math.log(0.25))


def test_a_validation_split_of_the_datas_own_is_scored_too(tmp_path):
    data = write_classes(tmp_path / "data", ("train", "val", "test"), count=5)
    for path in ("train/dog/0.png", "val/dog/0.png", "val/dog/1.png"):
        (data / path).unlink()
    a_task = task(tmp_path, settings="epochs=1", name="compare", data=data)
    on_test = train(a_task)
    on_validation = train(
        replace(a_task, recipe=a_task.recipe.model_copy(update={"evaluate_on": "validation"}))
    )
    assert on_test.details["class_counts"] == [5, 4] and "validation_accuracy" not in on_validation.metrics
    for name in ("accuracy", "balanced_accuracy"):
        assert on_test.metrics[f"validation_{name}"] == on_validation.metrics[name]
    assert on_test.metrics["validation_accuracy"] != on_test.metrics["accuracy"]


def test_held_out_validation_data_is_scored_and_not_trained_on(tmp_path):
    data = write_classes(tmp_path / "data", count=10)
    (data / "train/cat/copy.png").write_bytes((data / "test/cat/0.png").read_bytes())
    a_task = task(tmp_path, settings="epochs=2 hold_out_validation=true", name="compare", data=data)
    held_out = train(a_task)
    assert (held_out.details["train_samples"], held_out.details["validation_samples"]) == (16, 4)
    assert list(held_out.details["left_out"].values()) == [1]
    recipe = a_task.recipe.model_copy(update={"evaluate_on": "validation", "hold_out_validation": False})
    on_validation = train(replace(a_task, recipe=recipe, checkpoint=tmp_path / "other.pt"))
    assert held_out.metrics["validation_nll"] == on_validation.metrics["nll"] != held_out.metrics["nll"]
