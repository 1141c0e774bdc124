"""What pre-training and its probe share: the run's images, a step, and the course of a rate."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.amp import GradScaler

from cbmlib.kit.models.mae import centre
from cbmlib.kit.pretraining.cropping import RANDOM_NUMBERS, resized_crop
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.feeding import Feeder, RunData
from cbmlib.kit.training.interface import DivergedError, Task
from cbmlib.kit.training.precision import autocast
from cbmlib.kit.training.streams import stream_generator


class Views:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.device = torch.device(task.device)
        self.data = RunData.of(task)
        self.training = Feeder(self.data.training, self.device)
        self.scored = Feeder(self.data.scored, self.device)

    def augmented(self, number: int, stream: str, order: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the training images in batches, in [-1, 1]. Each `number` and `stream` crops anew."""
        recipe, generator = self.task.recipe, stream_generator(self.task.seed, number, stream, self.device)
        for pixels, _ in self.training.batches(recipe.batch_size, order):
            if recipe.augmentation == "none":
                # Framed as for scoring, or the probe would learn on another scale than it is scored on.
                yield centre(normalise(pixels, recipe.side))
            else:
                noise = torch.rand(len(pixels), RANDOM_NUMBERS, generator=generator, device=self.device)
                yield resized_crop(normalise(pixels, pixels.shape[-1]), recipe.side, noise)

    def centred(self, feeder: Feeder) -> Iterator[Tensor]:
        """Yield a split in batches, as the kept model sees a picture."""
        recipe = self.task.recipe
        return (centre(normalise(pixels, recipe.side)) for pixels, _ in feeder.batches(recipe.batch_size))

    @torch.no_grad()
    def features(self, extract: Callable[[Tensor], Tensor], batches: Iterator[Tensor]) -> Tensor:
        parts = []
        for images in batches:
            with autocast(self.device, self.task.precision):
                parts.append(extract(images))
        features = torch.cat(parts)
        if not features.isfinite().all():
            raise DivergedError("diverged: the encoder's output is not finite; lower learning_rate")
        return features


def rate_at(progress: float, peak: float, warmup: float) -> float:
    """Rise from 0 until `warmup`, then fall by half a cosine. Both are shares of the whole run."""
    if progress < warmup:
        return peak * progress / warmup
    return peak * (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2


def descend(optimiser: torch.optim.Optimizer, loss: Tensor, rate: float, scaler: GradScaler) -> None:
    """Take a step, and compute gradients for this optimiser's parameters alone."""
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    torch.autograd.backward(scaler.scale(loss), inputs=parameters)
    for group in optimiser.param_groups:
        group["lr"] = rate
    scaler.step(optimiser)
    scaler.update()
    optimiser.zero_grad()
