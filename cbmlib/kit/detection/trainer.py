"""ultralytics' trainer as one of our runs: exact resume, no integrations, the last epoch scored."""

from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.models.yolo.detect import DetectionValidator

from cbmlib.kit.detection.curriculum import CurriculumTrainer
from cbmlib.kit.detection.dataset import DetectionSet
from cbmlib.kit.detection.loader import EpochLoader, SampleDataset
from cbmlib.kit.detection.scoring import average_precisions
from cbmlib.kit.models import detectors
from cbmlib.kit.regimes import Context
from cbmlib.kit.regimes.untouched import untouched
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.epochs import Epochs, check_finite
from cbmlib.kit.training.hooks import applied_values, clear_means, regime_states
from cbmlib.kit.training.interface import Outcome, Task
from cbmlib.kit.training.precision import loss_scaler
from cbmlib.kit.training.statistics import has_masked_statistics, measuring_batches, refresh_statistics

_IMAGES_WITH_STORED_BOXES, _STORED_BOXES = 4, 20
_MOST_LOADER_WORKERS = 8
_NO_AUGMENTATION = dict.fromkeys(("hsv_h", "hsv_s", "hsv_v", "translate", "scale", "fliplr", "mosaic"), 0.0)


def train(task: Task) -> Outcome:
    """Train `task` to its last epoch, going on from its checkpoint if there is one."""
    trainer = RunTrainer(task)
    trainer.train()
    outcome = trainer.outcome()
    return trainer.with_model(outcome) if task.wants_model else outcome


class RecordingValidator(DetectionValidator):
    """Keeps each image's detections, for the VOC protocol and for Figure 7."""

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self.detections: dict[str, np.ndarray] = {}

    def update_metrics(self, predictions: list[dict[str, Tensor]], batch: dict[str, Any]) -> None:
        for position, prediction in enumerate(predictions):
            image = self._prepare_batch(position, batch)
            corners = self.scale_preds(prediction, image)["bboxes"].float().cpu().numpy()
            columns = [prediction[name].float().cpu().numpy() for name in ("cls", "conf")]
            self.detections[image["im_file"]] = np.column_stack(
                [*columns, corners / np.tile(image["ori_shape"][::-1], 2)]
            )
        super().update_metrics(predictions, batch)


