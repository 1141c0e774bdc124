"""Cutout (DeVries and Taylor, 2017): one hole in each image or volume."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cbmlib._checks import check_channels_first, check_number
from cbmlib._grid import keep
from cbmlib._samples import change_sample
from cbmlib._workers import Drawing

_CPU = torch.device("cpu")


def cut_holes(images: Tensor, noise: Tensor, share: float) -> Tensor:
    """Set one box of each image to 0. `noise`, (B, axes) and uniform in [0, 1), places its centre."""
    bands = []
    for axis, side in enumerate(images.shape[2:]):
        centre = (noise[:, axis, None] * side).long()
        offset = torch.arange(side, device=images.device) - centre
        bands.append((offset >= -reach(share, side)) & (offset < reach(share, side)))
    return zero_where_all(images, bands)


def reach(share: float, side: int) -> int:
    """Return how many pixels the hole reaches to either side of its centre."""
    return round(share * side) // 2


def zero_where_all(images: Tensor, bands: Sequence[Tensor]) -> Tensor:
    """Zero the pixels that lie in a band on every axis. `bands` holds (B, side) truths for each axis."""
    hidden = bands[0]
    for band in bands[1:]:
        hidden = hidden[..., None] & band.view(len(band), *[1] * (hidden.ndim - 1), band.shape[1])
    return keep(images, hidden.int().sub_(1))  # All bits set, or none.


class Cutout(Drawing):
    """Hide one box of an image, of a volume, or of each in a batch. It needs no `set_epoch`.

    The box is `share` of each side long. It is centred on any pixel, so the border may cut it.
    Four axes are a batch of images if the second has at most 4 entries, and else a volume if the first
    has. `volumes` decides instead. The rest of a sample passes through, and eval mode changes nothing.
    """

    _differs_by_rank = True

    def __init__(
        self, share: float = 0.5, *, volumes: bool | None = None, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.share = check_number("share", share, 0, 2)
        self.volumes = volumes
        self.generator = generator

    def forward(self, image: Any, *others: Any) -> Any:
        """Take a tensor alone, or a sample that holds it: several arguments, a tuple or a dict."""
        sample = (image, *others) if others else image
        return change_sample(sample, self._cut, dimensions=(3, 4, 5)) if self.training else sample

    def _cut(self, pixels: Tensor) -> Tensor:
        shape = tuple(pixels.shape)
        axes = self._axes(shape)
        check_channels_first(shape[-1 - axes :])
        if len(shape) == axes + 2:
            return cut_holes(pixels, self._noise((shape[0], axes), pixels.device), self.share)
        # For one image, a slice makes the same hole in a quarter of the time.
        box = [slice(None)]
        for side, number in zip(shape[1:], self._noise((axes,), _CPU).tolist(), strict=True):
            centre, half = int(number * side), reach(self.share, side)
            box.append(slice(max(centre - half, 0), centre + half))
        cut = pixels.clone()
        cut[tuple(box)].zero_()
        return cut

    def _axes(self, shape: tuple[int, ...]) -> int:
        """Return 2 for images, and 3 for volumes."""
        if len(shape) not in (3, 4, 5):
            raise ValueError(f"Cutout takes (C, H, W), (C, D, H, W) or a batch of them, got {shape}")
        if len(shape) != 4:
            return 2 if len(shape) == 3 else 3
        if self.volumes is not None:
            return 3 if self.volumes else 2
        if min(shape[:2]) > 4:
            check_channels_first(shape[1:])
            raise ValueError(f"{shape} may be a batch or a volume: give Cutout volumes=False or volumes=True")
        return 2 if shape[1] <= 4 else 3

    def extra_repr(self) -> str:
        return f"share={self.share:g}"
