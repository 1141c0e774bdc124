"""CBM on one sample at a time, for a Dataset or torchvision's `Compose`."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from cbmlib.masking import SaliencyMasker

IMAGE_KEYS = ("pixel_values", "image", "images", "img")


class MaskTransform(SaliencyMasker):
    """Mask a (C, H, W) image or a (C, D, H, W) volume, and pass the rest of its sample through.

    Call `set_epoch` before each pass over the loader; it reaches the workers. Workers, ranks and
    epochs draw different masks, and `torch.manual_seed` repeats them.
    """

    _always_own_stream = True

    def forward(self, image: Any, *others: Any) -> Any:
        """Take `image`, `image, label, ...`, a tuple of those, or a dict with one of `IMAGE_KEYS`."""
        if others:
            return self.forward(image), *others
        if isinstance(image, tuple) and image:
            return getattr(image, "_make", tuple)((self.forward(image[0]), *image[1:]))
        if isinstance(image, Mapping) and (keys := [key for key in IMAGE_KEYS if key in image]):
            return {**image, keys[0]: self.forward(image[keys[0]])}
        if not isinstance(image, Tensor):
            remedy = f"put MaskTransform after ToTensor; in a dict, name it {' or '.join(IMAGE_KEYS)}"
            raise TypeError(f"image must be a torch.Tensor, got {type(image).__name__}: {remedy}")
        shape = tuple(image.shape)
        batch = len(shape) == 4 and shape[1] in (1, 3) and isinstance(self.grid, int)
        if self.fit_grid and shape[0] <= 4:
            batch = False
        if len(shape) not in (3, 4) or batch or shape[-1] in (1, 3, 4) and shape[0] > 4:
            remedy = "use SaliencyMasker for a batch, and a grid of three numbers for a thin volume"
            raise ValueError(f"image must be (C, H, W) or (C, D, H, W), got {shape}: {remedy}")
        return super().forward(image.as_subclass(Tensor)[None])[0].as_subclass(type(image))
