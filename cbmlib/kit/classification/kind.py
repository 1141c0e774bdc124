"""Classification as a kind of task. Other kinds subclass it, and `kit.task_kinds` chooses among them.

Reporting reads these classes too, so each imports its trainer only in `train`.
"""

from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from cbmlib.kit.data import catalog
from cbmlib.kit.data.dataset import Dataset, Split
from cbmlib.kit.models import VOLUME_MODELS, build_model
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.task import Outcome, Task

# Layers, and a forward pass's FLOP by side, as `_forward_pass` counts them. It spares a plan the
# seconds that importing transformers takes.
COUNTED: dict[str, tuple[int, dict[int, float]]] = {
    "cvt13": (121, {32: 200_794_624, 64: 702_003_712, 128: 2_782_779_904, 224: 9_131_418_112}),
    "cvt_mini": (58, {16: 6_535_168, 32: 26_822_656, 64: 131_565_568}),
    "vit": (74, {32: 855_002_112, 224: 35_126_135_808}),
    "vit_mini": (26, {16: 4_851_968, 32: 21_760_256, 64: 136_579_328}),
}


class Work(NamedTuple):
    """What one sample costs."""

    training_flop: float
    scoring_flop: float
    layers: int


def read_images(split: Split, positions: list[int], side: int) -> Tensor:
    """Return some samples as the regimes see them."""
    return normalise(torch.from_numpy(split.read(np.array(positions))).movedim(-1, 1), side)


class Classification:
    name: ClassVar[str] = "classification"
    models: ClassVar[tuple[str, ...]] = ()  # none: whichever no other kind claims
    data_kind: ClassVar[str] = "images"
    extra: ClassVar[str] = "kit"
    augmentations: ClassVar[tuple[str, ...]] = ("none", "crop_flip", "randaugment")
    unused_settings: ClassVar[tuple[str, ...]] = ()  # refused unless at their default
    metric: ClassVar[str] = "accuracy"
    class_score_title: ClassVar[str] = "Accuracy (%) by class"
    pixel_range: ClassVar[tuple[float, float]] = (-1.0, 1.0)  # of the images that regimes see
    has_boxes: ClassVar[bool] = False
    pretrains: ClassVar[bool] = False

    def check(self, recipe: Recipe) -> None:
        """Refuse a recipe that cannot be trained as it reads."""
        if recipe.nesterov and (recipe.optimizer != "sgd" or recipe.momentum == 0):
            raise UserError("nesterov needs optimizer=sgd and a momentum above 0; remove it")

    def shape(self, recipe: Recipe) -> tuple[int, ...]:
        return recipe.side, recipe.side

    def prepare(
        self, entry: catalog.Entry, recipe: Recipe, resources: Resources, data: Path, cache: Path
    ) -> Any:
        """Find, check and decode the data."""
        return catalog.prepare(entry, recipe, resources, data, cache)

    def examples(self, dataset: Any, recipe: Recipe) -> Tensor:
        """Return two training images as the regimes see them."""
        split = dataset.splits_for(recipe)[0]
        return read_images(split, [len(split) // 3, len(split) - 1], recipe.side)

    def class_means(self, dataset: Any, recipe: Recipe) -> np.ndarray:
        assert isinstance(dataset, Dataset)
        split, classes = dataset.splits_for(recipe)[0], len(dataset.classes)
        sums = np.zeros((classes, *split.shape))
        for position, label in enumerate(split.labels):
            sums[label] += split.read(np.array([position]))[0]
        counts = np.bincount(split.labels, minlength=classes).clip(1)
        return np.asarray(sums.reshape(classes, -1) / counts[:, None])

    def work(self, recipe: Recipe) -> Work:
        shape = self.shape(recipe)
        layers, by_side = COUNTED.get(recipe.model, (0, {}))
        if (flop := by_side.get(recipe.side)) is None:
            flop, layers = _forward_pass(recipe.model, recipe.width, (3 if len(shape) == 2 else 1, *shape))
        return Work(3 * flop, flop, layers)

    def rate_text(self, recipe: Recipe) -> str:
        """Return Table 1's word on how the rate falls."""
        if recipe.rate_schedule == "cosine":
            return "cosine"
        return ", ".join(str(epoch + 1) for epoch in recipe.drop_epochs) or "none"

    def class_scores(self, record: Record) -> dict[str, list[float | None]]:
        """Return each class's score, by protocol; None for a class with no test sample."""
        labels, right = record.labels, record.predictions == record.labels
        counts, hits = (np.bincount(some, minlength=len(record.classes)) for some in (labels, labels[right]))
        return {"": [100 * hit / count if count else None for hit, count in zip(hits, counts, strict=True)]}

    def train(self, task: Task) -> Outcome:
        from cbmlib.kit.classification import trainer as classification

        return classification.train(task)


class VolumeClassification(Classification):
    models = VOLUME_MODELS
    data_kind = extra = "volumes"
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
