"""How salient each pixel and each patch is (Eq. 1-4), for batches of images or volumes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cbmlib._checks import check_choice, check_grid, check_images
from cbmlib._grid import Grid, Offsets, patch_means


def gradient_magnitude(images: Tensor, *, mode: str = "grey") -> Tensor:
    """Return the Sobel magnitude of each pixel, (B, H, W) or (B, D, H, W), in float32.

    "grey" converts to grey first, as the paper says. "channels" averages the channels'
    magnitudes, as the authors' code does.
    """
    check_images(images)
    check_choice("mode", mode, ("grey", "channels"))
    planes = images.detach().float()
    if mode == "grey":
        return _sobel_magnitude(_grey(planes))
    return _sobel_magnitude(planes.flatten(0, 1)).view(planes.shape).mean(1)


def patch_saliency(images: Tensor, grid: Grid = 4, *, mode: str = "grey") -> Tensor:
    """Return each patch's masking probability, (B, patches), in row-major order.

    Rows sum to 1, and an image that is flat, or holds NaN, gets uniform probabilities.
    """
    return shifted_saliency(images, check_grid(grid, images), offsets=(), mode=mode)


def shifted_saliency(images: Tensor, counts: tuple[int, ...], offsets: Offsets, mode: str = "grey") -> Tensor:
    """Return `patch_saliency` on a grid that is shifted by `offsets`."""
    means = patch_means(gradient_magnitude(images, mode=mode), counts, offsets)
    total = means.sum(1, keepdim=True)
    return torch.where(total > 0, means / total, 1 / means.shape[1])


def _grey(planes: Tensor) -> Tensor:
    if planes.shape[1] != 3:
        return planes.mean(1)
    red, green, blue = planes.unbind(1)
    return (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _sobel_magnitude(planes: Tensor) -> Tensor:
    """Take (N, *sides), and return the same shape."""
    sides = planes.shape[1:]
    if 1 in sides:  # One pixel has nothing to mirror; repeated, it has no gradient either.
        doubled = planes.expand(-1, *[max(side, 2) for side in sides])
        return _sobel_magnitude(doubled)[tuple(slice(size) for size in planes.shape)]
    if not planes.numel():
        return planes
    padded = F.pad(planes.contiguous(), [1, 1] * len(sides), mode="reflect")
    squares = _sobel(padded, 1).square_()
    for axis in range(2, planes.ndim):
        gradient = _sobel(padded, axis)
        squares.addcmul_(gradient, gradient)
    return squares.sqrt_()


def _sobel(padded: Tensor, axis: int) -> Tensor:
    """Filter by (-1, 0, 1) along `axis`, and by (1, 2, 1) along the other axes of the image."""
    # Differences, not a convolution: flat regions come out as exactly 0.
    before, _, after = _neighbours(padded, axis)
    gradient = after - before
    for other in range(1, padded.ndim):
        if other != axis:
            before, middle, after = _neighbours(gradient, other)
            gradient = (before + after).add_(middle, alpha=2)
    return gradient


def _neighbours(padded: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Return three views: each pixel's neighbour before it on `axis`, the pixel, and the one after it."""
    return padded.unfold(axis, 3, 1).unbind(-1)
