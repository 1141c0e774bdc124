"""What a run costs: by stored runs, by a few steps on the device at hand, or else by its arithmetic."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from statistics import fmean
from typing import NamedTuple, get_args

import torch

from cbmlib.kit.executors.hardware import describe_hardware
from cbmlib.kit.executors.recording import UNKNOWN_HARDWARE
from cbmlib.kit.executors.timing import Timing, sample_seconds
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.store.record import Precision, Record
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.task_kinds import CLASSIFICATION

# For one worker: measured on a server core; assumed, not measured, for a recent GPU.
_FLOP_PER_SECOND = {"cpu": 65e9, "cuda": 40e12}
_SECONDS_PER_LAYER_STEP = {"cpu": 4e-4, "cuda": 4e-5}
_UNKNOWN_SIZE = (10_000, 2_000)
_RECORDS_TIMED = 10
_STAND_IN = Recipe(model="resnet18", side=64)


class Cost(NamedTuple):
    flop: float
    seconds: float


class Timings:
    """Seconds an epoch, where a record has trained the like: on this very GPU, or on any processor."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._histories: dict[Hashable, list[Record]] = defaultdict(list)
        for record in records:
            if record.history:
                self._histories[_load(record.run.recipe), *record.precisions].append(record)

    def measured(self, condition: Condition, device: str, precision: str) -> float | None:
        alike = self._histories.get((_load(condition.recipe), precision), [])
        # A cluster's login node cannot tell which GPU a run will get.
        if not alike or (device == "cuda" and not torch.cuda.is_available()):
            return None
        here = describe_hardware(device)
        found = [record for record in alike if record.hardware == here]
        if not found and device == "cpu":
            found = [record for record in alike if record.hardware.startswith(("CPU", UNKNOWN_HARDWARE))]
        found = [record for record in found if record.run.regimes == condition.regimes] or found
        seconds = [epoch["seconds"] for record in found[-_RECORDS_TIMED:] for epoch in record.history]
        return fmean(seconds) if seconds else None


def estimate(
    condition: Condition, device: str, records: list[Record], size: tuple[int, int] | None = None
) -> Cost:
    """Estimate one run of `condition`; `size` is the count of training and test samples, if known."""
    recipe = condition.recipe
    trained, scored = _samples_an_epoch(condition, size)
    training, scoring, layers = condition.kind.work(recipe)
    flop = recipe.epochs * (training * trained + scoring * scored)
    timings = Timings(records)
    for precision in get_args(Precision):
        if epoch := timings.measured(condition, device, precision):
            return Cost(flop, epoch * recipe.epochs)
    steps = recipe.epochs * math.ceil(trained / recipe.batch_size)
    return Cost(flop, flop / _FLOP_PER_SECOND[device] + steps * layers * _SECONDS_PER_LAYER_STEP[device])


def time_steps(
    condition: Condition, device: str, precision: Precision, size: tuple[int, int] | None = None
) -> float:
    """Return the seconds of an epoch, by a few eager steps with no regime. Each recipe is timed once.

    A detector or an autoencoder is taken to do as much arithmetic in a second as a classifier does.
    """
    recipe = condition.recipe
    timed, factor = recipe, 1.0
    if condition.kind.name != CLASSIFICATION.name:
        timed = _STAND_IN
        factor = condition.kind.work(recipe).training_flop / CLASSIFICATION.work(timed).training_flop
    training, scoring = sample_seconds(
        Timing(recipe=timed, device=device, precision=precision, threads=condition.resources.threads)
    )
    trained, scored = _samples_an_epoch(condition, size)
    return factor * (training * trained + scoring * scored)


def expected_size(condition: Condition) -> tuple[int, int]:
    _, train, test = condition.dataset.size
    return (train, test) if train else _UNKNOWN_SIZE


def _samples_an_epoch(condition: Condition, size: tuple[int, int] | None) -> tuple[int, float]:
    """Return how many samples an epoch trains on, and how many it scores on average."""
    recipe = condition.recipe
    train, test = size or expected_size(condition)
    return min(train, recipe.train_images or train), min(
        test, recipe.test_images or test
    ) / recipe.evaluate_every


def _load(recipe: Recipe) -> Hashable:
    """What in a recipe the time of an epoch depends on."""
    sizes = (recipe.side, recipe.volume_shape, recipe.batch_size, recipe.train_images, recipe.test_images)
    return recipe.model, recipe.width, recipe.dataset, *sizes, recipe.evaluate_every, recipe.fit_head
