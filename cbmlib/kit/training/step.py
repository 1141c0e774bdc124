"""One training step. It never reads a value back from the device."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib.kit.regimes import Batch, Context, Regime
from cbmlib.kit.training.augment import RANDOM_NUMBERS, augment, normalise
from cbmlib.kit.training.hooks import transformed_batch, transformed_losses
from cbmlib.kit.training.precision import autocast, loss_scaler

Objective = Callable[..., tuple[Tensor, Tensor]]


class Step:
    def __init__(
        self,
        model: nn.Module,
        regimes: list[Regime],
        optimiser: torch.optim.Optimizer,
        context: Context,
        labels: Tensor,
        precision: str = "fp32",
    ) -> None:
        self.model, self.regimes, self.optimiser, self.context = model, regimes, optimiser, context
        self.labels, self.precision = labels, precision
        self.scaler = loss_scaler(context.device, precision)
        self.totals = torch.zeros(2, device=context.device)  # the epoch's summed loss and hits
        self.on_batch: Callable[[Batch], None] | None = None  # is shown what the model is shown
        balanced = context.recipe.class_weights == "balanced"
        self.class_weights = balancing_weights(labels, context.classes) if balanced else None

    def random_numbers(self) -> dict[str, int]:
        """Return how many numbers an image needs from each stream, in the order of `noises`."""
        counts = {"augmentation": RANDOM_NUMBERS[self.context.recipe.augmentation]}
        return counts | {f"regime {regime.name}": regime.random_numbers() for regime in self.regimes}

    def shown_batch(self, pixels: Tensor, indices: Tensor, *noises: Tensor) -> Batch:
        """Return stored pixels as the model is shown them: augmented, and changed by the regimes."""
        recipe, labels = self.context.recipe, self.labels[indices]
        images = augment(recipe.augmentation, normalise(pixels, recipe.side), noises[0])
        targets = (labels[:, None] == torch.arange(self.context.classes, device=labels.device)).float()
        return transformed_batch(self.regimes, Batch(images, targets, indices), noises[1:])

    def objective(self, pixels: Tensor, indices: Tensor, *noises: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss to minimise, and what to add to `totals`."""
        recipe, labels = self.context.recipe, self.labels[indices]
        batch = self.shown_batch(pixels, indices, *noises)
        if self.on_batch is not None:
            self.on_batch(batch)
        targets, weights = batch.targets, None
        if self.class_weights is not None:
            # A sample's weight is applied last, so that regimes judge it by its unweighted loss.
            weights = (targets * self.class_weights).sum(1)
            targets = targets * self.class_weights / weights[:, None]
        with autocast(self.context.device, self.precision):
            logits = self.model(batch.images).float()
            losses = F.cross_entropy(
                logits, targets, reduction="none", label_smoothing=recipe.label_smoothing
            )
            losses = transformed_losses(self.regimes, losses, logits, batch)
        if weights is not None:
            losses = losses * weights
        hits = (logits.argmax(1) == labels).float()
        return losses.mean(), torch.stack([losses.detach().sum(), hits.sum()])

    def update(self, objective: Objective, *inputs: Tensor) -> None:
        self.optimiser.zero_grad()
        loss, totals = objective(*inputs)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.totals += totals

    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.model.parameters() if parameter.grad is not None]

    def __call__(self, *inputs: Tensor) -> None:
        self.update(self.objective, *inputs)


def balancing_weights(labels: Tensor, classes: int) -> Tensor:
    """Return the weights under which every class counts alike, and a sample 1 on average."""
    counts = torch.zeros(classes, device=labels.device).index_add_(0, labels, torch.ones_like(labels).float())
    return torch.where(counts > 0, len(labels) / (counts.count_nonzero() * counts), 1)
