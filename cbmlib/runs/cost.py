"""A rough estimate of what a run costs."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cbmlib.errors import UserError
from cbmlib.models import DETECTORS, build_model
from cbmlib.runs.design import Cell
from cbmlib.runs.record import Record
from cbmlib.settings import Recipe

# For one worker: measured on a server core; assumed, not measured, for a recent GPU.
_FLOP_PER_SECOND = {"cpu": 65e9, "cuda": 40e12}
_SECONDS_PER_LAYER_STEP = {"cpu": 4e-4, "cuda": 4e-5}
# One forward pass at 640 px, as ultralytics reports it.
_DETECTOR_GFLOP = dict(zip(DETECTORS, (7.7, 24.0, 64.2, 135.0, 246.4), strict=True))
_DETECTOR_LAYERS = 75
_UNKNOWN_SIZE = (10_000, 2_000)


class Cost(NamedTuple):
    flop: float
    seconds: float


def estimate(cell: Cell, device: str, records: list[Record], size: tuple[int, int] | None = None) -> Cost:
    """Estimate one run of `cell`; `size` is the count of training and test samples, if known."""
    recipe = cell.recipe
    train, test = size or (cell.dataset.size[1:] if cell.dataset.size[1] else _UNKNOWN_SIZE)
    train, test = min(train, recipe.train_images or train), min(test, recipe.test_images or test)
    forward, layers = forward_cost(recipe, cell.dataset.kind == "volumes")
    flop = forward * recipe.epochs * (3 * train + test / recipe.evaluate_every)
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
    """Return the FLOP of one sample's pass through the convolutions and linear layers, and their count."""
    if recipe.model in DETECTORS:
        return _DETECTOR_GFLOP[recipe.model] * 1e9 * (recipe.side / 640) ** 2, _DETECTOR_LAYERS
    shape = (1, *recipe.volume_shape) if volumes else (3, recipe.side, recipe.side)
    return _count(recipe.model, recipe.width, shape)


@cache
def _count(name: str, width: float, shape: tuple[int, ...]) -> tuple[float, int]:
    counts = []

    def count(layer: nn.Conv2d | nn.Conv3d | nn.Linear, inputs: object, output: Tensor) -> None:
        counts.append(2.0 * output.numel() * layer.weight[0].numel())

    with torch.random.fork_rng([]), torch.no_grad():
        model = build_model(Recipe(model=name, width=width, side=max(shape[-1], 8)), classes=10).eval()
        for layer in model.modules():
            if isinstance(layer, (nn.Conv2d, nn.Conv3d, nn.Linear)):
                layer.register_forward_hook(count)
        try:
            model(torch.zeros(1, *shape))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"{name} cannot take images of side {shape[-1]} ({error}); set side to its usual size"
            ) from None
    return sum(counts), len(counts)
