"""ultralytics' trainer as one of our runs: exact resume, no integrations, the last epoch scored."""

import math
import time
from copy import copy
from typing import Any

import numpy as np
import torch
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.nn.tasks import torch_safe_load

from cbmlib.kit.detection.curriculum import CurriculumTrainer
from cbmlib.kit.detection.dataset import DetectionSet
from cbmlib.kit.detection.loader import EpochLoader, SampleDataset
from cbmlib.kit.detection.voc_metric import average_precisions
from cbmlib.kit.regimes import Context
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.epochs import clear_means, regime_states
from cbmlib.kit.training.task import DivergedError, Epoch, Outcome, Task, applied_values

_IMAGES_WITH_STORED_BOXES, _STORED_BOXES = 4, 20
_MOST_LOADER_WORKERS = 8
_NO_AUGMENTATION = dict.fromkeys(("hsv_h", "hsv_s", "hsv_v", "translate", "scale", "fliplr", "mosaic"), 0.0)


class RecordingValidator(DetectionValidator):
    """Keeps each image's detections, for the VOC protocol and for Figure 7."""

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self.detections: dict[str, np.ndarray] = {}

    def update_metrics(self, predictions: list[dict[str, torch.Tensor]], batch: dict[str, Any]) -> None:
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
        self.task, self.regime_options, self.dataset = task, task.regimes, DetectionSet(task.data)
        self.history: list[Epoch] = []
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
        super().__init__(overrides=arguments | (_NO_AUGMENTATION if recipe.augmentation == "none" else {}))
        torch.set_num_threads(threads)  # ultralytics has changed it.
        self.callbacks.clear()  # Telemetry, and every logger that happens to be installed.

    def outcome(self) -> Outcome:
        samples, box = self.dataset.split("test", self.task.recipe), self.validator.metrics.box
        detections = [self.validator.detections[sample.path] for sample in samples]
        classes = len(self.dataset.classes)
        by_voc = average_precisions(detections, [sample.boxes for sample in samples], classes)
        by_ultralytics = dict(zip(map(int, box.ap_class_index), map(float, box.ap50), strict=True))
        metrics = {
            "map50": self.history[-1]["map50"],
            "map50_voc": float(np.mean([value for value in by_voc if value is not None] or 0)),
            "best_map50": max(epoch.get("map50", 0) for epoch in self.history),
        }
        details = {
            "train_samples": len(self.train_loader.dataset),
            "protocol": self.dataset.protocol,
            "ap50": [by_ultralytics.get(label) for label in range(classes)],
            "ap50_voc": by_voc,
            "boxes": [
                found[:_STORED_BOXES].round(4).tolist() for found in detections[:_IMAGES_WITH_STORED_BOXES]
            ],
        }
        return Outcome(
            self.dataset.classes,
            self.history,
            metrics,
            details=details,
            model=self.ema.ema,
            regime_states=regime_states(self.regimes),
        )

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
        path, source = self.task.weights, None
        if path is not None:
            try:
                saved = torch_safe_load(str(path), safe_only=True)[0]
                source = (saved.get("ema") or saved["model"]).float()
            except Exception as error:
                raise UserError(f"{path} is not a whole ultralytics checkpoint; download it again") from error
        self.model = self.get_model(cfg=self.args.model, weights=source, verbose=False)
        if source is not None:
            # ultralytics loads whatever happens to fit, and leaves the rest random.
            shapes = {name: tensor.shape for name, tensor in source.named_parameters()}
            body = self.model.model[:-1].named_parameters(prefix="model")
            if any(shapes.get(name) != tensor.shape for name, tensor in body):
                raise UserError(
                    f"{path} holds the weights of another model than {self.task.recipe.model}; replace it"
                )

    def start_regimes(self) -> None:
        clear_means(self.regimes)
        super().start_regimes()
        self.train_loader.dataset.epoch, self.epoch_started = self.epoch, time.perf_counter()

    def validate(self) -> tuple[dict[str, float], None]:
        losses = {name: float(value) for name, value in self.tloss.items()}
        if not math.isfinite(loss := sum(losses.values())):
            raise DivergedError(
                f"diverged: the loss is {loss} in epoch {self.epoch + 1}; lower learning_rate"
            )
        first, last = (self.optimizer.param_groups[i]["lr"] for i in (0, -1))
        entry = {
            "epoch": self.epoch + 1,
            "loss": loss,
            "rate": first,
            "last_layer_rate": last,
            "samples": len(self.train_loader.dataset),
            "steps": len(self.train_loader),
        } | applied_values(self.regimes)
        if self.epoch + 1 == self.epochs or (self.epoch + 1) % self.task.recipe.evaluate_every == 0:
            entry["map50"] = self.validator(self)["metrics/mAP50(B)"]
        self.history.append(entry | {"seconds": time.perf_counter() - self.epoch_started})
        return self.metrics, None

    def save_model(self) -> bool:
        self.checkpoint.end_epoch(self.history)
        return False

    def resume_training(self, _: object) -> None:
        parts = {"model": self.model, "average": self.ema.ema, "moments": self.optimizer}
        self.checkpoint = Checkpoint(self.task, parts, self.regimes)
        self.history = self.checkpoint.restore()
        self.start_epoch = len(self.history)
        self.ema.updates = self.start_epoch * len(self.train_loader)  # One for each batch.

    def final_eval(self) -> None:
        """Skipped: it would score the epoch that did best on the test set."""
