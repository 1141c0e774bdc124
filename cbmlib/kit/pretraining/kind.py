"""Pre-training as a kind of task."""

from cbmlib.kit.classification.kind import Classification, Work
from cbmlib.kit.models import AUTOENCODERS
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.task import Outcome, Task

_SHOWN_SHARE = 0.25
_LAYERS_PER_BLOCK = 4


class Pretraining(Classification):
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
    )
    pretrains = True

    def check(self, recipe: Recipe) -> None:
        patch = AUTOENCODERS[recipe.model].patch
        if recipe.side % patch or recipe.side < 2 * patch:
            raise UserError(
                f"{recipe.model} needs a side of {2 * patch}, {3 * patch} and so on, got {recipe.side}"
            )
        if (recipe.optimizer, recipe.rate_schedule) != ("adamw", "cosine"):
            raise UserError("pre-training takes optimizer=adamw and rate_schedule=cosine only; set both so")
        if recipe.warmup_epochs >= max(recipe.epochs, recipe.reference_epochs):
            raise UserError("warmup_epochs leaves no epoch for the rate to fall; lower it")

    def work(self, recipe: Recipe) -> Work:
        """Return the cost under learnt masks, the dearest arm, with the probe spread over the epochs."""
        shape = AUTOENCODERS[recipe.model]
        patches = (recipe.side // shape.patch) ** 2

        def blocks(depth: int, width: int, tokens: float) -> float:
            return depth * (tokens + 1) * width * (24 * width + 4 * (tokens + 1))

        encoder, module = (blocks(depth, shape.width, patches) for depth in (shape.depth, shape.module_depth))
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
