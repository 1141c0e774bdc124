"""Random resized crops and flips, by batch. The random numbers are drawn by the caller."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_AREA, WIDEST, ATTEMPTS = 0.2, 4 / 3, 10
RANDOM_NUMBERS = 2 * ATTEMPTS + 3


def crop_sizes(noise: Tensor) -> Tensor:
    """Return width and height as shares of the side: of the first attempt that fits, or the whole."""
    areas = LEAST_AREA + (1 - LEAST_AREA) * noise[:, :ATTEMPTS]
    aspects = torch.exp(math.log(WIDEST) * (2 * noise[:, ATTEMPTS : 2 * ATTEMPTS] - 1))
    sizes = F.pad(torch.stack([areas * aspects, areas / aspects], -1).sqrt(), (0, 0, 0, 1), value=1.0)
    first = (sizes <= 1).all(-1).int().argmax(1)
    return sizes[torch.arange(len(noise), device=noise.device), first]


def resized_crop(images: Tensor, side: int, noise: Tensor) -> Tensor:
    """Cut a box of 20% to 100% of each image, resample it to `side` (bicubic), and mirror half."""
    sizes = crop_sizes(noise)
    centres = (1 - sizes) * (2 * noise[:, -3:-1] - 1)
    sizes[:, 0] *= torch.where(noise[:, -1] < 0.5, -1, 1)
    boxes = torch.cat([sizes.diag_embed(), centres[..., None]], -1)
    grid = F.affine_grid(boxes, [len(images), 3, side, side], align_corners=False)
    return F.grid_sample(images, grid, "bicubic", "border", align_corners=False).clamp(-1, 1)
