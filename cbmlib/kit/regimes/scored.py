"""Masks that look at the model: CBM's schedule and draw, on scores of the user's own."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib.kit.regimes.base import Batch, Context
from cbmlib.kit.regimes.cbm import CBM, unused_schedule_options
from cbmlib.kit.regimes.untouched import untouched
from cbmlib.kit.regimes.user_files import hook_error


class ScoredMasking(CBM):
    """Subclass this with a `name` and `patch_scores`. A patch is drawn in proportion to its score."""

    supports_detection = False
    compilable = False  # `patch_scores` may take gradients, or set hooks.

    def __init__(self, options: CBM.Options, context: Context) -> None:
        super().__init__(options, context)
        if options.shift:
            raise ValueError(f"scores belong to a fixed grid; remove {self.name}.shift")
        if options.saliency != "grey":
            raise ValueError(f"scores take the place of saliency; remove {self.name}.saliency")

    def patch_scores(self, model: nn.Module, images: Tensor, targets: Tensor) -> Tensor:
        """Return scores of at least 0: (B, patches), or a map (B, ...) or (B, C, ...) of any resolution.

        `model` is in evaluation mode with frozen weights. `images` require gradients, and `targets` are
        class probabilities.
        """
        raise NotImplementedError(f"regime '{self.name}' must define patch_scores(model, images, targets)")

    @classmethod
    def unused_options(cls, options: Mapping[str, Any]) -> set[str]:
        return unused_schedule_options(options)

    def attach(self, model: nn.Module) -> None:
        self.model = model

    def transform_batch(self, batch: Batch, noise: Tensor) -> Batch:
        if self.masker.ratio == 0:
            return self.with_hidden(batch, batch.images)
        with untouched(self.model), _frozen(self.model), torch.enable_grad():
            images = batch.images.detach().clone().requires_grad_()
            scores = self.patch_scores(self.model.eval(), images, batch.targets)
        scores = self._by_patch(scores, len(images))
        return self.with_hidden(batch, self.masker(batch.images, noise, scores=scores))

    def _by_patch(self, scores: object, count: int) -> Tensor:
        """Return what `patch_scores` gave as (B, patches), a map being averaged over each patch."""
        if not isinstance(scores, Tensor):
            raise hook_error(self, "patch_scores", f"must return Tensor, not {type(scores).__name__}")
        patches, shape = math.prod(self.grid), tuple(scores.shape)
        is_map = len(shape) - self.axes in (1, 2) and shape[0] == count
        if not is_map and shape != (count, patches):
            wanted = f"({count}, {patches}) scores, or a map with {self.axes} axes for each image"
            raise hook_error(self, "patch_scores", f"must return {wanted}, not {shape}")
        values = scores.detach().float()
        if not values.isfinite().all():
            raise hook_error(self, "patch_scores", "returned NaN or infinity; has the model diverged?")
        if (values < 0).any():
            raise hook_error(self, "patch_scores", "returned scores below 0; take their abs() or relu()")
        if not is_map:
            return values
        pool: Callable[..., Tensor] = F.adaptive_avg_pool2d if self.axes == 2 else F.adaptive_avg_pool3d
        channels = values.reshape(count, -1, *shape[-self.axes :])
        return pool(channels.mean(1, keepdim=True), self.grid).flatten(1)


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """Keep a `backward` within the block from adding to the gradients of the training step."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
