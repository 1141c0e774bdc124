"""The normalisation that pretrained weights expect, as a model's first layer."""

import torch
from torch import Tensor, nn

Channels = tuple[float, ...]
HALF: tuple[Channels, Channels] = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
IMAGENET: tuple[Channels, Channels] = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Renormalise(nn.Module):
    """From our mean and deviation of 0.5 to those that the weights were trained with."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Channels, deviation: Channels) -> None:
        super().__init__()
        self.mean = mean
        self.deviation = deviation
        means = torch.tensor(mean)[:, None, None]
        deviations = torch.tensor(deviation)[:, None, None]
        self.register_buffer("scale", 0.5 / deviations)
        self.register_buffer("shift", (0.5 - means) / deviations)

    def forward(self, images: Tensor) -> Tensor:
        return images * self.scale + self.shift
