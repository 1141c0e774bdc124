"""A rough estimate of what a run costs."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from statistics import fmean
from typing import NamedTuple

from cbmlib.kit.executors.hardware import describe_hardware
from cbmlib.kit.executors.recording import UNKNOWN_HARDWARE
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.settings import Recipe

# For one worker: measured on a server core; assumed, not measured, for a recent GPU.
_FLOP_PER_SECOND = {"cpu": 65e9, "cuda": 40e12}
_SECONDS_PER_LAYER_STEP = {"cpu": 4e-4, "cuda": 4e-5}
_UNKNOWN_SIZE = (10_000, 2_000)
_RECORDS_TIMED = 10


class Cost(NamedTuple):
    flop: float
    seconds: float


class Timings:
    """Seconds an epoch: measured where any record has trained the like, and assumed where none has."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._histories: dict[Hashable, list[Record]] = defaultdict(list)
        for record in records:
            if not record.history:
                continue
            for device in _possible_devices(record):
                self._histories[_load(record.run.recipe, device, record.run.precision)].append(record)

    def measured(self, condition: Condition, device: str, precision: str) -> float | None:
        found = self._histories.get(_load(condition.recipe, device, precision), [])
        here = describe_hardware("cpu") if found and device == "cpu" else ""
        found = [record for record in found if record.hardware == here] or found
        found = [record for record in found if record.run.regimes == condition.regimes] or found
        seconds = [epoch["seconds"] for record in found[-_RECORDS_TIMED:] for epoch in record.history]
        return fmean(seconds) if seconds else None


def estimate(
    condition: Condition, device: str, records: list[Record], size: tuple[int, int] | None = None
) -> Cost:
    """Estimate one run of `condition`; `size` is the count of training and test samples, if known."""
    recipe = condition.recipe
    train, test = size or expected_size(condition)
    train = min(train, recipe.train_images or train)
    test = min(test, recipe.test_images or test)
    training, scoring, layers = condition.kind.work(recipe)
    flop = recipe.epochs * (training * train + scoring * test / recipe.evaluate_every)
    steps = recipe.epochs * math.ceil(train / recipe.batch_size)
    seconds = flop / _FLOP_PER_SECOND[device] + steps * layers * _SECONDS_PER_LAYER_STEP[device]
    timings = Timings(records)
    epoch = timings.measured(condition, device, "fp32") or timings.measured(condition, device, "bf16")
    return Cost(flop, epoch * recipe.epochs if epoch else seconds)


def expected_size(condition: Condition) -> tuple[int, int]:
    _, train, test = condition.dataset.size
    return (train, test) if train else _UNKNOWN_SIZE


def _possible_devices(record: Record) -> tuple[str, ...]:
    if record.hardware == UNKNOWN_HARDWARE:
        return "cpu", "cuda"
    return ("cpu",) if record.hardware.startswith("CPU") else ("cuda",)


def _load(recipe: Recipe, device: str, precision: str) -> Hashable:
    """What the time of an epoch depends on."""
    sizes = (recipe.side, recipe.volume_shape, recipe.batch_size, recipe.train_images, recipe.test_images)
    return recipe.model, recipe.width, recipe.dataset, *sizes, recipe.evaluate_every, device, precision
