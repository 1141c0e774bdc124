"""Detection as a kind of task."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cbmlib.kit.classification.kind import Classification, Work
from cbmlib.kit.data.catalog import Entry
from cbmlib.kit.detection import offline
from cbmlib.kit.detection.dataset import DetectionSet, prepare_detection
from cbmlib.kit.models import DETECTORS
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.training.task import Outcome, Task

# One forward pass at 640 px, as ultralytics reports it.
_GFLOP = dict(zip(DETECTORS, (7.7, 24.0, 64.2, 135.0, 246.4), strict=True))
_LAYERS = 75


class Detection(Classification):
    name = data_kind = extra = "detection"
    models = DETECTORS
    augmentations = ("none", "yolo")
    unused_settings = ("label_noise", "evaluate_on", "rate_drops", *Recipe.IMPLIED)
    metric = "map50"
    class_score_title = "AP@0.5 by class"
    pixel_range = (0.0, 1.0)
    has_boxes = True

    def check(self, recipe: Recipe) -> None:
        if recipe.side % 32:
            raise UserError(f"side must be a multiple of 32 for detection, got {recipe.side}")

    def prepare(
        self, entry: Entry, recipe: Recipe, resources: Resources, data: Path, cache: Path
    ) -> DetectionSet:
        return prepare_detection(entry, recipe, resources, data, cache)

    def examples(self, dataset: DetectionSet, recipe: Recipe) -> Tensor:
        return torch.from_numpy(dataset.examples(recipe.side, 2)).movedim(-1, 1) / 255

    def class_means(self, dataset: DetectionSet, recipe: Recipe) -> np.ndarray:
        return dataset.mean_crops(recipe)

    def work(self, recipe: Recipe) -> Work:
        flop = _GFLOP[recipe.model] * 1e9 * (recipe.side / 640) ** 2
        return Work(3 * flop, flop, _LAYERS)

    def rate_text(self, recipe: Recipe) -> str:
        return "linear decay"

    def class_scores(self, record: Record) -> dict[str, list[float | None]]:
        return {"ultralytics": record.details["ap50"], "VOC": record.details["ap50_voc"]}

    def train(self, task: Task) -> Outcome:
        return offline.train(task)
