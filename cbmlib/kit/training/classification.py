"""The one training loop of every classification regime, for images and volumes."""

import math
import time
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.models import build_model
from cbmlib.kit.regimes import Context
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.compiled import CompiledStep
from cbmlib.kit.training.feeding import Feeder
from cbmlib.kit.training.metrics import classification_metrics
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
    metrics = classification_metrics(scores.numpy(), labels)
    metrics["best_accuracy"] = max(entry.get("accuracy", 0) for entry in history)
    compiled = isinstance(trainer.run_step, CompiledStep) and not trainer.run_step.fell_back
    details = {"train_samples": len(trainer.step.labels), "compiled": compiled}
    return Outcome(
        trainer.classes, history, metrics, scores.argmax(1).numpy(), labels, details, trainer.model
    )


class Trainer:
    def __init__(self, task: Task) -> None:
        self.task, self.device, recipe = task, torch.device(task.device), task.recipe
        dataset = Dataset(task.data)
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
            training_losses=lambda model: F.nll_loss(
                self.predict(model, self.training), self.step.labels, reduction="none"
            ),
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
        self.run_step = CompiledStep(self.step) if task.compile else self.step
        self.checkpoint = Checkpoint(
            task,
            {"model": self.model, "moments": self.optimiser},
            self.regimes,
            rate=None if scales_rates(self.regimes) else partial(base_rate, recipe, self.regimes),
        )

    def start_epoch(self, epoch: int) -> None:
        for regime in self.regimes:
            regime.set_epoch(epoch)
        set_rates(self.optimiser, self.task.recipe, self.regimes, epoch)
        torch.manual_seed(stream_seed(self.task.seed, epoch, "dropout"))
        self.model.train()
        self.step.totals.zero_()

    def step_inputs(self, epoch: int) -> Iterator[tuple[Tensor, ...]]:
        """Yield the arguments of each of the epoch's steps."""
        order = torch.randperm(
            self.context.samples, generator=stream_generator(self.task.seed, epoch, "order")
        )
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
        for inputs in self.step_inputs(epoch):
            self.run_step(*inputs)
        loss, hits = (self.step.totals / self.context.samples).tolist()
        if not math.isfinite(loss):
            raise DivergedError(f"diverged: the loss is {loss} in epoch {epoch + 1}; lower learning_rate")
        first, last = (float(self.optimiser.param_groups[i]["lr"]) for i in (0, -1))
        entry = {
            "epoch": epoch + 1,
            "loss": loss,
            "train_accuracy": 100 * hits,
            "rate": first,
            "last_layer_rate": last,
        }
        return entry | applied_values(self.regimes)

    def evaluate(self) -> Tensor:
        scores = self.predict(self.model, self.scored).cpu()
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
