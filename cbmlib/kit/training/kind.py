"""What classification, detection and pre-training each tell the rest of the kit.

Reporting reads these classes too, so each imports its trainer only where it trains.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib.kit.data import catalog
from cbmlib.kit.regimes import REGISTRY, Context, Regime
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.training.interface import Outcome, Task

PROBE_SETTINGS = ("probe_epochs", "probe_batch_size", "probe_rate", "probe_views")


class Work(NamedTuple):
    """What one sample costs."""

    training_flop: float
    scoring_flop: float
    layers: int


class Trial(Protocol):
    """A run's model and regimes on a few samples, for the rehearsal and the preview."""

    model: nn.Module
    regimes: list[Regime]

    def start_epoch(self, epoch: int) -> None: ...

    def shown_images(self, epoch: int, positions: Tensor) -> Tensor:
        """Return these samples as the model would be shown them. This is the first half of a step."""

    def try_step(self, epoch: int, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Take a step on these samples. Return the images that the model saw, and what came of them."""


class TaskKind(ABC):
    """Unless a kind says otherwise, each of its samples has one class."""

    name: ClassVar[str]
    augmentations: ClassVar[tuple[str, ...]]
    metrics: ClassVar[tuple[str, ...]]  # all that its records can hold, but for best_*
    models: ClassVar[tuple[str, ...]] = ()  # none: whichever no other kind claims
    data_kind: ClassVar[str] = "images"
    extra: ClassVar[str] = "kit"
    unused_settings: ClassVar[tuple[str, ...]] = ()  # refused unless at their default
    metric: ClassVar[str] = "accuracy"
    pixel_range: ClassVar[tuple[float, float]] = (-1.0, 1.0)  # of the images that regimes see
    has_boxes: ClassVar[bool] = False
    pretrains: ClassVar[bool] = False

    @abstractmethod
    def train(self, task: Task) -> Outcome:
        """Train to the last epoch, going on from the task's checkpoint if there is one."""

    @abstractmethod
    def work(self, recipe: Recipe) -> Work: ...

    @abstractmethod
    def trial(self, task: Task, pixels: np.ndarray, classes: int) -> Trial | None:
        """Set the task up on `pixels`, stored as `examples` gives them. None if it has no such step."""

    def check(self, recipe: Recipe, regimes: Sequence[str] = ()) -> None:
        """Refuse a recipe, or regimes, that cannot be trained as they read."""
        if recipe.augmentation not in self.augmentations:
            choices = " or ".join(self.augmentations)
            raise UserError(
                f"augmentation '{recipe.augmentation}' does not apply to {recipe.dataset}; use {choices}"
            )
        for name in self.unused_settings:
            if getattr(recipe, name) != Recipe.model_fields[name].default:
                raise UserError(f"{name} does not apply to {self.name}; remove it")
        for name in regimes:
            if REGISTRY[name].pretrains != self.pretrains:
                raise UserError(f"regime '{name}' cannot apply to {self.name}; remove it from REGIMES")

    def settings_without_effect(self, recipe: Recipe, has_regimes: bool) -> set[str]:
        """Return the names of the recipe's settings that do not bear on its runs."""
        names = set(PROBE_SETTINGS)
        if self.data_kind == "volumes":
            names.add("side")
        else:
            names.update(("volume_shape", "volume_fit", "volume_spacing"))
        if recipe.rate_schedule != "step":
            names.add("rate_drops")
        if not recipe.pretrained:
            names.add("normalisation")
        if not has_regimes:
            names.add("reference_epochs")
        return names

    def shape(self, recipe: Recipe) -> tuple[int, ...]:
        """Return the size at which the model sees a sample, without channels."""
        return recipe.side, recipe.side

    def context(self, recipe: Recipe, classes: int = 2, samples: int = 2) -> Context:
        """Return what regimes are told when they are tried without the run's data."""
        device = torch.device("cpu")
        return Context(recipe, classes, samples, self.shape(recipe), device, detection=self.has_boxes)

    def prepare(
        self, entry: catalog.Entry, recipe: Recipe, resources: Resources, data: Path, cache: Path
    ) -> Any:
        """Find, check and decode the data."""
        return catalog.prepare(entry, recipe, resources, data, cache)

    def examples(self, dataset: Any, recipe: Recipe) -> np.ndarray:
        """Return two training samples as they are stored, channels last."""
        split = dataset.splits_for(recipe)[0]
        return np.asarray(split.read(np.array([len(split) // 3, len(split) - 1])))

    def class_means(self, dataset: Any, recipe: Recipe) -> np.ndarray:
        """Return each class's mean training sample."""
        split = dataset.splits_for(recipe)[0]
        classes = len(dataset.classes)
        sums = np.zeros((classes, *split.shape))
        for position, label in enumerate(split.labels):
            sums[label] += split.read(np.array([position]))[0]
        counts = np.bincount(split.labels, minlength=classes).clip(1)
        return np.asarray(sums.reshape(classes, -1) / counts[:, None])

    def rate_text(self, recipe: Recipe) -> str:
        """Return Table 1's word on how the rate falls."""
        if recipe.rate_schedule == "cosine":
            return "cosine"
        return ", ".join(str(epoch + 1) for epoch in recipe.drop_epochs) or "none"
