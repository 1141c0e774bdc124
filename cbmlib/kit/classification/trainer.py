"""The one training loop of every classification regime, for images and volumes."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib.kit.classification.head import fit_head, head_of
from cbmlib.kit.compiled.step import CompiledStep
from cbmlib.kit.models import build_model, use_channels_last
from cbmlib.kit.regimes import Batch, Context
from cbmlib.kit.regimes.untouched import batch_norms, untouched
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.epochs import Epochs, check_finite
from cbmlib.kit.training.feeding import Feeder, FewSamples, RunData, batch_sizes
from cbmlib.kit.training.hooks import (
    applied_values,
    chosen_samples,
    regime_states,
    start_regimes,
    transformed_pixels,
)
from cbmlib.kit.training.interface import DivergedError, Epoch, Outcome, Task
from cbmlib.kit.training.metrics import classification_metrics, confidence_bins
from cbmlib.kit.training.optimiser import base_rate, build_optimiser, scales_rates, set_rates
from cbmlib.kit.training.precision import autocast
from cbmlib.kit.training.statistics import has_masked_statistics, measuring_batches, refresh_statistics
from cbmlib.kit.training.step import Step
from cbmlib.kit.training.streams import stream_generator, stream_seed

_GPU_EVALUATION_PIXELS = 2**21


def train(task: Task) -> Outcome:
    """Train `task` to its last epoch, going on from its checkpoint if there is one."""
    trainer = Trainer(task)
    epochs = Epochs(trainer.checkpoint)
    for epoch in epochs.left:
        entry = trainer.train_epoch(epoch)
        if task.scores_after(epoch):
            log_probabilities = trainer.evaluate(last=epoch + 1 == task.recipe.epochs)
            correct = log_probabilities.argmax(1) == trainer.data.scored.labels
            entry["accuracy"] = 100 * float(correct.mean())
        epochs.end(entry)
    outcome = trainer.outcome(epochs.history, log_probabilities)
    return trainer.with_model(outcome) if task.wants_model else outcome


class Trainer:
    def __init__(self, task: Task, data: RunData | None = None) -> None:
        """`data` stands in for the task's own."""
        self.task = task
        self.device = torch.device(task.device)
        self.data = data or RunData.of(task)
        self.training = Feeder(self.data.training, self.device)
        self.labels, self.context = self._labels_and_context()
        torch.manual_seed(stream_seed(task.seed, 0, "weights"))
        self.model = build_model(task.recipe, self.context.classes, task.weights).to(self.device)
        use_channels_last(self.model)
        self.head = None if task.recipe.fit_head == "none" else head_of(self.model, self.context.classes)
        self.regimes = task.build_regimes(self.context)
        for regime in self.regimes:
            regime.attach(self.model)

        example, _ = next(self.training.batches(2))
        recipe = task.recipe
        self.optimiser = build_optimiser(self.model, recipe, self.regimes, normalise(example, recipe.side))
        self.step = Step(self.model, self.regimes, self.optimiser, self.context, self.labels, task.precision)
        self.scored = Feeder(self.data.scored, self.device)
        self.checkpoint = Checkpoint(
            task,
            {"model": self.model, "moments": self.optimiser},
            self.regimes,
            rate=None if scales_rates(self.regimes) else partial(base_rate, recipe, self.regimes),
            scaler=self.step.scaler,
        )
        # A graph cannot skip the step that overflows in fp16.
        compiles = (
            task.compile and task.precision != "fp16" and all(regime.compilable for regime in self.regimes)
        )
        self.run_step = CompiledStep(self.step, self.checkpoint.save) if compiles else self.step

    def start_epoch(self, epoch: int) -> None:
        start_regimes(self.regimes, epoch)
        set_rates(self.optimiser, self.task.recipe, self.regimes, epoch)
        torch.manual_seed(stream_seed(self.task.seed, epoch, "dropout"))
        self.model.train()
        for layer in batch_norms(self.model) if self.task.recipe.freeze_statistics else ():
            layer.eval()
        self.step.totals.zero_()
        if isinstance(self.run_step, CompiledStep):
            self.run_step.start_epoch()

    def samples_of(self, epoch: int) -> Tensor:
        """Return the positions that the epoch trains on, in their order."""
        seed = self.task.seed
        order = torch.randperm(self.context.samples, generator=stream_generator(seed, epoch, "order"))
        return chosen_samples(self.regimes, order, seed, epoch)

    def step_inputs(self, epoch: int, order: Tensor | None = None) -> Iterator[tuple[Tensor, ...]]:
        """Yield the arguments of each of the epoch's steps."""
        if order is None:
            order = self.samples_of(epoch)
        home = "cpu" if self.device.type == "meta" else self.device
        streams = [
            (count, stream_generator(self.task.seed, epoch, name, home))
            for name, count in self.step.random_numbers().items()
        ]
        for pixels, indices in self.training.batches(self.task.recipe.batch_size, order):
            pixels = transformed_pixels(self.regimes, pixels)
            noises = [
                torch.rand(len(indices), count, generator=generator, device=self.device)
                for count, generator in streams
            ]
            yield pixels, indices, *noises

    def train_epoch(self, epoch: int) -> Epoch:
        self.start_epoch(epoch)
        if epoch == 0 and self.head is not None:
            fitted = self._fit_head(self.head)
            if self.task.recipe.fit_head == "only":
                return fitted
        chosen = self.samples_of(epoch)
        # Batch norm cannot train on one sample. Twice that sample has the same mean loss.
        order = chosen.repeat(2) if len(chosen) == 1 else chosen
        for inputs in self.step_inputs(epoch, order):
            self.run_step(*inputs)
        loss, share_right = (self.step.totals / len(order)).tolist()
        check_finite({"loss": loss}, epoch)
        entry = {
            "loss": loss,
            "train_accuracy": 100 * share_right,
            "rate": float(self.optimiser.param_groups[0]["lr"]),
            "last_layer_rate": float(self.optimiser.param_groups[-1]["lr"]),
            "samples": len(chosen),
            "steps": len(batch_sizes(len(order), self.task.recipe.batch_size)),
        }
        return entry | applied_values(self.regimes)

    def evaluate(self, last: bool = False) -> np.ndarray:
        """Return the log-probabilities of the scored split.

        Refreshed statistics stay only after the `last` epoch, so scoring never changes the training.
        """
        with nullcontext() if last else untouched(self.model):
            if self.task.recipe.refresh_statistics:
                self._refresh_statistics()
            return self._finite_predictions(self.scored)

    def outcome(self, history: list[Epoch], log_probabilities: np.ndarray) -> Outcome:
        labels, step = self.data.scored.labels, self.run_step
        metrics = self._metrics(log_probabilities)
        metrics["best_accuracy"] = max(entry.get("accuracy", 0) for entry in history)
        details = self.data.details() | {
            "compiled": isinstance(step, CompiledStep) and step.compiled,
            "replayed": isinstance(step, CompiledStep) and step.replayed,
            "confidence_bins": confidence_bins(log_probabilities, labels),
        }
        return Outcome(self.data.classes, history, metrics, log_probabilities.argmax(1), labels, details)

    def with_model(self, outcome: Outcome) -> Outcome:
        """Add the model. If it was scored with the statistics of masked images, it first gets clean ones."""
        model, recipe, metrics = self.model, self.task.recipe, None
        are_clean = recipe.refresh_statistics or recipe.freeze_statistics
        if not are_clean and has_masked_statistics(model, self.regimes):
            self._refresh_statistics()
            metrics = self._metrics(self._finite_predictions(self.scored))
        return replace(outcome, model=model, model_metrics=metrics, regime_states=regime_states(self.regimes))

    @torch.no_grad()
    def _predict(self, model: nn.Module, feeder: Feeder) -> Tensor:
        """Return log-probabilities for a whole split, with no masking and no augmentation."""
        size, side = self.task.recipe.batch_size, self.task.recipe.side
        if self.device.type == "cuda":
            size = max(size, _GPU_EVALUATION_PIXELS // math.prod(self.context.shape))
        model.eval()
        with autocast(self.device, self.task.precision):
            logits = [model(normalise(pixels, side)) for pixels, _ in feeder.batches(size)]
        return torch.cat(logits).float().log_softmax(1)

    def _finite_predictions(self, feeder: Feeder) -> np.ndarray:
        log_probabilities = self._predict(self.model, feeder).cpu()
        if not log_probabilities.isfinite().all():
            raise DivergedError("diverged: the model's output is not finite; lower learning_rate")
        return log_probabilities.numpy()

    def _metrics(self, log_probabilities: np.ndarray) -> dict[str, float]:
        """Return the metrics of these predictions, and the model's on the validation data, if any."""
        classes, validation = self.data.classes, self.data.validation
        metrics = classification_metrics(log_probabilities, self.data.scored.labels, classes)
        if validation is not None:
            predicted = self._finite_predictions(Feeder(validation, self.device))
            for name, value in classification_metrics(predicted, validation.labels, classes).items():
                metrics[f"validation_{name}"] = value
        return metrics

    def _refresh_statistics(self) -> None:
        recipe = self.task.recipe
        positions = measuring_batches(self.context.samples, recipe.batch_size)
        batches = self.training.batches_of(torch.cat(positions), [len(batch) for batch in positions])
        with autocast(self.device, self.task.precision):
            refresh_statistics(self.model, (normalise(pixels, recipe.side) for pixels, _ in batches))

    def _fit_head(self, head: nn.Linear) -> Epoch:
        labels, balanced = self.labels.cpu(), self.task.recipe.class_weights == "balanced"
        logits = fit_head(head, partial(self._training_losses, self.model), labels, balanced)
        loss, share_right = F.cross_entropy(logits, labels), (logits.argmax(1) == labels).float().mean()
        entry = {"loss": float(loss), "train_accuracy": 100 * float(share_right), "samples": len(labels)}
        return entry | {"rate": 0, "last_layer_rate": 0, "steps": 0}

    def _training_losses(self, model: nn.Module) -> Tensor:
        with untouched(model):
            return F.nll_loss(self._predict(model, self.training), self.labels, reduction="none")

    def _labels_and_context(self) -> tuple[Tensor, Context]:
        task, training, classes = self.task, self.data.training, len(self.data.classes)
        true_labels = torch.from_numpy(training.labels)
        generator = stream_generator(task.seed, 0, "labels")
        labels = corrupt_labels(true_labels, task.recipe.label_noise, classes, generator)
        corrupted = labels != true_labels
        labels = labels.to(self.device)
        is_volume = len(training.shape) == 4
        context = Context(
            task.recipe,
            classes,
            len(labels),
            training.shape[:-1] if is_volume else (task.recipe.side, task.recipe.side),
            self.device,
            class_similarity=task.class_similarity(),
            corrupted=corrupted.to(self.device),
            training_losses=self._training_losses,
            labels=labels,
        )
        return labels, context


class ClassificationTrial(Trainer):
    """The trainer on a few samples, for the rehearsal and the preview."""

    def __init__(self, task: Task, pixels: np.ndarray, classes: int) -> None:
        samples = FewSamples(pixels, classes)
        super().__init__(task, RunData([str(label) for label in range(classes)], samples, samples))

    def shown_images(self, epoch: int, positions: Tensor) -> Tensor:
        return self.step.shown_batch(*next(self.step_inputs(epoch, positions))).images.detach()

    def try_step(self, epoch: int, positions: Tensor) -> tuple[Tensor, Tensor]:
        shown: list[Batch] = []
        self.step.on_batch = shown.append
        self.step(*next(self.step_inputs(epoch, positions)))
        return shown[0].images.detach(), self.step.totals.clone()


def corrupt_labels(labels: Tensor, share: float, classes: int, generator: torch.Generator) -> Tensor:
    """Return `labels` with `share` of them moved to another class, chosen uniformly."""
    chosen = torch.randperm(len(labels), generator=generator)[: round(share * len(labels))]
    shifts = torch.randint(1, classes, chosen.shape, generator=generator)
    corrupted = labels.clone()
    corrupted[chosen] = (labels[chosen] + shifts) % classes
    return corrupted
