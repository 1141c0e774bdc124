"""Dynamic instance hardness (Zhou, Wang and Bilmes, 2020), as CurBench schedules it."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cbmlib.kit.regimes.base import Batch, Context
from cbmlib.kit.regimes.selection import Selection
from cbmlib.kit.support.settings import Settings, Share

_LEAST_RATE, _LEAST_HARDNESS = 1e-3, 1e-6


class DIHCL(Selection):
    name = "dihcl"
    label = "DIHCL"

    class Options(Settings):
        warm: Share = 0.25
        shrink: Share = 0.9
        least: Annotated[float, Field(gt=0, le=1)] = 0.5
        memory: Annotated[float, Field(ge=0, lt=1)] = 0.1

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.hardness = torch.zeros(context.samples, device=context.device)
        self.rate = torch.ones((), device=context.device)

    def idle_reason(self) -> str | None:
        return None if self.share(self.context.recipe.epochs - 1) < 1 else "it keeps every sample to the end"

    def state(self) -> dict[str, Tensor]:
        return {"hardness": self.hardness}

    def share(self, epoch: int) -> float:
        recipe = self.context.recipe
        shrinking = max(0, epoch + 1 - max(1, round(self.options.warm * recipe.epochs)))
        return float(max(self.options.least, self.options.shrink ** (shrinking * recipe.pace)))

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.rate.fill_(max(self.context.rate(epoch), _LEAST_RATE))

    def select(self, order: Tensor) -> Tensor:
        count = math.floor(round(len(order) * self.share(self.epoch), 6))
        # An exponential race equals drawing one by one, in proportion to hardness.
        noise = torch.rand(len(order)).to(order.device)
        return self.keep(order, count, noise.log() / self.hardness[order].clamp(min=_LEAST_HARDNESS))

    def transform_loss(self, losses: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        now = losses.detach() / self.rate
        self.hardness.index_copy_(
            0, batch.indices, now.lerp(self.hardness[batch.indices], self.options.memory)
        )
        return losses
