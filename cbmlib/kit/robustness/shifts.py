"""What `make robustness` does to the test images. Each function takes and returns uint8 (B, 3, H, W)."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cbmlib import mask_patches, patch_saliency

OCCLUDED, CORRUPTED = "occluded", "corrupted"
_SHARES = (0.25, 0.5, 0.75)
_ORDERS = ("random", "salient", "least salient")
_MID_GREY = 128  # A pixel's nearest value to the 0 that maskers write after normalising.
_REFERENCE_SIDE = 32


@dataclass(frozen=True)
class Shift:
    group: str  # OCCLUDED or CORRUPTED
    curve: str
    unit: str  # of the strength
    strength: float
    disturb: Callable[[Tensor], Tensor]

    @property
    def name(self) -> str:
        """Scores are stored under this name, so a shift that changes needs a new one."""
        return f"{self.curve}, {self.unit} {self.strength:g}"


def hidden_pixels(pixels: Tensor, order: str, share: float, grid: int) -> Tensor:
    """Return (B, 1, H, W) truths, for the first `share` of each image's patches in `order`."""
    saliency = patch_saliency(pixels, grid)
    priority = {"random": torch.rand_like(saliency), "salient": saliency, "least salient": -saliency}[order]
    chosen = priority.topk(math.floor(share * grid**2)).indices
    weights = torch.zeros_like(saliency).scatter_(1, chosen, 1)
    return mask_patches(torch.ones_like(pixels[:, :1]), share, grid, weights) == 0


def grey_patches(pixels: Tensor, share: float, order: str) -> Tensor:
    """Hide patches as the maskers do in training, which favours the arms that use one."""
    return pixels.masked_fill(hidden_pixels(pixels, order, share, grid=4), _MID_GREY)


def foreign_patches(pixels: Tensor, share: float, order: str) -> Tensor:
    """Hide patches as no arm does in training: on another grid, under pieces of the next image."""
    return torch.where(hidden_pixels(pixels, order, share, grid=7), pixels.roll(-1, 0), pixels)


def corrupt(pixels: Tensor, strength: float, kind: str) -> Tensor:
    from torchvision.transforms.v2 import functional  # Slow to import, and the report needs only the names.

    if kind == "noise":
        noisy = functional.gaussian_noise(pixels / 255, sigma=strength)
        return torch.round(noisy * 255).to(torch.uint8)
    if kind == "blur":
        sigma = strength * pixels.shape[-1] / _REFERENCE_SIDE
        width = 2 * math.ceil(3 * sigma) + 1
        corrupted: Tensor = functional.gaussian_blur(pixels, [width, width], [sigma, sigma])
    elif kind == "JPEG":
        corrupted = torch.stack([_through_jpeg(image, int(strength)) for image in pixels])
    elif kind == "contrast":
        corrupted = functional.adjust_contrast(pixels, strength)
    else:
        corrupted = functional.adjust_brightness(pixels, strength)
    return corrupted


def _through_jpeg(image: Tensor, quality: int) -> Tensor:
    """Pillow does this, since torchvision has deprecated its own codecs."""
    file = io.BytesIO()
    Image.fromarray(image.movedim(0, -1).numpy()).save(file, "jpeg", quality=quality)
    return torch.tensor(np.asarray(Image.open(file))).movedim(-1, 0)


def _all_shifts() -> list[Shift]:
    shifts = []
    for fill, hide in (("grey 4x4", grey_patches), ("foreign 7x7", foreign_patches)):
        for order in _ORDERS:
            for share in _SHARES:
                disturb = partial(hide, share=share, order=order)
                shifts.append(Shift(OCCLUDED, f"{order} {fill} patches", "share", share, disturb))
    corruptions = [
        ("noise", "sigma", (0.04, 0.08, 0.16)),
        ("blur", "sigma", (0.5, 1, 1.5)),
        ("JPEG", "quality", (50, 25, 10)),
        ("contrast", "factor", (0.6, 0.4, 0.2)),
        ("brightness", "factor", (1.3, 1.6, 2)),
    ]
    for kind, unit, strengths in corruptions:
        for strength in strengths:
            shifts.append(
                Shift(CORRUPTED, kind, unit, strength, partial(corrupt, strength=strength, kind=kind))
            )
    return shifts


SHIFTS = _all_shifts()
