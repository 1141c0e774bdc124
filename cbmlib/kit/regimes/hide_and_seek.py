"""Hide-and-Seek (Singh and Lee, 2017): hides each tile by chance."""

import math

import torch
from torch import Tensor

from cbmlib.kit.regimes.base import Context
from cbmlib.kit.regimes.occlusion import Length, Occlusion, positions, scaled
from cbmlib.kit.support.settings import Settings, Share


class HideAndSeek(Occlusion):
    name = "hide_and_seek"
    label = "Hide-and-Seek"

    class Options(Settings):
        probability: Share = 0.5
        size: Length = 8

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.tile = [scaled(options.size, side) for side in context.shape]
        self.tiles = [math.ceil(side / tile) for side, tile in zip(context.shape, self.tile, strict=True)]

    def idle_reason(self) -> str | None:
        return None if self.options.probability else "a probability of 0 hides nothing"

    def random_numbers(self) -> int:
        return math.prod(self.tiles)

    def hide(self, images: Tensor, noise: Tensor) -> Tensor:
        hidden = (noise < self.options.probability).view(len(images), 1, *self.tiles)
        for axis, pixels in reversed(list(enumerate(positions(images)))):
            # An earlier regime may have shrunk the image.
            full_size = pixels * self.context.shape[axis] // len(pixels)
            hidden = hidden.index_select(2 + axis, full_size // self.tile[axis])
        return torch.where(hidden, 0, images)

    def applied(self) -> dict[str, float]:
        return {"probability": self.options.probability} | super().applied()
