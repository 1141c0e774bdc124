"""The one training loop of every classification regime, for images and volumes."""

import math
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib.kit.compiled.step import CompiledStep
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.models import build_model
from cbmlib.kit.regimes import Context
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.epochs import chosen_samples, regime_states, start_regimes
from cbmlib.kit.training.feeding import Feeder, batch_sizes
from cbmlib.kit.training.metrics import accuracies, classification_metrics
from cbmlib.kit.training.optimiser import base_rate, build_optimiser, scales_rates, set_rates
from cbmlib.kit.training.step import Step
from cbmlib.kit.training.task import (
    DivergedError,
    Epoch,
    Outcome,
    Task,
    applied_values,
    stream_generator,
    stream_seed,
)

_GPU_EVALUATION_PIXELS = 2**21


def train(task: Task) -> Outcome:
    """Train `task` to its last epoch, going on from its checkpoint if there is one."""
    trainer, recipe = Trainer(task), task.recipe
    history = trainer.restore()
    for epoch in range(len(history), recipe.epochs):
        started, last = time.perf_counter(), epoch == recipe.epochs - 1
        entry = trainer.train_epoch(epoch)
        if last or (epoch + 1) % recipe.evaluate_every == 0:
            scores = trainer.evaluate()
            entry["accuracy"] = 100 * float((scores.argmax(1).numpy() == trainer.scored.split.labels).mean())
        history.append(entry | {"seconds": time.perf_counter() - started})
        trainer.checkpoint.end_epoch(history)
    labels = trainer.scored.split.labels
    metrics = classification_metrics(scores.numpy(), labels) | trainer.validation_metrics()
    metrics["best_accuracy"] = max(entry.get("accuracy", 0) for entry in history)
    fast = trainer.run_step
    details = {
        "train_samples": len(trainer.step.labels),
        "class_counts": np.bincount(trainer.training.split.labels, minlength=len(trainer.classes)).tolist(),
        "compiled": isinstance(fast, CompiledStep) and fast.compiled,
        "replayed": isinstance(fast, CompiledStep) and fast.replayed,
    }
    return Outcome(
        trainer.classes,
        history,
        metrics,
        scores.argmax(1).numpy(),
        labels,
        details,
        trainer.model,
        regime_states(trainer.regimes),
    )


