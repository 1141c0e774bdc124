"""SuperLoss (Castells, Weinzaepfel and Revaud, 2020): weights hard samples down."""

import math

import torch
from torch import Tensor

from cbmlib.kit.regimes.base import Batch, Context, EpochMean, Panel, Regime
from cbmlib.kit.support.settings import Positive, Settings, Share

_HALLEY_STEPS = 2


def lambert_w(x: Tensor) -> Tensor:
    """Return the principal w with w·exp(w) = x, for x above -1/e, in a fixed number of steps."""
    root, log = (2 * (math.e * x + 1)).sqrt(), x.log1p()
    near_branch = root * (1 + root * (root * (11 / 72) - 1 / 3)) - 1
    w = torch.where(x < -0.25, near_branch, log * (1 - log.log1p() / (2 + log)))
    for _ in range(_HALLEY_STEPS):
        error = w - x * (-w).exp()
        w = w - error / (w + 1 - (w + 2) * error / (2 * w + 2))
    return w


def confidences(losses: Tensor, threshold: Tensor, regularisation: float) -> Tensor:
    """Return each sample's weight σ: 1 at the threshold, at most e below it, and less above."""
    beta = (losses.double() - threshold) / regularisation
    return (-lambert_w(beta.clamp(min=-2 / math.e + 1e-12) / 2)).exp().to(losses.dtype)


class SuperLoss(Regime):
    name = "superloss"
    label = "SuperLoss"
    previewable = False
    panels = (
        Panel("Threshold", "Loss", {"threshold": "τ"}),
        Panel(
            "Weights", "Mean weight", {"clean_weight": "True labels", "corrupted_weight": "Corrupted labels"}
        ),
    )

    class Options(Settings):
        regularisation: Positive = 1.0
        memory: Share = 0.9

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.threshold = torch.zeros((), device=context.device)
        self.started = torch.zeros((), dtype=torch.bool, device=context.device)
        self.clean_weight, self.corrupted_weight = EpochMean(context.device), EpochMean(context.device)

    def idle_reason(self) -> str | None:
        if self.options.regularisation < 1e10:
            return None
        # No loss that training survives then moves a weight by float32's resolution.
        return "so much regularisation keeps every weight at 1"

    def state(self) -> dict[str, Tensor]:
        return {"threshold": self.threshold, "started": self.started}

    def transform_loss(self, losses: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        mean = losses.detach().mean()
        self.threshold.copy_(torch.where(self.started, mean.lerp(self.threshold, self.options.memory), mean))
        self.started.fill_(True)
        weights = confidences(losses.detach(), self.threshold, self.options.regularisation)
        if self.context.corrupted is not None:
            wrong = self.context.corrupted[batch.indices]
            self.corrupted_weight.add(weights * wrong, wrong.sum())
            self.clean_weight.add(weights * ~wrong, (~wrong).sum())
        # The other terms of the SuperLoss carry no gradient.
        return weights * losses

    def applied(self) -> dict[str, float]:
        values = {"threshold": float(self.threshold)}
        values |= self.clean_weight.named("clean_weight")
        return values | self.corrupted_weight.named("corrupted_weight")
