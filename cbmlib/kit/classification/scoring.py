"""Scoring a classifier, with no masking and no augmentation."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib.kit.regimes import Context
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.feeding import Feeder, RunData
from cbmlib.kit.training.interface import DivergedError
from cbmlib.kit.training.metrics import classification_metrics
from cbmlib.kit.training.statistics import measuring_batches, refresh_statistics

_GPU_EVALUATION_PIXELS = 2**21


class Scorer:
    def __init__(
        self, data: RunData, context: Context, autocast: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self.data, self.autocast = data, autocast
        self.recipe, self.device = context.recipe, context.device
        self.scored = Feeder(data.scored, self.device)
        self.batch_size = self.recipe.batch_size
        if self.device.type == "cuda":
            self.batch_size = max(self.batch_size, _GPU_EVALUATION_PIXELS // math.prod(context.shape))

    @torch.no_grad()
    def predict(self, model: nn.Module, feeder: Feeder) -> Tensor:
        """Return log-probabilities for a whole split."""
        model.eval()
        side = self.recipe.side
        with self.autocast():
            logits = [model(normalise(pixels, side)) for pixels, _ in feeder.batches(self.batch_size)]
        return torch.cat(logits).float().log_softmax(1)

    def finite_predictions(self, model: nn.Module, feeder: Feeder) -> np.ndarray:
        log_probabilities = self.predict(model, feeder).cpu()
        if not log_probabilities.isfinite().all():
            raise DivergedError("diverged: the model's output is not finite; lower learning_rate")
        return log_probabilities.numpy()

    def metrics(self, model: nn.Module, log_probabilities: np.ndarray) -> dict[str, float]:
        """Return the metrics of these predictions, and the model's on the validation data, if any."""
        classes, validation = self.data.classes, self.data.validation
        metrics = classification_metrics(log_probabilities, self.data.scored.labels, classes)
        if validation is not None:
            predicted = self.finite_predictions(model, Feeder(validation, self.device))
            for name, value in classification_metrics(predicted, validation.labels, classes).items():
                metrics[f"validation_{name}"] = value
        return metrics

    def refresh_statistics(self, model: nn.Module, training: Feeder) -> None:
        positions = measuring_batches(len(training.split), self.recipe.batch_size)
        batches = training.batches_of(torch.cat(positions), [len(batch) for batch in positions])
        with self.autocast():
            refresh_statistics(model, (normalise(pixels, self.recipe.side) for pixels, _ in batches))
