"""The one training loop of every classification regime, for images and volumes."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib.kit.classification.scoring import Scorer
from cbmlib.kit.compiled.step import CompiledStep
from cbmlib.kit.models import build_model
from cbmlib.kit.regimes import Context
from cbmlib.kit.regimes.untouched import untouched
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.epochs import applied_values, chosen_samples, regime_states, start_regimes
from cbmlib.kit.training.feeding import Feeder, RunData, batch_sizes
from cbmlib.kit.training.hooks import transformed_pixels
from cbmlib.kit.training.interface import DivergedError, Epoch, Outcome, Task
from cbmlib.kit.training.metrics import confidence_bins
from cbmlib.kit.training.optimiser import base_rate, build_optimiser, scales_rates, set_rates
from cbmlib.kit.training.statistics import has_masked_statistics
from cbmlib.kit.training.step import Step
from cbmlib.kit.training.streams import stream_generator, stream_seed


def train(task: Task) -> Outcome:
    """Train `task` to its last epoch, going on from its checkpoint if there is one."""
    trainer = Trainer(task)
    history = trainer.checkpoint.restore()
    for epoch in range(len(history), task.recipe.epochs):
        started = time.perf_counter()
        entry = trainer.train_epoch(epoch)
        if task.scores_after(epoch):
            log_probabilities = trainer.evaluate(last=epoch + 1 == task.recipe.epochs)
            correct = log_probabilities.argmax(1) == trainer.data.scored.labels
            entry["accuracy"] = 100 * float(correct.mean())
        history.append(entry | {"seconds": time.perf_counter() - started})
        trainer.checkpoint.end_epoch(history)
    outcome = trainer.outcome(history, log_probabilities)
    return trainer.with_model(outcome) if task.wants_model else outcome


class Trainer:
    def __init__(self, task: Task, data: RunData | None = None) -> None:
        """`data` stands in for the task's own."""
        self.task = task
        self.device = torch.device(task.device)
        self.data = data or RunData.of(task)
        self.training = Feeder(self.data.training, self.device)
        self.labels, self.context = self._labels_and_context()
        self.model = self._build_model()
        self.regimes = task.build_regimes(self.context)
        for regime in self.regimes:
            regime.attach(self.model)

        example, _ = next(self.training.batches(2))
        recipe = task.recipe
        self.optimiser = build_optimiser(self.model, recipe, self.regimes, normalise(example, recipe.side))
        self.step = Step(self.model, self.regimes, self.optimiser, self.context, self.labels, task.precision)
        self.scorer = Scorer(self.data, self.context, self.step.autocast)
        self.checkpoint = Checkpoint(
            task,
            {"model": self.model, "moments": self.optimiser},
            self.regimes,
            rate=None if scales_rates(self.regimes) else partial(base_rate, recipe, self.regimes),
        )
        compiles = task.compile and all(regime.compilable for regime in self.regimes)
        self.run_step = CompiledStep(self.step, self.checkpoint.save) if compiles else self.step

    def start_epoch(self, epoch: int) -> None:
        start_regimes(self.regimes, epoch)
        set_rates(self.optimiser, self.task.recipe, self.regimes, epoch)
        torch.manual_seed(stream_seed(self.task.seed, epoch, "dropout"))
        self.model.train()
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
        chosen = self.samples_of(epoch)
        # Batch norm cannot train on one sample. Twice that sample has the same mean loss.
        order = chosen.repeat(2) if len(chosen) == 1 else chosen
        for inputs in self.step_inputs(epoch, order):
            self.run_step(*inputs)
        loss, share_right = (self.step.totals / len(order)).tolist()
        if not math.isfinite(loss):
            raise DivergedError(f"diverged: the loss is {loss} in epoch {epoch + 1}; lower learning_rate")
        entry = {
            "epoch": epoch + 1,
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
                self.scorer.refresh_statistics(self.model, self.training)
            return self.scorer.finite_predictions(self.model, self.scorer.scored)

    def outcome(self, history: list[Epoch], log_probabilities: np.ndarray) -> Outcome:
        labels, step = self.data.scored.labels, self.run_step
        metrics = self.scorer.metrics(self.model, log_probabilities)
        metrics["best_accuracy"] = max(entry.get("accuracy", 0) for entry in history)
        details = self.data.details() | {
            "compiled": isinstance(step, CompiledStep) and step.compiled,
            "replayed": isinstance(step, CompiledStep) and step.replayed,
            "confidence_bins": confidence_bins(log_probabilities, labels),
        }
        return Outcome(self.data.classes, history, metrics, log_probabilities.argmax(1), labels, details)

    def with_model(self, outcome: Outcome) -> Outcome:
        """Add the model. If it was scored with the statistics of masked images, it first gets clean ones."""
        model, scorer, metrics = self.model, self.scorer, None
        if not self.task.recipe.refresh_statistics and has_masked_statistics(model, self.regimes):
            scorer.refresh_statistics(model, self.training)
            metrics = scorer.metrics(model, scorer.finite_predictions(model, scorer.scored))
        return replace(outcome, model=model, model_metrics=metrics, regime_states=regime_states(self.regimes))

    def _training_losses(self, model: nn.Module) -> Tensor:
        with untouched(model):
            return F.nll_loss(self.scorer.predict(model, self.training), self.labels, reduction="none")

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

    def _build_model(self) -> nn.Module:
        torch.manual_seed(stream_seed(self.task.seed, 0, "weights"))
        model = build_model(self.task.recipe, self.context.classes, self.task.weights).to(self.device)
        if len(self.context.shape) == 2:
            for parameter in model.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        return model


def corrupt_labels(labels: Tensor, share: float, classes: int, generator: torch.Generator) -> Tensor:
    """Return `labels` with `share` of them moved to another class, chosen uniformly."""
    chosen = torch.randperm(len(labels), generator=generator)[: round(share * len(labels))]
    shifts = torch.randint(1, classes, chosen.shape, generator=generator)
    corrupted = labels.clone()
    corrupted[chosen] = (labels[chosen] + shifts) % classes
    return corrupted
