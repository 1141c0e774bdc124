"""Curriculum by Smoothing (Sinha, Garg and Larochelle, 2020)."""

import math
from collections.abc import Hashable
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from cbmlib.kit.regimes.base import Context, Regime
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import NonNegative, Settings, Share

_RESOLUTION = 2**-24  # Of float32. Below it the kernel is the identity, and need not be applied.


def _edge_weight(sigma: float) -> float:
    return math.exp(-0.5 / sigma / sigma) if sigma > 0 else 0.0


class Blur:
    """A forward hook that blurs each channel with a normalised 3x3 (or 3x3x3) Gaussian."""

    def __init__(self, axes: int, device: torch.device, replicate: bool) -> None:
        self.kernel = torch.zeros([1, 1] + [3] * axes, device=device)
        self.replicate = replicate
        self.active = False

    def set_sigma(self, sigma: float) -> None:
        edge = _edge_weight(sigma)
        self.active = edge > _RESOLUTION
        taps = torch.tensor([edge, 1.0, edge]) / (1 + 2 * edge)
        kernel = torch.outer(taps, taps)
        self.kernel.copy_(kernel if self.kernel.ndim == 4 else kernel[..., None] * taps)

    def __call__(self, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        if not self.active:
            return output
        channels, axes = output.shape[1], output.ndim - 2
        kernel = self.kernel.to(output).repeat(channels, *[1] * (axes + 1))
        convolve = F.conv2d if axes == 2 else F.conv3d
        if self.replicate:
            return convolve(F.pad(output, [1, 1] * axes, mode="replicate"), kernel, groups=channels)
        return convolve(output, kernel, padding=1, groups=channels)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Blur":
        # Copies of the model (a teacher, a moving average) must follow the same curriculum.
        return self


class CBS(Regime):
    name = "cbs"
    label = "CBS"

    class Options(Settings):
        sigma: NonNegative = 1.0
        decay: Share = 0.9
        every: PositiveInt = 5

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        # Detectors fold batch norm into the convolution, which a zero-padded blur does not survive.
        self.blur = Blur(len(context.shape), context.device, replicate=context.detection)
        self.sigma = options.sigma

    def idle_reason(self) -> str | None:
        sigma = self.options.sigma
        return None if _edge_weight(sigma) > _RESOLUTION else f"a sigma of {sigma:g} blurs nothing"

    def attach(self, model: nn.Module) -> None:
        convolutions = [
            module
            for module in model.modules()
            if isinstance(module, (nn.Conv2d, nn.Conv3d)) and max(module.kernel_size) > 1
        ]
        if not convolutions:
            raise UserError("regime 'cbs' needs a model with spatial convolutions; choose another")
        for convolution in convolutions:
            convolution.register_forward_hook(self.blur)

    def set_epoch(self, epoch: int) -> None:
        decays = round(epoch * self.context.recipe.pace) // self.options.every
        self.sigma = self.options.sigma * self.options.decay**decays
        self.blur.set_sigma(self.sigma)

    def phase(self) -> Hashable:
        return self.blur.active

    def illustrate(self, images: Tensor) -> Tensor:
        return self.blur(nn.Identity(), (), images)

    def applied(self) -> dict[str, float]:
        centre = float(self.blur.kernel.max()) if self.blur.active else 1.0
        return {"sigma": self.sigma, "centre_weight": centre}
