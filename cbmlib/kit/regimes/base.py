"""What a training regime is: a few hooks that do nothing by default."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cbmlib.kit.support.settings import Recipe, Resources, Settings

REGISTRY: dict[str, type["Regime"]] = {}


class Batch(NamedTuple):
    images: Tensor  # normalised, (B, C, H, W) or (B, C, D, H, W)
    targets: Tensor  # class probabilities, (B, classes)
    indices: Tensor  # positions in the training set, (B,)


class Panel(NamedTuple):
    """A plot of values that `applied` records. It is drawn where the runs hold any of them."""

    title: str
    unit: str
    lines: Mapping[str, str]  # a label for each of `applied`'s names


class EpochMean:
    """A mean over one epoch, summed on the device. The trainer clears those that a regime holds."""

    def __init__(self, device: torch.device) -> None:
        # With an axis: the compiler takes a lone float64 for a Python number, and traces twice.
        dtype = torch.float64 if device.type in ("cpu", "cuda") else torch.float32  # An Apple GPU lacks it.
        self.total = torch.zeros(1, dtype=dtype, device=device)
        self.count = torch.zeros_like(self.total)

    def clear(self) -> None:
        self.total.zero_()
        self.count.zero_()

    def add(self, values: Tensor, count: Tensor | None = None) -> None:
        """Add `values`, which stand for `count` items if not for one each."""
        self.total.add_(values.detach().sum())
        self.count.add_(values.numel() if count is None else count)

    def named(self, name: str) -> dict[str, float]:
        """Return the entry for `applied`; none if nothing was added."""
        return {name: float(self.total / self.count)} if self.count else {}


@dataclass(frozen=True)
class Context:
    """What a regime may know of its run."""

    recipe: Recipe
    classes: int
    samples: int
    shape: tuple[int, ...]  # of one image, without channels
    device: torch.device
    detection: bool = False
    class_similarity: Tensor | None = None
    corrupted: Tensor | None = None  # which training labels were made wrong on purpose
    training_losses: Callable[[nn.Module], Tensor] | None = None  # on clean images, in eval mode
    labels: Tensor | None = None  # those trained on, (samples,)

    def rate(self, epoch: int) -> float:
        """Return the recipe's learning rate in the 0-based `epoch` of a classifier."""
        return scheduled_rate(self.recipe, epoch)


def scheduled_rate(recipe: Recipe, epoch: int, warm_up: bool = True) -> float:
    if recipe.rate_schedule == "cosine":
        rate = recipe.learning_rate * (1 + math.cos(math.pi * epoch / recipe.epochs)) / 2
    else:
        rate = recipe.learning_rate * 0.1 ** sum(epoch >= drop for drop in recipe.drop_epochs)
    if warm_up and epoch < recipe.warmup_epochs:
        rate *= (epoch + 1) / (recipe.warmup_epochs + 1)
    return float(rate)


class Regime:
    """Subclass this with a `name` to add a regime.

    A regime is told the epoch and declares in `state` all else that it remembers, so a resumed run
    equals an unbroken one. `transform_batch` and `transform_loss` are compiled: whatever they read
    that changes must be a tensor updated in place, or be returned by `phase`.
    """

    name: ClassVar[str]
    label: ClassVar[str] = ""
    supports_detection: ClassVar[bool] = True
    supports_volumes: ClassVar[bool] = True
    replaces_warmup: ClassVar[bool] = False
    pretrains: ClassVar[bool] = False  # it is for the models of pre-training, and for no others
    previewable: ClassVar[bool] = True  # `applied` means something before any training
    compilable: ClassVar[bool] = True  # False trains eagerly, whatever `compile` says
    panels: ClassVar[tuple[Panel, ...]] = ()

    class Options(Settings):
        pass

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            REGISTRY[cls.name] = cls
            cls.label = vars(cls).get("label", cls.name)  # Under its parent's, it would pass for that.

    def __init__(self, options: Settings, context: Context) -> None:
        """Raise ValueError here for options that do not fit the run: it is tried before training."""
        self.options = options
        self.context = context

    @classmethod
    def options_from(cls, resources: Resources) -> dict[str, Any]:
        """Options that follow from the files that the user names."""
        return {}

    @classmethod
    def similarity_source(cls, options: Mapping[str, Any]) -> str | None:
        """Ask for `Context.class_similarity`, from "names", "class_means" or "file"."""
        return None

    @classmethod
    def unused_options(cls, options: Mapping[str, Any]) -> set[str]:
        """Which options have no effect, given all of them."""
        return set()

    def idle_reason(self) -> str | None:
        """Why these options change nothing in any epoch of this run, if that is so."""
        return None

    def changes_images(self) -> bool:
        """Whether the model trains on other images than it will meet, and so needs its statistics anew."""
        return overrides(type(self), "transform_batch") or overrides(type(self), "transform_pixels")

    def attach(self, model: nn.Module) -> None:
        """Called once, with the model on its device."""

    def state(self) -> dict[str, Tensor]:
        """The tensors that carry something across epochs. They are saved, and restored in place."""
        return {}

    def set_epoch(self, epoch: int) -> None:
        """Called before each 0-based epoch."""

    def select(self, order: Tensor) -> Tensor:
        """Return which of the epoch's shuffled indices to train on. torch's generator is seeded for it."""
        return order

    def phase(self) -> Hashable:
        """Python values that the compiled hooks depend on. A new value recompiles the step."""
        return None

    def rate_scale(self, depth: float) -> float:
        """This epoch's factor on the rate of the layer at `depth`, 0 (first) to 1 (last)."""
        return 1.0

    def random_numbers(self) -> int:
        """How many uniform numbers `transform_batch` needs for each image."""
        return 0

    def transform_pixels(self, pixels: Tensor) -> Tensor:
        """Change the stored pixels outside the compiled step, with torch's global generator."""
        return pixels

    def transform_batch(self, batch: Batch, noise: Tensor) -> Batch:
        """Change a training batch. `noise` is (B, random_numbers()), uniform in [0, 1)."""
        return batch

    def transform_loss(self, losses: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        """Change the per-sample losses, whose mean is minimised."""
        return losses

    def illustrate(self, images: Tensor) -> Tensor:
        """Show on the preview's images what the regime does inside the model."""
        return images

    def applied(self) -> dict[str, float]:
        """What was really applied in the epoch that just ended, for the run's record."""
        return {}


def overrides(kind: type[Regime], hook: str) -> bool:
    return getattr(kind, hook) is not getattr(Regime, hook)
