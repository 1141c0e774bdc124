"""A regime with a memory: samples that the model keeps getting right sit out some epochs."""

import torch
from torch import Tensor

from cbmlib.kit import Batch, Context, Regime, Settings


class RestTheLearnt(Regime):
    name = "rest"
    label = "Resting learnt samples"

    class Options(Settings):
        streak: int = 2  # right answers in a row that make a sample count as learnt
        revisit: float = 0.25  # the chance that a learnt sample is trained on all the same

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.streaks = torch.zeros(context.samples, dtype=torch.long, device=context.device)

    def state(self) -> dict[str, Tensor]:
        return {"streaks": self.streaks}

    def select(self, order: Tensor) -> Tensor:
        revisited = torch.rand(len(order), device=order.device) < self.options.revisit
        chosen = order[(self.streaks[order] < self.options.streak) | revisited]
        return chosen if len(chosen) else order

    def transform_loss(self, losses: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        right = logits.argmax(1) == batch.targets.argmax(1)
        self.streaks.index_copy_(0, batch.indices, (self.streaks[batch.indices] + 1) * right)
        return losses

    def applied(self) -> dict[str, float]:
        return {"learnt": float((self.streaks >= self.options.streak).float().mean())}
