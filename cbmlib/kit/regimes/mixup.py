"""Mixup (Zhang, Cissé, Dauphin and Lopez-Paz, 2018)."""

import torch
from torch import Tensor

from cbmlib.kit.regimes.base import Batch, Context, EpochMean, Regime
from cbmlib.kit.support.settings import NonNegative, Settings

_QUANTILES = 4096


class Mixup(Regime):
    name = "mixup"
    label = "Mixup"
    supports_detection = False

    class Options(Settings):
        alpha: NonNegative = 1.0

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        from scipy.special import betaincinv

        super().__init__(options, context)
        # The lower half of Beta(α, α), which is symmetric: an image stays mostly itself.
        levels = (torch.arange(_QUANTILES, dtype=torch.float64).numpy() + 0.5) / (2 * _QUANTILES)
        shares = betaincinv(options.alpha, options.alpha, levels) if options.alpha else 0 * levels
        self.shares = torch.tensor(shares, dtype=torch.float32, device=context.device)
        self.partner_share = EpochMean(context.device)

    def idle_reason(self) -> str | None:
        return None if self.options.alpha else "an alpha of 0 mixes nothing"

    def random_numbers(self) -> int:
        return 1

    def transform_batch(self, batch: Batch, noise: Tensor) -> Batch:
        # One share for the batch. The batch is shuffled, so its neighbour is a random partner.
        share = self.shares[(noise[0] * _QUANTILES).long()]
        self.partner_share.add(share)
        images = torch.lerp(batch.images, batch.images.roll(1, 0), share)
        targets = torch.lerp(batch.targets, batch.targets.roll(1, 0), share)
        return batch._replace(images=images, targets=targets)

    def applied(self) -> dict[str, float]:
        return {"alpha": self.options.alpha} | self.partner_share.named("partner_share")