class Trainer:
    def __init__(self, task: Task) -> None:
        self.task, self.device, recipe = task, torch.device(task.device), task.recipe
        self.dataset = dataset = Dataset(task.data)
        self.classes = dataset.classes
        self.training, self.scored = (Feeder(split, self.device) for split in dataset.splits_for(recipe))
        true_labels = torch.from_numpy(self.training.split.labels)
        labels = corrupt_labels(
            true_labels, recipe.label_noise, len(self.classes), stream_generator(task.seed, 0, "labels")
        )
        self.context = Context(
            recipe,
            len(self.classes),
            len(labels),
            dataset.image_shape(recipe),
            self.device,
            class_similarity=task.class_similarity(),
            corrupted=(labels != true_labels).to(self.device),
            training_losses=self.training_losses,
            labels=labels.to(self.device),
        )

        torch.manual_seed(stream_seed(task.seed, 0, "weights"))
        self.model = build_model(recipe, len(self.classes), task.weights).to(self.device)
        if len(self.context.shape) == 2:
            for parameter in self.model.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        self.regimes = task.build_regimes(self.context)
        for regime in self.regimes:
            regime.attach(self.model)
        example = normalise(next(self.training.batches(2))[0], recipe.side)
        self.optimiser = build_optimiser(self.model, recipe, self.regimes, example)
        self.step = Step(
            self.model, self.regimes, self.optimiser, self.context, labels.to(self.device), task.precision
        )
        self.checkpoint = Checkpoint(
            task,
            {"model": self.model, "moments": self.optimiser},
            self.regimes,
            rate=None if scales_rates(self.regimes) else partial(base_rate, recipe, self.regimes),
        )
        self.run_step = CompiledStep(self.step, self.checkpoint.save) if task.compile else self.step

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
        order = self.samples_of(epoch) if order is None else order
        home = "cpu" if self.device.type == "meta" else self.device
        streams = [
            (count, stream_generator(self.task.seed, epoch, name, home))
            for name, count in self.step.random_numbers().items()
        ]
        for pixels, indices in self.training.batches(self.task.recipe.batch_size, order):
            for regime in self.regimes:
                pixels = regime.transform_pixels(pixels)
            noises = [
                torch.rand(len(indices), count, generator=g, device=self.device) for count, g in streams
            ]
            yield pixels, indices, *noises

    def train_epoch(self, epoch: int) -> Epoch:
        self.start_epoch(epoch)
        chosen = self.samples_of(epoch)
        # Batch norm cannot train on one sample. Twice that sample has the same mean loss.
        order = chosen.repeat(2) if len(chosen) == 1 else chosen
        for inputs in self.step_inputs(epoch, order):
            self.run_step(*inputs)
        loss, hits = (self.step.totals / len(order)).tolist()
        if not math.isfinite(loss):
            raise DivergedError(f"diverged: the loss is {loss} in epoch {epoch + 1}; lower learning_rate")
        first, last = (float(self.optimiser.param_groups[i]["lr"]) for i in (0, -1))
        entry = {
            "epoch": epoch + 1,
            "loss": loss,
            "train_accuracy": 100 * hits,
            "rate": first,
            "last_layer_rate": last,
            "samples": len(chosen),
            "steps": len(batch_sizes(len(order), self.task.recipe.batch_size)),
        }
        return entry | applied_values(self.regimes)

    def training_losses(self, model: nn.Module) -> Tensor:
        modes = {module: module.training for module in model.modules()}
        losses = F.nll_loss(self.predict(model, self.training), self.step.labels, reduction="none")
        for module, mode in modes.items():
            module.training = mode
        return losses

    def validation_metrics(self) -> dict[str, float]:
        """Score the data's own validation split, unless that is what the run is scored on."""
        recipe = self.task.recipe
        if recipe.evaluate_on != "test" or not self.dataset.count("validation"):
            return {}
        split = self.dataset.splits_for(recipe.model_copy(update={"evaluate_on": "validation"}))[1]
        predictions = self.evaluate(Feeder(split, self.device)).argmax(1).numpy()
        return {f"validation_{name}": value for name, value in accuracies(predictions, split.labels).items()}

    def evaluate(self, feeder: Feeder | None = None) -> Tensor:
        scores = self.predict(self.model, feeder or self.scored).cpu()
        if not scores.isfinite().all():
            raise DivergedError("diverged: the model's output is not finite; lower learning_rate")
        return scores

    @torch.no_grad()
    def predict(self, model: nn.Module, feeder: Feeder) -> Tensor:
        """Return log-probabilities for a whole split, with no masking and no augmentation."""
        recipe = self.task.recipe
        large = _GPU_EVALUATION_PIXELS // math.prod(self.context.shape) if self.device.type == "cuda" else 0
        model.eval()
        with self.step.autocast():
            logits = [
                model(normalise(pixels, recipe.side))
                for pixels, _ in feeder.batches(max(recipe.batch_size, large))
            ]
        return torch.cat(logits).float().log_softmax(1)

    def save(self, history: list[Epoch]) -> None:
        self.checkpoint.note(history)
        self.checkpoint.save()

    def restore(self) -> list[Epoch]:
        return self.checkpoint.restore()


def corrupt_labels(labels: Tensor, share: float, classes: int, generator: torch.Generator) -> Tensor:
    """Return `labels` with `share` of them moved to another class, chosen uniformly."""
    chosen = torch.randperm(len(labels), generator=generator)[: round(share * len(labels))]
    corrupted = labels.clone()
    corrupted[chosen] = (
        labels[chosen] + torch.randint(1, classes, chosen.shape, generator=generator)
    ) % classes
    return corrupted
