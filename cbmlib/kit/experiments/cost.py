"""A rough estimate of what a run costs."""

import math
from typing import NamedTuple

from cbmlib.kit.experiments.design import Condition
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.tasks import task_kind

# For one worker: measured on a server core; assumed, not measured, for a recent GPU.
_FLOP_PER_SECOND = {"cpu": 65e9, "cuda": 40e12}
_SECONDS_PER_LAYER_STEP = {"cpu": 4e-4, "cuda": 4e-5}
_UNKNOWN_SIZE = (10_000, 2_000)


class Cost(NamedTuple):
    flop: float
    seconds: float


def estimate(
    cell: Condition, device: str, records: list[Record], size: tuple[int, int] | None = None
) -> Cost:
    """Estimate one run of `cell`; `size` is the count of training and test samples, if known."""
    recipe = cell.recipe
    train, test = size or (cell.dataset.size[1:] if cell.dataset.size[1] else _UNKNOWN_SIZE)
    train, test = min(train, recipe.train_images or train), min(test, recipe.test_images or test)
    training, scoring, layers = cell.kind.work(recipe)
    flop = recipe.epochs * (training * train + scoring * test / recipe.evaluate_every)
    steps = recipe.epochs * math.ceil(train / recipe.batch_size)
    seconds = flop / _FLOP_PER_SECOND[device] + steps * layers * _SECONDS_PER_LAYER_STEP[device]
    timed = [
        r.cpu_seconds_per_epoch * recipe.epochs / r.threads
        if device == "cpu"
        else sum(e["seconds"] for e in r.history)
        for r in records
        if r.run.recipe == recipe and r.error is None and r.hardware.startswith("CPU") == (device == "cpu")
    ]
    return Cost(flop, sum(timed) / len(timed) if timed else seconds)


def forward_cost(recipe: Recipe, volumes: bool = False) -> tuple[float, int]:
    """Return the FLOP of one sample's forward pass, and the count of layers."""
    return task_kind(recipe.model).work(recipe)[1:]
