"""Masks that look at the model: hide the patches on which its loss depends most."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib.kit import ScoredMasking


class GradientMasks(ScoredMasking):
    name = "gradient_masks"
    label = "Input-gradient masks"

    def patch_scores(self, model: nn.Module, images: Tensor, targets: Tensor) -> Tensor:
        loss = F.cross_entropy(model(images), targets, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, images)
        return gradient.abs()  # A score for each pixel, which the kit averages over each patch.
