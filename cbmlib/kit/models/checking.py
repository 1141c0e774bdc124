"""Trying pretrained weights before any run starts."""

from pathlib import Path

import torch

from cbmlib.kit.models import DETECTORS, build_model
from cbmlib.kit.support.settings import Recipe


def check_weights(recipe: Recipe, weights: Path) -> None:
    """Raise UserError unless `weights` load whole into the recipe's model, at the recipe's side."""
    with torch.random.fork_rng([]):
        if recipe.model in DETECTORS:
            from cbmlib.kit.models import detectors

            detectors.pretrained(recipe.model, weights)
        else:
            build_model(recipe, classes=2, weights=weights)
