"""Random Erasing (Zhong, Zheng, Kang, Li and Yang, 2020): hides one box in half the images."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cbmlib.kit.regimes.base import Context
from cbmlib.kit.regimes.occlusion import Occlusion, positions, zero_where_all
from cbmlib.kit.support.settings import Settings, Share

TRIES = 100


class RandomErasing(Occlusion):
    name = "random_erasing"
    label = "Random Erasing"
    supports_volumes = False

    class Options(Settings):
        probability: Share = 0.5
        min_area: Annotated[float, Field(ge=0, lt=1)] = 0.02
        max_area: Share = 0.4
        min_aspect: Annotated[float, Field(gt=0, le=1)] = 0.3

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if options.min_area > options.max_area:
            raise ValueError("random_erasing.min_area is above random_erasing.max_area; lower it")

    def idle_reason(self) -> str | None:
        if self.options.probability == 0:
            return "a probability of 0 erases nothing"
        height, width = self.context.shape
        # A side of half a pixel or less rounds to none.
        if self.options.max_area * height * width <= 0.25:
            return f"an area of at most {self.options.max_area:g} is less than a pixel"
        return None

    def random_numbers(self) -> int:
        """Whether to erase, where on each axis, and an area and an aspect for each try."""
        return 3 + 2 * TRIES

    def hide(self, images: Tensor, noise: Tensor) -> Tensor:
        options = self.options
        height, width = images.shape[2:]
        areas, aspects = noise[:, 3:].chunk(2, 1)
        areas = (options.min_area + areas * (options.max_area - options.min_area)) * (height * width)
        aspects = options.min_aspect + aspects * (1 / options.min_aspect - options.min_aspect)
        heights, widths = (areas * aspects).sqrt().round(), (areas / aspects).sqrt().round()
        fits = (heights < height) & (widths < width)
        first = torch.where(fits, torch.arange(TRIES, device=noise.device), TRIES - 1).amin(1, keepdim=True)
        erased = fits.gather(1, first) & (noise[:, :1] < options.probability)
        bands = []
        for axis, (pixels, lengths) in enumerate(zip(positions(images), (heights, widths), strict=True)):
            length = lengths.gather(1, first)
            offset = pixels - (noise[:, 1 + axis, None] * (len(pixels) - length + 1)).floor()
            bands.append(erased & (offset >= 0) & (offset < length))
        return zero_where_all(images, bands)

    def applied(self) -> dict[str, float]:
        return {"probability": self.options.probability} | super().applied()
