"""Measuring batch normalisation's statistics anew, on unmasked images."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from cbmlib.kit.regimes import Regime
from cbmlib.kit.regimes.untouched import batch_norms
from cbmlib.kit.training.streams import stream_generator


class _WithoutDropout(nn.Module):
    """A model of which only the batch norms follow `train`, so that they meet what they meet in use."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def train(self, mode: bool = True) -> Self:
        self.model.eval()
        for layer in batch_norms(self.model):
            layer.training = mode
        return self

    def forward(self, images: Tensor) -> Any:
        return self.model(images)


def refresh_statistics(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Replace the model's batch statistics by those of `batches`, and leave it in evaluation mode."""
    update_bn(batches, _WithoutDropout(model))
    model.eval()


def measuring_batches(samples: int, batch_size: int) -> tuple[Tensor, ...]:
    """Return the positions of all samples in batches, the same for every arm and seed.

    They are shuffled, because a batch of one class would understate the variance. They are equally
    large, because `update_bn` gives each batch the same weight, and cannot measure a lone sample.
    """
    order = torch.randperm(samples, generator=stream_generator(0, 0, "statistics"))
    return order.tensor_split(max(1, samples // batch_size))


def has_masked_statistics(model: nn.Module, regimes: list[Regime]) -> bool:
    """Return whether training has left statistics of images that the model will not meet in use."""
    return bool(batch_norms(model)) and any(regime.changes_images() for regime in regimes)
