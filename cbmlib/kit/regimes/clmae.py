"""CL-MAE (Madan et al., 2024): a learnt masking module that turns from partner into adversary."""

import math
from typing import TYPE_CHECKING, Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmlib.kit.regimes.base import Context, EpochMean, Panel
from cbmlib.kit.regimes.mae import MAE
from cbmlib.kit.support.settings import NonNegative

if TYPE_CHECKING:
    from cbmlib.kit.models.mae import Autoencoder

SIGMA, DISTANCE_SCALE = 0.12, 0.1
LOSSES = {"reconstruction": "Reconstruction", "gaussian": "Gaussian", "kl": "KL", "diversity": "Diversity"}
_TINY = 1e-6


def curriculum_factor(epoch: int, epochs: int, last: float = -1.0) -> float:
    """Fall from 1 to `last` in even steps, with a double step half-way: for -1, that skips 0."""
    return 1 - (1 - last) * (epoch if epoch < epochs / 2 else epoch + 1) / epochs


def reconstruction_loss(visibility: Tensor, errors: Tensor) -> Tensor:
    """The error where tokens are hidden."""
    hidden = 1 - visibility
    return (hidden * errors).sum() / hidden.sum().clamp_min(_TINY)


def gaussian_loss(visibility: Tensor) -> Tensor:
    """Pushes each visibility to 0 or 1."""
    return SIGMA * math.sqrt(2 * math.pi) * torch.exp(-((visibility - 0.5) ** 2) / (2 * SIGMA**2)).mean()


def kl_loss(visibility: Tensor, mask_ratio: float) -> Tensor:
    """Holds each image's ratio. A sum over the batch, so it grows with the batch."""
    shown = visibility.mean(1).clamp(_TINY, 1 - _TINY)
    return (shown * (shown / (1 - mask_ratio)).log() + (1 - shown) * ((1 - shown) / mask_ratio).log()).sum()


def diversity_loss(visibility: Tensor) -> Tensor:
    """Pushes the masks of different images apart."""
    if len(visibility) < 2:
        return visibility.new_zeros(())
    return torch.exp(-DISTANCE_SCALE * torch.pdist(visibility)).mean()


class LearntMasks(MAE):
    """The masking module, under whatever curriculum factor a subclass gives it."""

    panels = (
        Panel("Curriculum factor", "Factor", {"factor": "Factor"}),
        *(Panel(f"{label} loss", "Loss", {name: label}) for name, label in LOSSES.items()),
    )

    class Options(MAE.Options):
        gaussian_weight: NonNegative = 1.0
        kl_weight: NonNegative = 0.1
        diversity_weight: NonNegative = 2.0

    options: Options
    module: nn.Module
    factor: float

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.means = {name: EpochMean(context.device) for name in LOSSES}

    def set_epoch(self, epoch: int) -> None:
        for mean in self.means.values():
            mean.clear()

    def build_network(self) -> nn.Module:
        from cbmlib.kit.models.mae import MaskingModule

        self.module = MaskingModule(self.shape, self.patches).to(self.context.device)
        return self.module

    def visibility(self, images: Tensor, tokens: Tensor, noise: Tensor) -> Tensor:
        visibility: Tensor = self.module(tokens)
        return visibility

    def network_loss(self, autoencoder: "Autoencoder", images: Tensor) -> Tensor:
        tokens, options = autoencoder.encoder.embed(images), self.options
        visibility = self.module(tokens)
        errors = self.errors(autoencoder(tokens * visibility[..., None]), autoencoder.patches(images))
        losses = (
            reconstruction_loss(visibility, errors),
            gaussian_loss(visibility),
            kl_loss(visibility, options.mask_ratio),
            diversity_loss(visibility),
        )
        for mean, loss in zip(self.means.values(), losses, strict=True):
            mean.add(loss)
        weights = (self.factor, options.gaussian_weight, options.kl_weight, options.diversity_weight)
        return torch.stack([weight * loss for weight, loss in zip(weights, losses, strict=True)]).sum()

    def applied(self) -> dict[str, float]:
        values = {"factor": self.factor} | super().applied()
        for name, mean in self.means.items():
            values |= mean.named(name)
        return values


class CLMAE(LearntMasks):
    name = "clmae"
    label = "CL-MAE"

    class Options(LearntMasks.Options):
        last_factor: Annotated[float, Field(ge=-1, le=1)] = -1.0

    options: Options
    factor = 1.0

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.factor = curriculum_factor(epoch, self.context.recipe.epochs, self.options.last_factor)


class Partner(LearntMasks):
    name = "clmae_partner"
    label = "CL-MAE, partner throughout"
    factor = 1.0


class Adversary(LearntMasks):
    name = "clmae_adversary"
    label = "CL-MAE, adversary throughout"
    factor = -1.0
