"""Pre-training as a kind of task."""

from collections.abc import Sequence

import numpy as np

from cbmlib.kit.models import AUTOENCODERS
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.interface import Outcome, Task
from cbmlib.kit.training.kind import PROBE_SETTINGS, TaskKind, Work
from cbmlib.kit.training.metrics import METRICS

_SHOWN_SHARE = 0.25
_LAYERS_PER_BLOCK = 4


class Pretraining(TaskKind):
    name = "pre-training"
    models = tuple(AUTOENCODERS)
    augmentations = ("none", "resized_crop")
    unused_settings = (
        "pretrained",
        "label_noise",
        "rate_drops",
        "nesterov",
        "label_smoothing",
        "class_weights",
        "normalisation",
        "refresh_statistics",
        "hold_out_validation",
    )
    metrics = (*METRICS, "knn_accuracy", "knn_any_of_5")
    pretrains = True

    def check(self, recipe: Recipe, regimes: Sequence[str] = ()) -> None:
        super().check(recipe, regimes)
        if len(regimes) > 1:
            raise UserError(f"REGIMES: '{'+'.join(regimes)}' joins two ways of pre-training; keep one")
        patch = AUTOENCODERS[recipe.model].patch
        if recipe.side % patch or recipe.side < 2 * patch:
            raise UserError(
                f"{recipe.model} needs a side of {2 * patch}, {3 * patch} and so on, got {recipe.side}"
            )
        if (recipe.optimizer, recipe.rate_schedule) != ("adamw", "cosine"):
            raise UserError("pre-training takes optimizer=adamw and rate_schedule=cosine only; set both so")
        if recipe.warmup_epochs >= max(recipe.epochs, recipe.reference_epochs):
            raise UserError("warmup_epochs leaves no epoch for the rate to fall; lower it")

    def settings_without_effect(self, recipe: Recipe, has_regimes: bool) -> set[str]:
        return super().settings_without_effect(recipe, has_regimes) - {"reference_epochs", *PROBE_SETTINGS}

    def work(self, recipe: Recipe) -> Work:
        """Return the cost under learnt masks, the dearest arm, with the probe spread over the epochs."""
        shape = AUTOENCODERS[recipe.model]
        patches = (recipe.side // shape.patch) ** 2

        def blocks(depth: int, width: int, tokens: float) -> float:
            return depth * (tokens + 1) * width * (24 * width + 4 * (tokens + 1))

        encoder = blocks(shape.depth, shape.width, patches)
        module = blocks(shape.module_depth, shape.width, patches)
        decoder = blocks(shape.decoder_depth, shape.decoder_width, patches)
        own_step = module + 3 * (blocks(shape.depth, shape.width, _SHOWN_SHARE * patches) + decoder)
        # The frozen autoencoder passes gradients on, and computes none for its weights.
        module_step = 3 * module + 2 * (encoder + decoder)
        views = min(recipe.probe_views or recipe.probe_epochs, recipe.probe_epochs)
        scoring = encoder * (views / recipe.epochs + 1 / recipe.evaluate_every)
        depth = 2 * (shape.depth + shape.decoder_depth) + shape.module_depth
        return Work(own_step + module_step + scoring, encoder, _LAYERS_PER_BLOCK * depth)

    def train(self, task: Task) -> Outcome:
        from cbmlib.kit.pretraining import trainer

        return trainer.train(task)

    def trial(self, task: Task, pixels: np.ndarray, classes: int) -> None:
        """Its masks hide tokens, not pixels. Its records hold pictures of them instead."""
