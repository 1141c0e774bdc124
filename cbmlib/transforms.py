"""Masking one sample at a time, for a Dataset or torchvision's `Compose`."""

import itertools
import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from cbmlib._checks import check_channels_first
from cbmlib._grid import patch_means
from cbmlib._samples import change_sample
from cbmlib.masking import LEAST_WEIGHT, SaliencyMasker, hidden_count
from cbmlib.saliency import gradient_magnitude

Sizes = tuple[int, ...]  # One number for each axis.


class MaskTransform(SaliencyMasker):
    """Mask a (C, H, W) image or a (C, D, H, W) volume, and pass the rest of its sample through.

    Call `set_epoch` before each pass over the loader; it reaches the workers. Workers, ranks and
    epochs draw different masks, and `torch.manual_seed` repeats them.
    """

    _differs_by_rank = True

    def forward(self, image: Any, *others: Any) -> Any:
        """Take an image alone, or a sample that holds it: several arguments, a tuple or a dict."""
        sample = (image, *others) if others else image
        return change_sample(sample, self._mask, dimensions=(3, 4)) if self.training else sample

    def _mask(self, image: Tensor) -> Tensor:
        self._check_layout(tuple(image.shape))
        batch = image[None]
        if self.replacement or not image.is_cpu or torch.compiler.is_compiling():
            return super().forward(batch)[0]

        # The steps of `hide_patches`, on Python's numbers. For one image, tensors take twice as long.
        grid, sides = self._grid_for(batch), image.shape[1:]
        patches = math.prod(grid)
        noise = self._noise((self._noise_width(grid),), image.device, self.epoch).tolist()
        offsets = (0,) * len(grid)
        if self.shift:
            offsets = tuple(int(noise[patches + axis] * side / grid[axis]) for axis, side in enumerate(sides))
        count = hidden_count(patches, self.ratio)
        if self.random_count:
            count = int(noise[-1] * (count + 1))

        weights = edges = [1 / patches] * patches
        if count and self.saliency != "uniform":
            weights = edges = _edge_shares(batch, grid, offsets, self.saliency)
        elif count and self.saliency_cap < 1:
            edges = _edge_shares(batch, grid, offsets, "grey")
        ranks = [-math.log(noise[p] or LEAST_WEIGHT) / (weights[p] or LEAST_WEIGHT) for p in range(patches)]

        masked, hidden_edges = image.clone(), 0.0
        for patch in sorted(range(patches), key=ranks.__getitem__)[:count]:
            hidden_edges += edges[patch]
            if self.saliency_cap < min(hidden_edges, 1):
                break
            for box in _boxes(patch, grid, sides, offsets):
                masked[box].zero_()
        return masked

    def _check_layout(self, shape: tuple[int, ...]) -> None:
        if len(shape) not in (3, 4):
            raise ValueError(f"image must be (C, H, W) or (C, D, H, W), got {shape}")
        check_channels_first(shape)
        may_have_colours_second = len(shape) == 4 and shape[1] in (1, 3)
        is_thin_volume = self.fit_grid and shape[0] <= 4  # A fitted grid does not cut it in depth.
        if may_have_colours_second and isinstance(self.grid, int) and not is_thin_volume:
            raise ValueError(
                f"image must be (C, H, W) or (C, D, H, W), got {shape}. Use SaliencyMasker for a batch, or "
                "recommended(epochs, batches=True). Wrap the frames of a clip in torchvision's "
                "tv_tensors.Video. Give a thin volume a grid of three numbers"
            )


@torch.inference_mode()  # It makes each small step quicker.
def _edge_shares(batch: Tensor, grid: Sizes, offsets: Sizes, mode: str) -> list[float]:
    magnitude = gradient_magnitude(batch, mode=mode)
    for axis, offset in enumerate(offsets, start=1):
        if offset:
            magnitude = magnitude.roll(-offset, axis)
    (means,) = patch_means(magnitude, grid, ()).tolist()
    total = sum(means)
    return [mean / total if total > 0 else 1 / len(means) for mean in means]


@lru_cache(maxsize=4096)
def _boxes(patch: int, grid: Sizes, sides: Sizes, offsets: Sizes) -> list[tuple[slice, ...]]:
    """Return the slices of a patch. One that is shifted over the far edge goes on at the near one."""
    spans = []
    for count, side, offset in zip(grid[::-1], sides[::-1], offsets[::-1], strict=True):
        patch, place = divmod(patch, count)
        start, end = place * side // count + offset, (place + 1) * side // count + offset
        spans.append([slice(start, end)] if end <= side else [slice(start, side), slice(end - side)])
    return list(itertools.product([slice(None)], *spans[::-1]))
