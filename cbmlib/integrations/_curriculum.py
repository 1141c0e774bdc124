"""What the callbacks share: CBM's options, until a trainer says how long it will run."""

import math
import warnings
from collections.abc import Iterable, Mapping, MutableMapping
from copy import copy
from typing import Any

from torch import Tensor

from cbmlib import schedules
from cbmlib._checks import check_integer
from cbmlib._grid import Grid
from cbmlib.masking import SaliencyMasker, hidden_count
from cbmlib.transforms import IMAGE_KEYS


class BatchMasker(SaliencyMasker):
    """Masks the images in a batch of any usual layout, with other masks on each rank."""

    _always_own_stream = True

    def mask_batch(self, batch: Any, key: str | int | None) -> Any:
        """Return a copy of `batch` with the images under `key` masked."""
        if isinstance(batch, Tensor) and key is None:
            return self._mask_images(batch)
        if isinstance(batch, Mapping):
            place = next((name for name in IMAGE_KEYS if name in batch), None) if key is None else key
            if place in batch:
                changed = copy(batch) if isinstance(batch, MutableMapping) else dict(batch)
                changed[place] = self._mask_images(batch[place])
                return changed
            raise ValueError(f"CBM finds no images in a batch with the keys {list(batch)}: name them by key=")
        if key in getattr(batch, "_fields", ()):  # A named tuple.
            key = batch._fields.index(key)
        if isinstance(batch, (tuple, list)) and (place := key or 0) in range(len(batch)):
            parts = [self._mask_images(part) if i == place else part for i, part in enumerate(batch)]
            return getattr(batch, "_make", type(batch))(parts)
        if isinstance(key, str) and hasattr(batch, key):
            changed = copy(batch)
            object.__setattr__(changed, key, self._mask_images(getattr(batch, key)))  # Also if it is frozen.
            return changed
        raise ValueError(f"CBM finds no images in a {type(batch).__name__} by key={key!r}: give another key")

    def _mask_images(self, images: Any) -> Any:
        if isinstance(images, Tensor) and images.ndim in (4, 5):
            return self(images.as_subclass(Tensor)).as_subclass(type(images))
        # Images of several sizes, as torchvision's detectors take them, or several views of a batch.
        if isinstance(images, (tuple, list)) and all(isinstance(part, Tensor) for part in images):
            if all(part.ndim == 3 for part in images):
                return type(images)(self._mask_images(image[None])[0] for image in images)
            if all(part.ndim == 4 for part in images):
                return type(images)(self._mask_images(view) for view in images)
        found = tuple(images.shape) if isinstance(images, Tensor) else type(images).__name__
        raise ValueError(
            f"CBM masks (B, C, H, W) or (B, C, D, H, W), and found {found}: name the images by key="
        )


class Curriculum:
    """The options are those of `cbmlib.schedule` and `SaliencyMasker`, and:

    `key`: the images' name or position in a batch. By default the first element, or one of `IMAGE_KEYS`.
    `steps_per_epoch`: count this many optimiser steps as an epoch, for a stream or a single pass.
    """

    masker: BatchMasker

    def __init__(
        self,
        schedule: str | Iterable[float] = "linear_repeat",
        max_ratio: float = 0.4,
        grid: Grid = 4,
        *,
        period: int = 5,
        saliency: str = "grey",
        replacement: bool = False,
        shift: bool = False,
        key: str | int | None = None,
        steps_per_epoch: int | None = None,
    ) -> None:
        self.schedule = schedule if isinstance(schedule, str) else schedules.check_ratios(schedule)
        self.max_ratio, self.period, self.key, self.steps_per_epoch = max_ratio, period, key, steps_per_epoch
        self.options: dict[str, Any] = {
            "grid": grid,
            "saliency": saliency,
            "replacement": replacement,
            "shift": shift,
        }
        self.history: dict[int, float] = {}  # The ratio of each epoch that has begun.
        if steps_per_epoch is not None:
            check_integer("steps_per_epoch", steps_per_epoch, 1)
        self._build(1 if isinstance(self.schedule, str) else len(self.schedule))  # Checks the options now.

    def _build(self, epochs: int) -> None:
        ratios = schedules.schedule(self.schedule, epochs, self.max_ratio, self.period)
        self.masker = BatchMasker(ratios, **self.options)

    def _plan(self, epochs: float, steps: float) -> None:
        """Lay the schedule over a run of `epochs` and `steps`, either of which may be infinite."""
        length = epochs if self.steps_per_epoch is None else steps / self.steps_per_epoch
        if math.isinf(length):
            remedy = "limit the trainer's steps, and give the callback steps_per_epoch"
            if self.steps_per_epoch is None:
                remedy = f"limit the epochs over data that has a length, or {remedy}"
            raise ValueError(f"CBM cannot tell how many epochs this run has: {remedy}")
        self._build(max(1, math.ceil(length)))
        most, patches = max(self.masker.ratios), self.masker.patches(2)
        if most and not hidden_count(patches, most):
            warnings.warn(
                f"CBM's ratio of at most {most:g} hides none of an image's {patches} patches: "
                "raise max_ratio, grid or the number of epochs",
                stacklevel=2,
            )

    def _advance(self, epoch: int, step: int) -> None:
        position = epoch if self.steps_per_epoch is None else step // self.steps_per_epoch
        position = min(position, len(self.masker.ratios) - 1)
        self.masker.set_epoch(position)
        self.history[position] = self.masker.ratio
