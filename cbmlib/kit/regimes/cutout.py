"""Cutout (DeVries and Taylor, 2017): hides one square of each image."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from cbmlib.cutout import cut_holes, reach
from cbmlib.kit.regimes.occlusion import REFERENCE_SIDE, Occlusion
from cbmlib.kit.support.settings import Settings


class Cutout(Occlusion):
    name = "cutout"
    label = "Cutout"

    class Options(Settings):
        size: Annotated[int, Field(ge=0, le=2 * REFERENCE_SIDE)] = 16

    options: Options

    def idle_reason(self) -> str | None:
        if all(map(self._reach, self.context.shape)):
            return None
        return f"a size of {self.options.size} in {REFERENCE_SIDE} leaves no hole"

    def random_numbers(self) -> int:
        return len(self.context.shape)

    def hide(self, images: Tensor, noise: Tensor) -> Tensor:
        return cut_holes(images, noise, self.options.size / REFERENCE_SIDE)

    def applied(self) -> dict[str, float]:
        return {"side": 2 * self._reach(self.context.shape[-1])} | super().applied()

    def _reach(self, side: int) -> int:
        return reach(self.options.size / REFERENCE_SIDE, side)
