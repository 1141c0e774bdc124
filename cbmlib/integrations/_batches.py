"""Finding the images in a trainer's batch, whatever else it holds, and telling whether they are sparse."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from cbmlib._checks import check_channels_first
from cbmlib._samples import change_images, is_image_list, is_torchvision, like, parts_of, plain, with_parts

_REMEDY = "tell CBMCallback where the images are, by key="
# By `is_sparse`'s measure, scans of vessels are over 90% background, and photographs about 30%.
_SPARSE_BACKGROUND = 0.85


def change_batch(batch: Any, key: str | int | None, change: Callable[[Tensor], Tensor]) -> Any:
    """Return a copy of `batch` in which `change` has replaced the images. `key` names their part."""

    def change_each(images: Any) -> Any:
        if is_image_list(images):
            return type(images)(change(part) for part in images)
        if not isinstance(images, Tensor) or images.ndim not in (4, 5):
            found = tuple(images.shape) if isinstance(images, Tensor) else type(images).__name__
            raise ValueError(f"CBM masks (B, C, H, W) or (B, C, D, H, W), and found {found}: {_REMEDY}")
        return change(images)

    if key is None:
        return change_images(batch, change_each, dimensions=(4, 5), remedy=_REMEDY)
    if isinstance(key, int) and hasattr(batch, "_fields") and key < len(batch):  # A named tuple.
        key = batch._fields[key]
    parts = parts_of(batch)
    if key not in parts and (isinstance(batch, Mapping) or not hasattr(batch, str(key))):
        raise ValueError(f"a batch has no part key={key!r}; its parts are {list(parts)}")
    part = parts[key] if key in parts else getattr(batch, str(key))
    changed = change_each(part) if is_image_list(part) else change_batch(part, None, change)
    return with_parts(batch, {key: changed})


def mask_images(masker: Any, spare_sparse: bool, images: Tensor) -> Tensor:
    """Mask a batch, or one (C, H, W) image of a list."""
    pixels = plain(images) if images.ndim > 3 else plain(images)[None]
    check_channels_first(pixels.shape[1:])
    is_video = is_torchvision(images, "Video")
    # (B, T, C, H, W). To read a thin volume so does no harm.
    if pixels.ndim == 5 and (is_video or pixels.shape[2] in (1, 3)):
        grid = getattr(masker, "grid", 1)
        if isinstance(grid, int) or len(grid) == 2:
            pixels = pixels.flatten(1, 2)  # Frames and colours as channels: all lose the same pixels.
        elif is_video or pixels.shape[1] > 4:
            raise ValueError(
                f"{tuple(images.shape)} is video with its frames before its channels, and a grid of three "
                "numbers would cut the colours apart: give one or two"
            )
    if spare_sparse and is_sparse(pixels):
        return images
    return like(images, masker(pixels).reshape(images.shape))


def is_sparse(images: Tensor) -> bool:
    """Whether nearly every pixel is near its image's median, by a tenth of the widest range. Warn if so."""
    values = images.detach().flatten(2)
    some = values[..., :: values.shape[2] // 512 | 1].float()  # An odd step meets every column.
    distances = (some - some.median(2, keepdim=True).values).abs().amax(1)
    background = distances < (values.amax(2).float() - values.amin(2)).max() / 10
    sparse = bool(background.float().mean() >= _SPARSE_BACKGROUND)
    if sparse:
        warnings.warn(
            "CBM leaves batches that are nearly all background unmasked, since masking harmed such sparse "
            "scans; as_published=False masks them too",
            stacklevel=1,
        )
    return sparse