class RunTrainer(CurriculumTrainer):
    def __init__(self, task: Task) -> None:
        self.task = task
        self.regime_options = task.regimes
        self.dataset = DetectionSet(task.data)
        recipe, threads = task.recipe, torch.get_num_threads()
        arguments = {
            "model": f"{recipe.model}.yaml",
            "data": "checked by cbmlib",
            "project": str(task.checkpoint.parent),
            "name": "ultralytics",
            "exist_ok": True,
            "device": "cpu" if task.device == "cpu" else "0",
            "amp": "bf16" if task.precision == "bf16" else False,
            "seed": task.seed,
            "imgsz": recipe.side,
            "epochs": recipe.epochs,
            "batch": recipe.batch_size,
            "nbs": recipe.batch_size,  # No gradients are carried across batches or epochs.
            "optimizer": recipe.optimizer,
            "lr0": recipe.learning_rate,
            "momentum": recipe.momentum,
            "weight_decay": recipe.weight_decay,
            "warmup_epochs": recipe.warmup_epochs,
            "warmup_bias_lr": 0.0,
            "close_mosaic": recipe.epochs // 10,
            "workers": _MOST_LOADER_WORKERS,
            "patience": 0,
            "plots": False,
        }
        if recipe.augmentation == "none":
            arguments |= _NO_AUGMENTATION
        super().__init__(overrides=arguments)
        torch.set_num_threads(threads)  # ultralytics has changed it.
        self.callbacks.clear()  # Telemetry, and every logger that happens to be installed.

    def outcome(self) -> Outcome:
        by_voc, box = self._voc_precisions(), self.validator.metrics.box
        by_ultralytics = dict(zip(map(int, box.ap_class_index), map(float, box.ap50), strict=True))
        metrics = {
            "map50": self.history[-1]["map50"],
            "map50_voc": _mean(by_voc),
            "best_map50": max(epoch.get("map50", 0) for epoch in self.history),
        }
        pictured = self._detections()[:_IMAGES_WITH_STORED_BOXES]
        details = {
            "train_samples": len(self.train_loader.dataset),
            "protocol": self.dataset.protocol,
            "ap50": [by_ultralytics.get(label) for label in range(len(by_voc))],
            "ap50_voc": by_voc,
            "boxes": [found[:_STORED_BOXES].round(4).tolist() for found in pictured],
        }
        if self.dataset.left_out:
            details["left_out"] = self.dataset.left_out
        if self.dataset.notes:
            details["data_notes"] = self.dataset.notes
        return Outcome(self.dataset.classes, self.history, metrics, details=details)

    def with_model(self, outcome: Outcome) -> Outcome:
        """Add the moving average, which is what is scored, with the statistics of unmasked images."""
        model, metrics = self.ema.ema, None
        if not self.task.recipe.refresh_statistics and has_masked_statistics(model, self.regimes):
            self._refresh_statistics()
            metrics = {"map50": self._score(), "map50_voc": _mean(self._voc_precisions())}
        return replace(outcome, model=model, model_metrics=metrics, regime_states=regime_states(self.regimes))

    def _score(self) -> float:
        return float(self.validator(self)["metrics/mAP50(B)"])

    def _detections(self) -> list[np.ndarray]:
        """Return what the model found in each test image when it was last scored."""
        samples = self.dataset.split("test", self.task.recipe)
        return [self.validator.detections[sample.path] for sample in samples]

    def _voc_precisions(self) -> list[float | None]:
        truths = [sample.boxes for sample in self.dataset.split("test", self.task.recipe)]
        return average_precisions(self._detections(), truths, len(self.dataset.classes))

    def _refresh_statistics(self) -> None:
        """Measure them on the training pictures as a kept detector is given pictures: whole, and padded."""
        recipe = self.task.recipe
        samples = self.dataset.split("train", recipe)

        def images_at(positions: Tensor) -> Tensor:
            pictures = [samples[position].picture() for position in positions.tolist()]
            images = [detectors.letterbox(picture, recipe.side) for picture in pictures]
            return torch.stack(images).to(self.device)

        refresh_statistics(self.ema.ema, map(images_at, measuring_batches(len(samples), recipe.batch_size)))

    def regime_context(self) -> Context:
        recipe, samples = self.task.recipe, len(self.train_loader.dataset)
        shape, similarity = (recipe.side, recipe.side), self.task.class_similarity()
        return Context(
            recipe, self.data["nc"], samples, shape, self.device, detection=True, class_similarity=similarity
        )

    def get_dataset(self) -> dict[str, Any]:
        names = dict(enumerate(self.dataset.classes))
        return {"train": "train", "val": "test", "names": names, "nc": len(names), "channels": 3}

    def get_dataloader(self, split: str, batch_size: int, rank: int, mode: str) -> EpochLoader:
        training, recipe = mode == "train", self.task.recipe
        if training and batch_size != recipe.batch_size:
            raise UserError(
                f"a batch of {recipe.batch_size} does not fit in memory; lower batch_size or JOBS"
            )
        dataset = SampleDataset(
            self.dataset.split(split, recipe),
            self.task.seed,
            data=self.data,
            hyp=self.args,
            imgsz=recipe.side,
            batch_size=batch_size,
            augment=training,
            rect=not training,
            pad=0.0 if training else 0.5,
        )
        return EpochLoader(dataset, batch_size, self.args.workers, training)

    def get_validator(self) -> RecordingValidator:
        return RecordingValidator(self.test_loader, save_dir=self.save_dir, args=copy(self.args))

    def setup_model(self) -> None:
        path = self.task.weights
        source = None if path is None else detectors.pretrained(self.task.recipe.model, path)
        self.model = self.get_model(cfg=self.args.model, weights=source, verbose=False)

    def start_regimes(self) -> None:
        clear_means(self.regimes)
        super().start_regimes()
        self.train_loader.dataset.epoch = self.epoch

    def validate(self) -> tuple[dict[str, float], None]:
        loss = sum(float(term) for term in self.tloss.values())
        check_finite({"loss": loss}, self.epoch)
        entry = {
            "loss": loss,
            "rate": self.optimizer.param_groups[0]["lr"],
            "last_layer_rate": self.optimizer.param_groups[-1]["lr"],
            "samples": len(self.train_loader.dataset),
            "steps": len(self.train_loader),
        } | applied_values(self.regimes)
        if self.task.scores_after(self.epoch):
            # Refreshed statistics stay only after the last epoch.
            with nullcontext() if self.epoch + 1 == self.epochs else untouched(self.ema.ema):
                if self.task.recipe.refresh_statistics:
                    self._refresh_statistics()
                entry["map50"] = self._score()
        self.log.end(entry)
        return self.metrics, None

    def save_model(self) -> bool:
        """Skipped: `validate` has saved our own checkpoint."""
        return False

    def resume_training(self, _: object) -> None:
        parts = {"model": self.model, "average": self.ema.ema, "moments": self.optimizer}
        if self.task.precision == "fp16":
            # Not by the argument `amp`, whose check downloads a model.
            self.amp, self.scaler = True, loss_scaler(self.device, "fp16")
            torch.set_autocast_dtype(self.device.type, torch.float16)
        self.log = Epochs(Checkpoint(self.task, parts, self.regimes, scaler=self.scaler))
        self.history = self.log.history
        self.start_epoch = len(self.history)
        self.ema.updates = self.start_epoch * len(self.train_loader)  # One for each batch.

    def final_eval(self) -> None:
        """Skipped: it would score the epoch that did best on the test set."""


def _mean(precisions: list[float | None]) -> float:
    known = [value for value in precisions if value is not None]
    return float(np.mean(known)) if known else 0.0
