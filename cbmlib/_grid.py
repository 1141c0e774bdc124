"""Where the patches of a grid lie: from pixels to patches, and back.

`counts` is the number of patches along each axis. Patch i starts at pixel floor(i * side / count),
so every pixel is in exactly one patch.
"""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

Grid = int | Sequence[int]
# How far each image's grid is shifted, in pixels: one (B, 1) tensor for each axis. Empty for a fixed grid.
Offsets = Sequence[Tensor]
ALL_BITS = -1  # An integer with every bit set.
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def per_axis(grid: Grid, axes: int) -> tuple[int, ...]:
    return tuple(grid) if isinstance(grid, (tuple, list)) else (cast(int, grid),) * axes


def fitted_grid(grid: Grid, sides: Sequence[int]) -> tuple[int, ...]:
    """Return the counts of `grid`, lowered where an axis has fewer pixels than patches."""
    wanted = per_axis(grid, len(sides))
    if len(wanted) != len(sides):
        raise ValueError(f"grid must be one integer or {len(sides)} of them, got {grid!r}")
    counts = [min(count, side) for count, side in zip(wanted, sides, strict=True)]
    if len(sides) == 3 and sides[0] < wanted[0]:
        counts[0] = 1  # So few slices may be the colours of a clip, which must be hidden together.
    return tuple(counts)


def patch_means(values: Tensor, counts: tuple[int, ...], offsets: Offsets) -> Tensor:
    """Average `values`, (B, *sides), over each patch. Return (B, patches), in row-major order."""
    if len(counts) == 2 and not offsets and values.numel():
        height, width = values.shape[1:]
        if height % counts[0] == 0 and width % counts[1] == 0:  # The usual case takes one fast call.
            return F.avg_pool2d(values, (height // counts[0], width // counts[1])).flatten(1)
    for axis, count in enumerate(counts, start=1):
        if offsets:
            side = values.shape[axis]
            pixels = torch.arange(side, device=values.device)
            values = _take(values, axis, (pixels + offsets[axis - 1]) % side)
        values = _means_along(values, axis, count)
    return values.flatten(1)


def keep_patches(images: Tensor, kept: Tensor, counts: tuple[int, ...], offsets: Offsets) -> Tensor:
    """Return `keep` for a `kept` of shape (B, patches)."""
    kept = kept.view(-1, *counts)
    # Spread it over the pixels. The last axis is the slowest, so it goes while `kept` is small.
    for axis in range(len(counts), 0, -1):
        side, count = images.shape[axis + 1], counts[axis - 1]
        if offsets:
            kept = _take(kept, axis, _patches(side, count, kept.device, offsets[axis - 1]))
        elif side % count == 0:
            kept = kept.repeat_interleave(side // count, axis)
        else:
            kept = kept.index_select(axis, _patches(side, count, kept.device))
    return keep(images, kept)


def keep(images: Tensor, kept: Tensor) -> Tensor:
    """Return a copy of `images` that is 0 where `kept`, (B, *sides), is 0 and not `ALL_BITS`."""
    integer = _INTEGER_OF_SIZE.get(images.element_size())
    if integer is None or images.requires_grad or not images.is_cpu or torch.compiler.is_compiling():
        return torch.where(kept[:, None] == 0, images.new_zeros(()), images)
    # On a CPU, clearing the bits is many times quicker than `where`. Multiplying would leave NaN.
    return (images.view(integer) & kept.to(integer).unsqueeze(1)).view(images.dtype)


def _patches(side: int, count: int, device: torch.device, offset: Tensor | None = None) -> Tensor:
    """Return the patch of each pixel along an axis, which is ((pixel + 1) * count - 1) // side."""
    ends = torch.arange(count - 1, side * count, count, device=device)
    return ends.floor_divide_(side) if offset is None else ends.sub(offset, alpha=count) // side % count


def _means_along(values: Tensor, axis: int, count: int) -> Tensor:
    side = values.shape[axis]
    if side % count == 0:
        return torch.unflatten(values, axis, (count, side // count)).mean(axis + 1)
    patches = _patches(side, count, values.device)
    sums = torch.zeros_like(values.narrow(axis, 0, count)).index_add_(axis, patches, values)
    borders = torch.arange(count + 1, device=values.device) * side // count
    shape = [1] * values.ndim
    shape[axis] = count
    return sums / borders.diff().view(shape)


def _take(values: Tensor, axis: int, index: Tensor) -> Tensor:
    """Select along `axis`, with a row of `index`, (B, length), for each image."""
    if axis == values.ndim - 1:
        index = index.view(len(index), *[1] * (axis - 1), index.shape[1])
        return values.gather(axis, index.expand(*values.shape[:-1], -1))
    images = torch.arange(len(values), device=values.device)[:, None]  # Whole rows are copied at once.
    rows = (
        values.movedim(axis, 1).flatten(0, 1).index_select(0, (index + images * values.shape[axis]).flatten())
    )
    return torch.unflatten(rows, 0, index.shape).movedim(1, axis).contiguous()
