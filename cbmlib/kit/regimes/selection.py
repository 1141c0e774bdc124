"""What the regimes that choose samples share."""

from torch import Tensor

from cbmlib.kit.regimes.base import Context, EpochMean, Panel, Regime
from cbmlib.kit.support.settings import Settings


class Selection(Regime):
    """Subclasses give each epoch's `share` of the samples, and `keep` those that score highest."""

    panels = (
        Panel(
            "Samples chosen", "Share", {"share": "Of all", "corrupted_share": "Corrupted, of those chosen"}
        ),
    )

    def __init__(self, options: Settings, context: Context) -> None:
        super().__init__(options, context)
        self.epoch = 0
        self.corrupted_share = EpochMean(context.device)

    def share(self, epoch: int) -> float:
        raise NotImplementedError

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def keep(self, order: Tensor, count: int, scores: Tensor | None) -> Tensor:
        """Return the `count` of `order` with the highest `scores`, still shuffled; all, with no scores."""
        if scores is not None:
            best = scores.argsort(descending=True, stable=True)[: max(1, count)]
            order = order[best.sort().values]
        corrupted = self.context.corrupted
        if corrupted is not None and corrupted.any():
            self.corrupted_share.add(corrupted[order])
        return order

    def applied(self) -> dict[str, float]:
        return {"share": self.share(self.epoch)} | self.corrupted_share.named("corrupted_share")
