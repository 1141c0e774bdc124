"""EfficientTrain (Wang et al., 2023): small low-frequency images first."""

import math
from collections.abc import Hashable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cbmlib.kit.regimes.base import Batch, Context, Regime
from cbmlib.kit.support.settings import Settings

REFERENCE_SIDE = 224
DETECTOR_STRIDE = 32


def low_pass_matrix(side: int, bandwidth: int) -> Tensor:
    """Return the real and imaginary part, (2, side, bandwidth), of transform, crop and invert."""
    frequencies = torch.arange(bandwidth, dtype=torch.float64) - bandwidth // 2
    source = torch.arange(side, dtype=torch.float64)[:, None, None] / side
    target = torch.arange(bandwidth, dtype=torch.float64)[None, :, None] / bandwidth
    angles = 2 * math.pi * frequencies * (target - source)
    return (torch.stack([angles.cos(), angles.sin()]).sum(-1) / side).float()


def crop_frequencies(images: Tensor, matrices: list[Tensor]) -> Tensor:
    """Apply one `low_pass_matrix` per axis. Real products compile, where a complex FFT does not."""
    real, imaginary = images @ matrices[-1][0], images @ matrices[-1][1]
    real, imaginary = real.movedim(-1, 2), imaginary.movedim(-1, 2)
    for cos, sin in reversed(matrices[:-1]):
        real, imaginary = real @ cos - imaginary @ sin, real @ sin + imaginary @ cos
        real, imaginary = real.movedim(-1, 2), imaginary.movedim(-1, 2)
    return real


class EfficientTrain(Regime):
    name = "efficienttrain"
    label = "EfficientTrain"

    class Options(Settings):
        bandwidths: Annotated[
            tuple[Annotated[int, Field(ge=1, le=REFERENCE_SIDE)], ...], Field(min_length=1)
        ] = (160, 160, 160, 192, 224)
        randaugment: bool = False

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if options.randaugment and (context.detection or len(context.shape) == 3):
            raise ValueError("efficienttrain.randaugment is for 2-D classification; set it to false")
        self.shape = context.shape
        self.matrices: list[Tensor] = []
        self.magnitude = 0
        # Kept for the whole run, because a captured CUDA graph holds their addresses.
        self._matrices_by_shape: dict[tuple[int, ...], list[Tensor]] = {context.shape: []}

    def idle_reason(self) -> str | None:
        shapes = {self._shape_at(self._stage(epoch)) for epoch in range(self.context.recipe.epochs)}
        if self.options.randaugment or shapes != {self.context.shape}:
            return None
        return "every epoch trains at full size"

    def set_epoch(self, epoch: int) -> None:
        stages = len(self.options.bandwidths)
        stage = self._stage(epoch)
        self.shape = self._shape_at(stage)
        if self.shape not in self._matrices_by_shape:
            self._matrices_by_shape[self.shape] = [
                low_pass_matrix(side, band).to(self.context.device)
                for side, band in zip(self.context.shape, self.shape, strict=True)
            ]
        self.matrices = self._matrices_by_shape[self.shape]
        self.magnitude = round(1 + 8 * stage / max(stages - 1, 1)) if self.options.randaugment else 0

    def phase(self) -> Hashable:
        return self.shape

    def transform_pixels(self, pixels: Tensor) -> Tensor:
        if not self.options.randaugment:
            return pixels
        from torchvision.transforms.v2 import RandAugment

        augment = RandAugment(magnitude=self.magnitude, num_magnitude_bins=11)
        return torch.stack([augment(image) for image in pixels])

    def transform_batch(self, batch: Batch, noise: Tensor) -> Batch:
        if not self.matrices:
            return batch
        return batch._replace(images=crop_frequencies(batch.images, self.matrices))

    def applied(self) -> dict[str, float]:
        return {"side": self.shape[-1], "randaugment_magnitude": self.magnitude}

    def _stage(self, epoch: int) -> int:
        stages, epochs = len(self.options.bandwidths), self.context.recipe.epochs
        # Counted from the end, so that even a run shorter than the stages ends at full size.
        return stages - 1 - (epochs - 1 - epoch) * stages // epochs

    def _shape_at(self, stage: int) -> tuple[int, ...]:
        share = self.options.bandwidths[stage] / REFERENCE_SIDE
        if share == 1:
            return self.context.shape
        unit = DETECTOR_STRIDE if self.context.detection else 2
        return tuple(min(side, max(1, round(side * share / unit)) * unit) for side in self.context.shape)
