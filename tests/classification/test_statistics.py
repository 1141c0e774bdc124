"""Batch normalisation's statistics, of the model that is scored and of the one that is kept."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from cbmlib.kit.classification import trainer
from cbmlib.kit.classification.trainer import train
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.feeding import RunData
from cbmlib.kit.training.statistics import measuring_batches
from tests.helpers import interrupt_after, untimed

pytestmark = pytest.mark.slow

HEAVY = {"cbm": {"schedule": "constant", "max_ratio": 0.75}}


@pytest.fixture(autouse=True)
def dropout_before_the_batch_norm(monkeypatch):
    def build(recipe, classes, weights):
        layers = [nn.Conv2d(3, 8, 3), nn.Dropout(0.5), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, classes))

    monkeypatch.setattr(trainer, "build_model", build)


def images_of(split):
    return normalise(torch.from_numpy(split.read(np.arange(len(split)))).movedim(-1, 1), 16)


def assert_clean(model, a_task):
    features = model[0](images_of(RunData.of(a_task).training)).detach()
    torch.testing.assert_close(model[2].running_mean, features.mean((0, 2, 3)), atol=2e-3, rtol=0)
    torch.testing.assert_close(model[2].running_var, features.var((0, 2, 3)), atol=0, rtol=0.03)


def nll_of(model, a_task):
    scored = RunData.of(a_task).scored
    return nn.functional.cross_entropy(model(images_of(scored)), torch.from_numpy(scored.labels)).item()


@pytest.mark.parametrize("regimes", [{}, HEAVY, {"cbs": {"decay": 1}} | HEAVY], ids=len)
def test_refreshed_statistics_are_of_clean_images_and_change_no_loss(task_with, regimes):
    settings = {"augmentation": "crop_flip", "train_images": 33}  # A lone image is left over.
    a_task = task_with(regimes, refresh_statistics=True, **settings)
    refreshed, plain = train(a_task), train(task_with(regimes, **settings))
    assert_clean(refreshed.model, a_task)
    assert refreshed.metrics["nll"] == pytest.approx(nll_of(refreshed.model, a_task))
    assert refreshed.metrics["nll"] != plain.metrics["nll"] and refreshed.model_metrics is None
    assert [epoch["loss"] for epoch in refreshed.history] == [epoch["loss"] for epoch in plain.history]


def test_a_refreshed_run_resumes_exactly_and_its_teacher_is_not_touched(task_with):
    regimes = HEAVY | {"pspd": {}}
    unbroken, broken = (task_with(regimes, refresh_statistics=True) for _ in range(2))
    expected = train(unbroken)
    interrupt_after(broken, 2, train)
    resumed = train(broken)
    assert untimed(resumed.history) == untimed(expected.history) and resumed.metrics == expected.metrics
    assert resumed.history[-1]["loss"] == train(task_with(regimes)).history[-1]["loss"]


def test_a_kept_model_has_clean_statistics_and_its_own_scores_while_the_record_stays(task_with):
    a_task = task_with(HEAVY)
    kept, unkept = train(a_task), train(replace(task_with(HEAVY), wants_model=False))
    assert (kept.metrics, kept.details) == (unkept.metrics, unkept.details)
    assert_clean(kept.model, a_task)
    assert kept.model_metrics["nll"] == pytest.approx(nll_of(kept.model, a_task))
    assert kept.model_metrics["nll"] != kept.metrics["nll"]


@pytest.mark.parametrize("regimes", [{}, {"lscl": {}}, {"lerac": {}}], ids=str)
def test_a_model_that_saw_only_clean_images_is_kept_as_scored(task_with, regimes):
    a_task = task_with(regimes)
    outcome = train(a_task)
    assert outcome.model_metrics is None
    assert outcome.metrics["nll"] == pytest.approx(nll_of(outcome.model, a_task))


@pytest.mark.parametrize(("samples", "size"), [(33, 16), (5, 2), (3, 64), (1000, 64)])
def test_each_sample_is_measured_once_in_mixed_batches_of_like_size(samples, size):
    batches = measuring_batches(samples, size)
    sizes = [len(batch) for batch in batches]
    assert sorted(torch.cat(batches).tolist()) == list(range(samples))
    assert min(sizes) >= min(samples, size) and max(sizes) - min(sizes) <= 1
    if samples == 1000:  # As if the first half were one class.
        assert all(0.25 < (batch < 500).float().mean() < 0.75 for batch in batches)
