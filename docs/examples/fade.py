"""A regime in one file: images lose more and more of their contrast."""

import torch
from torch import Tensor

from cbmlib.kit import Batch, Context, Regime, Settings


class Fade(Regime):
    name = "fade"
    label = "Fading contrast"

    class Options(Settings):
        strongest: float = 0.8

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        # A tensor, updated in place, so that a compiled step sees each epoch's value.
        self.strength = torch.zeros((), device=context.device)

    def set_epoch(self, epoch: int) -> None:
        self.strength.fill_(self.options.strongest * (epoch + 1) / self.context.recipe.epochs)

    def random_numbers(self) -> int:
        return 1

    def transform_batch(self, batch: Batch, noise: Tensor) -> Batch:
        kept = 1 - self.strength * noise.reshape(-1, *[1] * (batch.images.ndim - 1))
        return batch._replace(images=batch.images * kept)

    def applied(self) -> dict[str, float]:
        return {"strength": float(self.strength)}
