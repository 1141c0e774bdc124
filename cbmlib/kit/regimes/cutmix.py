"""CutMix (Yun et al., 2019), with the size of the box on one of CBM's schedules (Table 6)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from cbmlib.kit.regimes.base import Batch, Context, Regime
from cbmlib.kit.regimes.cbm import ScheduleOptions, unused_schedule_options


class CutMix(Regime):
    name = "cutmix"
    label = "CutMix"
    supports_detection = False

    class Options(ScheduleOptions):
        pass

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.ratios = options.ratios(context.recipe.epochs)
        self.ratio = torch.zeros((), device=context.device)
        self.pasted = torch.zeros((), device=context.device)

    @classmethod
    def unused_options(cls, options: Mapping[str, Any]) -> set[str]:
        return unused_schedule_options(options) if cls is CutMix else set()

    def idle_reason(self) -> str | None:
        most, shape = max(self.ratios), self.context.shape
        if round(min(shape) * most ** (1 / len(shape))):
            return None
        return f"a ratio of at most {most:g} pastes no pixel"

    def set_epoch(self, epoch: int) -> None:
        self.ratio.fill_(self.ratios[epoch])

    def random_numbers(self) -> int:
        return len(self.context.shape)

    def transform_batch(self, batch: Batch, noise: Tensor) -> Batch:
        images = batch.images
        axes = images.ndim - 2
        inside = torch.ones_like(images[:, :1], dtype=torch.bool)
        for axis, side in enumerate(images.shape[2:]):
            length = (side * self.ratio ** (1 / axes)).round()
            start = (noise[:, axis, None] * (side - length + 1)).floor()
            offset = torch.arange(side, device=images.device) - start
            shape = [len(images), 1, *[side if other == axis else 1 for other in range(axes)]]
            inside = inside & ((offset >= 0) & (offset < length)).reshape(shape)
        area = inside.flatten(1).float().mean(1, keepdim=True)
        self.pasted.copy_(area.mean())
        # The batch is shuffled, so its neighbour is a random partner.
        return batch._replace(
            images=torch.where(inside, images.roll(1, 0), images),
            targets=torch.lerp(batch.targets, batch.targets.roll(1, 0), area),
        )

    def applied(self) -> dict[str, float]:
        return {"ratio": float(self.ratio), "pasted_share": float(self.pasted)}
