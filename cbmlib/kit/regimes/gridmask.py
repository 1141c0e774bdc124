"""GridMask (Chen, Liu, Zhao and Jia, 2020): hides the squares of a lattice."""

import math

import torch
from torch import Tensor

from cbmlib.kit.regimes.base import Context
from cbmlib.kit.regimes.occlusion import Length, Occlusion, positions, scaled, zero_where_all
from cbmlib.kit.support.settings import Settings, Share


class GridMask(Occlusion):
    name = "gridmask"
    label = "GridMask"

    class Options(Settings):
        probability: Share = 0.8
        ramp: Share = 0.8
        kept: Share = 0.4
        min_period: Length = 24
        max_period: Length = 32

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if options.min_period > options.max_period:
            raise ValueError("gridmask.min_period is above gridmask.max_period; lower it")
        least, most = (scaled(n, min(context.shape)) for n in (options.min_period, options.max_period))
        # Each period with the width of its kept stripe. Rounded first, because 25 * 0.28 is above 7.
        self.choices = [
            (period, math.ceil(round(period * options.kept, 9))) for period in range(least, most + 1)
        ]
        self.table = torch.tensor(self.choices, device=context.device)
        self.probability = torch.zeros((), device=context.device)

    def idle_reason(self) -> str | None:
        if all(stripe == period for period, stripe in self.choices):
            return f"keeping {self.options.kept:g} of each period leaves no hole"
        return None if self._probability(self.context.recipe.epochs - 1) else "its probability stays 0"

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.probability.fill_(self._probability(epoch))

    def random_numbers(self) -> int:
        """Whether to mask, the period, and an offset on each axis."""
        return 2 + len(self.context.shape)

    def hide(self, images: Tensor, noise: Tensor) -> Tensor:
        masked = noise[:, :1] < self.probability
        period, stripe = self.table[(noise[:, 1] * len(self.table)).long()].chunk(2, 1)
        bands = [
            masked & ((pixels - (noise[:, 2 + axis, None] * period).long()) % period >= stripe)
            for axis, pixels in enumerate(positions(images))
        ]
        return zero_where_all(images, bands)

    def applied(self) -> dict[str, float]:
        return {"probability": float(self.probability)} | super().applied()

    def _probability(self, epoch: int) -> float:
        ramp = self.options.ramp * self.context.recipe.epochs
        return self.options.probability * (min(1, epoch / ramp) if ramp else 1)
