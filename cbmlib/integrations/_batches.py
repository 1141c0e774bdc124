"""Masking the images in a trainer's batch, whatever else it holds."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from cbmlib._checks import check_channels_first
from cbmlib._samples import change_images, is_image_list, is_torchvision, parts_of, with_parts
from cbmlib.masking import SaliencyMasker

_REMEDY = "tell CBMCallback where the images are, by key="


class BatchMasker(SaliencyMasker):
    """Masks the images in a batch of any usual layout, with other masks on each rank."""

    _always_own_stream = True

    def mask_batch(self, batch: Any, key: str | int | None) -> Any:
        """Return a copy of `batch` with its images masked. `key` names the part that holds them."""
        if key is None:
            return change_images(batch, self._mask_images, dimensions=(4, 5), remedy=_REMEDY)
        if isinstance(key, int) and hasattr(batch, "_fields") and key < len(batch):  # A named tuple.
            key = batch._fields[key]
        parts = parts_of(batch)
        if key in parts:
            part = parts[key]
        elif isinstance(key, str) and not isinstance(batch, Mapping) and hasattr(batch, key):
            part = getattr(batch, key)
        else:
            raise ValueError(f"a batch has no part key={key!r}; its parts are {list(parts)}")
        masked = self._mask_images(part) if is_image_list(part) else self.mask_batch(part, None)
        return with_parts(batch, {key: masked})

    def _mask_images(self, images: Any) -> Any:
        if is_image_list(images):
            if images[0].ndim == 3:
                return type(images)(self._mask_one(image) for image in images)
            return type(images)(self._mask_images(view) for view in images)
        if not isinstance(images, Tensor) or images.ndim not in (4, 5):
            found = tuple(images.shape) if isinstance(images, Tensor) else type(images).__name__
            raise ValueError(f"CBM masks (B, C, H, W) or (B, C, D, H, W), and found {found}: {_REMEDY}")
        pixels = images.as_subclass(Tensor)
        check_channels_first(pixels)
        if self._has_frames_first(images):
            pixels = pixels.flatten(1, 2)  # Frames and colours as channels: all lose the same pixels.
        return self(pixels).reshape(images.shape).as_subclass(type(images))

    def _mask_one(self, image: Tensor) -> Tensor:
        masked: Tensor = self._mask_images(image[None])[0]
        return masked.as_subclass(type(image))

    def _has_frames_first(self, images: Tensor) -> bool:
        """Whether to read a batch as (B, T, C, H, W). For a thin volume that does no harm."""
        is_video = is_torchvision(images, "Video")
        if images.ndim != 5 or not (is_video or images.shape[2] in (1, 3)):
            return False
        if isinstance(self.grid, int) or len(self.grid) == 2:
            return True
        if is_video or images.shape[1] > 4:
            raise ValueError(
                f"{tuple(images.shape)} is video with its frames before its channels, and a grid of three "
                "numbers would cut the colours apart: give one or two"
            )
        return False
