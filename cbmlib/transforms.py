"""Masking one sample at a time, for a Dataset or torchvision's `Compose`."""

from typing import Any

from torch import Tensor

from cbmlib._checks import check_channels_first
from cbmlib._samples import IMAGE_KEYS, change_images, is_image_list, is_torchvision
from cbmlib.masking import SaliencyMasker

_REMEDY = f"wrap the image in torchvision's tv_tensors.Image, or in a dict name it {' or '.join(IMAGE_KEYS)}"


class MaskTransform(SaliencyMasker):
    """Mask a (C, H, W) image or a (C, D, H, W) volume, and pass the rest of its sample through.

    Call `set_epoch` before each pass over the loader; it reaches the workers. Workers, ranks and
    epochs draw different masks, and `torch.manual_seed` repeats them.
    """

    _always_own_stream = True

    def forward(self, image: Any, *others: Any) -> Any:
        """Take an image alone, or a sample that holds it: several arguments, a tuple or a dict."""
        sample = (image, *others) if others else image
        return change_images(sample, self._mask, dimensions=(3, 4), remedy=_REMEDY)

    def _mask(self, image: Any) -> Any:
        if is_image_list(image):
            return type(image)(self._mask(view) for view in image)
        if not isinstance(image, Tensor):
            found = type(image).__name__
            raise TypeError(f"image must be a torch.Tensor, got {found}: put MaskTransform after ToTensor")
        if is_torchvision(image, "Mask"):
            raise ValueError("this sample is a torchvision Mask, and holds no image")
        pixels = image.as_subclass(Tensor)
        if is_torchvision(image, "Video"):
            pixels = pixels.flatten(0, -3)  # Frames and colours as channels: all lose the same pixels.
        self._check_layout(pixels)
        masked = super().forward(pixels[None])
        return masked.reshape(image.shape).as_subclass(type(image))

    def _check_layout(self, image: Tensor) -> None:
        expected = f"image must be (C, H, W) or (C, D, H, W), got {tuple(image.shape)}"
        if image.ndim not in (3, 4):
            raise ValueError(expected)
        check_channels_first(image[None])
        may_have_colours_second = image.ndim == 4 and image.shape[1] in (1, 3)
        if not may_have_colours_second or not isinstance(self.grid, int):
            return
        if self.fit_grid and len(image) <= 4:  # A thin volume, which a fitted grid does not cut in depth.
            return
        raise ValueError(
            f"{expected}. Use SaliencyMasker for a batch, or recommended(epochs, batches=True). Wrap the "
            "frames of a clip in torchvision's tv_tensors.Video. Give a thin volume a grid of three numbers"
        )
