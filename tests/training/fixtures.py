import itertools
from dataclasses import replace

import pytest
from torch import nn

from cbmlib.kit.classification import trainer as classification
from tests.helpers import task


@pytest.fixture
def small_model(monkeypatch):
    """One of each kind of layer: the regimes are under test, and a deep model is slow."""

    def build(recipe, classes, weights):
        layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(1)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, classes))

    monkeypatch.setattr(classification, "build_model", build)


@pytest.fixture(scope="session")
def smoke_task(tmp_path_factory):
    """It has the classes' similarity, for whichever regime asks."""
    return task(tmp_path_factory.mktemp("smoke"), "lscl", "epochs=4 train_images=40 test_images=20 side=16")


@pytest.fixture
def task_with(smoke_task, tmp_path):
    """Make tasks of 40 images in batches of 16, each with a checkpoint of its own."""
    numbers = itertools.count()

    def make(regimes=(), **settings):
        return replace(
            smoke_task,
            regimes={name: {} for name in regimes.split("+")} if isinstance(regimes, str) else dict(regimes),
            recipe=smoke_task.recipe.model_copy(update=settings),
            checkpoint=tmp_path / f"{next(numbers)}.pt",
        )

    return make
