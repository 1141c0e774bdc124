"""Where the patches of a grid lie: from pixels to patches, and back.

`counts` is the number of patches along each axis. Patch i starts at pixel floor(i * side / count),
so every pixel is in exactly one patch.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Grid = int | Sequence[int]
# How far each image's grid is shifted, in pixels: one (B, 1) tensor for each axis. Empty for a fixed grid.
Offsets = Sequence[Tensor]


def fitted_grid(grid: Grid, sides: Sequence[int]) -> tuple[int, ...]:
    """Return the counts of `grid`, lowered where an axis has fewer pixels than patches."""
    wanted = [grid] * len(sides) if isinstance(grid, int) else grid
    if len(wanted) != len(sides):
        raise ValueError(f"grid must be one integer or {len(sides)} of them, got {grid!r}")
    counts = [min(count, side) for count, side in zip(wanted, sides, strict=True)]
    if len(sides) == 3 and sides[0] < wanted[0]:
        counts[0] = 1  # So few slices may be the colours of a clip, which must be hidden together.
    return tuple(counts)


def patch_means(values: Tensor, counts: tuple[int, ...], offsets: Offsets) -> Tensor:
    """Average `values`, (B, *sides), over each patch. Return (B, patches), in row-major order."""
    if len(counts) == 2 and not offsets:
        height, width = values.shape[1:]
        if height % counts[0] == 0 and width % counts[1] == 0:  # The usual case takes one fast call.
            return F.avg_pool2d(values[:, None], (height // counts[0], width // counts[1])).flatten(1)
    for axis, count in enumerate(counts, start=1):
        if offsets:
            side = values.shape[axis]
            pixels = torch.arange(side, device=values.device)
            values = _take(values, axis, (pixels + offsets[axis - 1]) % side)
        values = _means_along(values, axis, count)
    return values.flatten(1)


def spread_over_pixels(
    values: Tensor, counts: tuple[int, ...], sides: Sequence[int], offsets: Offsets
) -> Tensor:
    """Give each pixel its patch's entry of `values`, (B, patches). Return (B, *sides)."""
    values = values.reshape(len(values), *counts)
    # The last axis is the slowest, so it goes while `values` is small.
    for axis in range(len(counts), 0, -1):
        side = sides[axis - 1]
        pixels = torch.arange(side, device=values.device).expand(len(values), side)
        if offsets:
            pixels = (pixels - offsets[axis - 1]) % side
        values = _take(values, axis, _patch_of(pixels, side, counts[axis - 1]))
    return values


def _patch_of(pixels: Tensor, side: int, count: int) -> Tensor:
    return ((pixels + 1) * count - 1) // side


def _means_along(values: Tensor, axis: int, count: int) -> Tensor:
    side = values.shape[axis]
    if side % count == 0:
        return torch.unflatten(values, axis, (count, side // count)).mean(axis + 1)
    patches = _patch_of(torch.arange(side, device=values.device), side, count)
    sums = torch.zeros_like(values.narrow(axis, 0, count)).index_add_(axis, patches, values)
    borders = torch.arange(count + 1, device=values.device) * side // count
    shape = [1] * values.ndim
    shape[axis] = count
    return sums / borders.diff().view(shape)


def _take(values: Tensor, axis: int, index: Tensor) -> Tensor:
    """Select along `axis`, with a row of `index`, (B, length), for each image."""
    moved = values.movedim(axis, 1)
    images = torch.arange(len(values), device=values.device)[:, None]
    return moved[images, index].movedim(1, axis).contiguous()
