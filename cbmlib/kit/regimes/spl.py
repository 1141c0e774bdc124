"""Self-paced learning (Kumar, Packer and Koller, 2010), with the pace that CurBench gives it."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from cbmlib.kit.regimes.base import Batch, Context
from cbmlib.kit.regimes.selection import Selection
from cbmlib.kit.support.settings import Settings, Share


class SPL(Selection):
    name = "spl"
    label = "SPL"

    class Options(Settings):
        start: Share = 0.0
        growth: Share = 0.5
        pace: Literal["linear", "geometric"] = "linear"
        soft: bool = False

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if options.pace == "geometric" and options.start == 0:
            raise ValueError("a geometric pace cannot grow from nothing; set spl.start above 0")
        self.weights = torch.ones(context.samples, device=context.device)  # Set anew for each epoch.

    def idle_reason(self) -> str | None:
        if self.share(0) < 1 or self.options.soft:
            return None
        return "it admits every sample from the first epoch on"

    def attach(self, model: nn.Module) -> None:
        self.model = model

    def share(self, epoch: int) -> float:
        start = self.options.start
        grown = min(1, (epoch + 1) / max(1, round(self.options.growth * self.context.recipe.epochs)))
        if self.options.pace == "linear":
            return 1 - (1 - start) * (1 - grown)
        return float(start ** (1 - grown))

    def select(self, order: Tensor) -> Tensor:
        count = max(1, math.ceil(round(len(order) * self.share(self.epoch), 6)))
        if count == len(order) and not self.options.soft:
            return self.keep(order, count, None)
        assert self.context.training_losses is not None
        losses = self.context.training_losses(self.model)
        if not self.options.soft:
            return self.keep(order, count, -losses[order])
        age = losses[order].sort().values[count - 1].clamp(min=1e-12)
        self.weights.copy_((1 - losses / age).clamp(min=0))
        return order

    def transform_loss(self, losses: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        return losses * self.weights[batch.indices] if self.options.soft else losses
