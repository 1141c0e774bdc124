"""Classification as a kind of task."""

from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from cbmlib.kit.data.dataset import Split
from cbmlib.kit.models import VOLUME_MODELS, build_model
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.interface import Outcome, Task
from cbmlib.kit.training.kind import TaskKind, Trial, Work
from cbmlib.kit.training.metrics import METRICS

# Layers, and a forward pass's FLOP by side, as `_forward_pass` counts them. It spares a plan the
# seconds that importing transformers takes.
COUNTED: dict[str, tuple[int, dict[int, float]]] = {
    "cvt13": (121, {32: 200_794_624, 64: 702_003_712, 128: 2_782_779_904, 224: 9_131_418_112}),
    "cvt_mini": (58, {16: 6_535_168, 32: 26_822_656, 64: 131_565_568}),
    "vit": (74, {32: 855_002_112, 224: 35_126_135_808}),
    "vit_mini": (26, {16: 4_851_968, 32: 21_760_256, 64: 136_579_328}),
}


def read_images(split: Split, positions: list[int], side: int) -> Tensor:
    """Return some samples as the regimes see them."""
    return normalise(torch.from_numpy(split.read(np.array(positions))).movedim(-1, 1), side)


class Classification(TaskKind):
    name = "classification"
    augmentations: ClassVar[tuple[str, ...]] = ("none", "crop_flip", "randaugment")
    metrics = (*METRICS, *(f"validation_{name}" for name in METRICS))

    def check(self, recipe: Recipe, regimes: Sequence[str] = ()) -> None:
        super().check(recipe, regimes)
        if recipe.nesterov and (recipe.optimizer != "sgd" or recipe.momentum == 0):
            raise UserError("nesterov needs optimizer=sgd and a momentum above 0; remove it")
        if recipe.fit_head == "only" and (regimes or recipe.epochs > 1):
            raise UserError(
                "fit_head=only takes no regime and one epoch; remove the others, or set fit_head=first"
            )

    def settings_without_effect(self, recipe: Recipe, has_regimes: bool) -> set[str]:
        names = super().settings_without_effect(recipe, has_regimes)
        if recipe.optimizer != "sgd":
            names.add("momentum")
        return names

    def work(self, recipe: Recipe) -> Work:
        layers, flop_by_side = COUNTED.get(recipe.model, (0, {}))
        if recipe.side in flop_by_side:
            flop = flop_by_side[recipe.side]
        else:
            channels = 1 if self.data_kind == "volumes" else 3
            flop, layers = _forward_pass(recipe.model, recipe.width, (channels, *self.shape(recipe)))
        return Work(flop if recipe.fit_head == "only" else 3 * flop, flop, layers)

    def train(self, task: Task) -> Outcome:
        from cbmlib.kit.classification import trainer

        return trainer.train(task)

    def trial(self, task: Task, pixels: np.ndarray, classes: int) -> Trial:
        from cbmlib.kit.classification.trainer import ClassificationTrial

        return ClassificationTrial(task, pixels, classes)


class VolumeClassification(Classification):
    models = VOLUME_MODELS
    data_kind = "volumes"
    extra = "volumes"
    augmentations = ("none", "rigid")

    def shape(self, recipe: Recipe) -> tuple[int, ...]:
        return recipe.volume_shape


@cache
def _forward_pass(name: str, width: float, shape: tuple[int, ...]) -> tuple[float, int]:
    with torch.random.fork_rng([]):
        model = build_model(Recipe(model=name, width=width, side=max(shape[-1], 8)), classes=10)
    from torch.utils.flop_counter import FlopCounterMode  # It imports triton.

    counter = FlopCounterMode(display=False)
    try:
        # The counter does not know the CPU's fused attention.
        with counter, sdpa_kernel(SDPBackend.MATH):
            model.eval()(torch.zeros(1, *shape))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UserError(
            f"{name} cannot take images of side {shape[-1]} ({error}); set side to its usual size"
        ) from None
    layers = sum(isinstance(layer, (nn.Conv2d, nn.Conv3d, nn.Linear)) for layer in model.modules())
    return float(counter.get_total_flops()), layers
