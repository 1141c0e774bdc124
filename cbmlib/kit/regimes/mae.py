"""Pre-training as a masked autoencoder (He et al., 2022), with random masks or with CBM's."""

from typing import TYPE_CHECKING, Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmlib.kit.models import AUTOENCODERS
from cbmlib.kit.regimes.base import Context, Regime
from cbmlib.kit.support.settings import Settings
from cbmlib.saliency import patch_saliency

if TYPE_CHECKING:
    from cbmlib.kit.models.mae import Autoencoder


class MAE(Regime):
    """Hides patches at random. A subclass chooses them otherwise, by overriding `visibility`."""

    name = "mae"
    label = "MAE"
    pretrains = True
    previewable = False
    supports_detection = False
    supports_volumes = False

    class Options(Settings):
        mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.75
        standardise_patches: bool = False

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if context.recipe.model not in AUTOENCODERS:
            raise ValueError(f"it pre-trains {' or '.join(AUTOENCODERS)}; use it in the target clmae")
        self.shape = AUTOENCODERS[context.recipe.model]
        self.grid = context.recipe.side // self.shape.patch
        self.patches = self.grid**2
        # Rounded first, since 1 - 0.9 is a little under a tenth.
        self.shown = int(round(self.patches * (1 - options.mask_ratio), 6))
        if not 0 < self.shown < self.patches:
            raise ValueError(
                f"a mask_ratio of {options.mask_ratio} shows {self.shown} of {self.patches} patches; "
                "change it, or raise side"
            )

    def build_network(self) -> nn.Module | None:
        """Return a network of the regime's own, to be trained on `network_loss` after each step."""
        return None

    def network_loss(self, autoencoder: "Autoencoder", images: Tensor) -> Tensor:
        raise NotImplementedError

    def random_numbers(self) -> int:
        return self.patches

    def visibility(self, images: Tensor, tokens: Tensor, noise: Tensor) -> Tensor:
        """Return a score for each patch, (B, patches). The encoder sees those that score highest."""
        return noise

    @torch.no_grad()
    def visible(self, images: Tensor, tokens: Tensor, noise: Tensor) -> Tensor:
        return self.visibility(images, tokens, noise).topk(self.shown).indices

    def loss(self, autoencoder: "Autoencoder", images: Tensor, noise: Tensor) -> Tensor:
        """Return the mean error over the hidden patches."""
        tokens = autoencoder.encoder.embed(images)
        visible = self.visible(images, tokens, noise)
        errors = self.errors(autoencoder(tokens, visible), autoencoder.patches(images))
        return errors.scatter(1, visible, 0).sum() / (len(images) * (self.patches - self.shown))

    def errors(self, predicted: Tensor, patches: Tensor) -> Tensor:
        """Return each patch's mean squared error, (B, patches)."""
        offset, scale = self.target_units(patches)
        return (predicted - (patches - offset) / scale).square().mean(-1)

    def target_units(self, patches: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """Return the offset and scale that turn a prediction into normalised pixels."""
        if not self.options.standardise_patches:
            return 0.0, 1.0
        return patches.mean(-1, keepdim=True), (patches.var(-1, keepdim=True) + 1e-6).sqrt()

    def applied(self) -> dict[str, float]:
        return {"hidden_patches": self.patches - self.shown}


class SalientMAE(MAE):
    """As many patches are hidden as in MAE, but drawn as CBM draws them: by their gradients."""

    name = "mae_cbm"
    label = "MAE, salient masks"

    class Options(MAE.Options):
        saliency: Literal["grey", "channels"] = "grey"

    options: Options

    def visibility(self, images: Tensor, tokens: Tensor, noise: Tensor) -> Tensor:
        # An exponential race: whichever patches finish first are hidden.
        weights = patch_saliency(images, self.grid, mode=self.options.saliency)
        return -noise.log() / weights.clamp_min(1e-36)
