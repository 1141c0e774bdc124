"""RandAugment (Cubuk et al., 2020) by batch, with torchvision's operations and default strength."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

ROUNDS, MAGNITUDE = 2, 9 / 30
_SHEAR = 0.3 * MAGNITUDE
_SHIFT = 150 / 331 * MAGNITUDE
_ANGLE = math.radians(30 * MAGNITUDE)
_BLEND = 0.9 * MAGNITUDE
_SOLARISED = 255 * (1 - MAGNITUDE)
_POSTER_STEP = 2 ** round(4 * MAGNITUDE)

# Takes images of whole levels from 0 to 255, and a sign for each, (B, 1, 1, 1).
Operation = Callable[[Tensor, Tensor], Tensor]


def _warp(source: Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]) -> Operation:
    """`source` gives the point that a pixel is taken from, counted from the image's centre."""

    def warp(images: Tensor, sign: Tensor) -> Tensor:
        side = images.shape[-1]
        steps = torch.arange(side, device=images.device) - (side - 1) / 2
        points = torch.broadcast_tensors(*source(steps, steps[:, None], sign[:, 0], side))
        return F.grid_sample(images, torch.stack(points, -1) * (2 / side), "nearest", align_corners=False)

    return warp


def _enhance(plain: Callable[[Tensor], Tensor]) -> Operation:
    """Move an image towards, or away from, a `plain` version of itself."""
    return lambda images, sign: (
        images.addcmul(images - plain(images), sign, value=_BLEND).clamp(0, 255).floor()
    )


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    result: Tensor = red.mul(0.2989).add(green, alpha=0.587).add(blue, alpha=0.114).floor()
    return result


def _smoothed(images: Tensor) -> Tensor:
    rows = images[:, :, :-2] + images[:, :, 1:-1] + images[:, :, 2:]
    inner = images[:, :, 1:-1, 1:-1]
    blurred = ((rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * inner) / 13).round()
    return images + F.pad(blurred - inner, [1] * 4)


def _stretch_contrast(images: Tensor, sign: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, ((images - low) * 255 / (high - low)).floor(), images)


def _equalise(images: Tensor, sign: Tensor) -> Tensor:
    levels = images.flatten(2).long()
    counts = levels.new_zeros(*levels.shape[:2], 256).scatter_add(2, levels, torch.ones_like(levels))
    step = (levels.shape[2] - counts.gather(2, levels.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return torch.where(step > 0, table.gather(2, levels), levels).view(images.shape).to(images.dtype)


OPERATIONS: dict[str, Operation] = {
    "Identity": lambda images, sign: images,
    "ShearX": _warp(lambda x, y, sign, side: (x + sign * _SHEAR * (y + side / 2), y)),
    "ShearY": _warp(lambda x, y, sign, side: (x, y + sign * _SHEAR * (x + side / 2))),
    "TranslateX": _warp(lambda x, y, sign, side: (x - sign * int(_SHIFT * side), y)),
    "TranslateY": _warp(lambda x, y, sign, side: (x, y - sign * int(_SHIFT * side))),
    "Rotate": _warp(
        lambda x, y, sign, side: (
            math.cos(_ANGLE) * x - sign * math.sin(_ANGLE) * y,
            math.cos(_ANGLE) * y + sign * math.sin(_ANGLE) * x,
        )
    ),
    "Brightness": _enhance(torch.zeros_like),
    "Color": _enhance(_grey),
    "Contrast": _enhance(lambda images: _grey(images).mean((2, 3), keepdim=True)),
    "Sharpness": _enhance(_smoothed),
    "Posterize": lambda images, sign: (images / _POSTER_STEP).floor() * _POSTER_STEP,
    "Solarize": lambda images, sign: torch.where(images >= _SOLARISED, 255 - images, images),
    "AutoContrast": _stretch_contrast,
    "Equalize": _equalise,
}
RANDOM_NUMBERS = ROUNDS * (1 + len(OPERATIONS))


def randaugment(images: Tensor, noise: Tensor) -> Tensor:
    """Give each square image in [-1, 1] two operations, each drawn uniformly."""
    levels = images.add(1).mul_(127.5).round_().contiguous()
    for numbers in noise.chunk(ROUNDS, 1):
        levels = _one_round(levels, numbers)
    return levels.div_(127.5).sub_(1)


def _one_round(images: Tensor, noise: Tensor) -> Tensor:
    # Each operation has equally many seats, and the images take theirs at random. So shapes are
    # fixed, as a graph needs them, and yet an image passes through one operation only.
    count = len(images)
    each = math.ceil(count / len(OPERATIONS))
    seated = noise[:, 1:].flatten()[: each * len(OPERATIONS)].argsort()
    occupants = seated.clamp(max=count - 1)
    signs = torch.where(noise[:, 0] < 0.5, -1.0, 1.0)[occupants].view(-1, 1, 1, 1)
    groups = images.index_select(0, occupants).split(each)
    changed = [
        operation(group, sign)
        for operation, group, sign in zip(OPERATIONS.values(), groups, signs.split(each), strict=True)
    ]
    return torch.cat(changed).index_select(0, seated.argsort()[:count])
