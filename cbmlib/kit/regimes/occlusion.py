"""What the regimes that set pixels to 0 share."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cbmlib.cutout import zero_where_all as zero_where_all  # The other occlusions take it from here.
from cbmlib.kit.regimes.base import Batch, Context, EpochMean, Panel, Regime
from cbmlib.kit.support.settings import Settings

REFERENCE_SIDE = 32
Length = Annotated[int, Field(gt=0, le=2 * REFERENCE_SIDE)]  # in pixels of an image of the reference side


class Occlusion(Regime):
    """Subclasses give `hide`. What it really hid is counted from its result, and recorded."""

    panels = (Panel("Pixels hidden", "Share", {"hidden_share": "Hidden"}),)

    def __init__(self, options: Settings, context: Context) -> None:
        super().__init__(options, context)
        self.hidden_share = EpochMean(context.device)

    def hide(self, images: Tensor, noise: Tensor) -> Tensor:
        """Return the batch with some pixels hidden, drawing on nothing but the uniform `noise`."""
        raise NotImplementedError

    def set_epoch(self, epoch: int) -> None:
        self.hidden_share.clear()

    def transform_batch(self, batch: Batch, noise: Tensor) -> Batch:
        return self.with_hidden(batch, self.hide(batch.images, noise))

    def with_hidden(self, batch: Batch, images: Tensor) -> Batch:
        """Return `batch` with `images`, and count what they hide."""
        # What was 0 already, as the padding of a volume may be, counts on neither side.
        before, after = batch.images.count_nonzero(), images.count_nonzero()
        self.hidden_share.add(before - after, before)
        return batch._replace(images=images)

    def applied(self) -> dict[str, float]:
        return self.hidden_share.named("hidden_share")


def scaled(length: int, side: int) -> int:
    return max(1, round(length * side / REFERENCE_SIDE))


def positions(images: Tensor) -> list[Tensor]:
    return [torch.arange(side, device=images.device) for side in images.shape[2:]]
