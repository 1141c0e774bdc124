"""Detection as a kind of task."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbmlib.kit.data.catalog import Entry
from cbmlib.kit.detection.dataset import DetectionSet, prepare_detection
from cbmlib.kit.detection.offline import keep_ultralytics_offline
from cbmlib.kit.models import DETECTORS
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.training.interface import Outcome, Task
from cbmlib.kit.training.kind import PROBE_SETTINGS, TaskKind, Trial, Work

# One forward pass at 640 px, as ultralytics reports it.
_GFLOP = dict(zip(DETECTORS, (7.7, 24.0, 64.2, 135.0, 246.4), strict=True))
_LAYERS = 75
_CLASSIFIERS_SETTINGS = (
    "label_noise",
    "evaluate_on",
    "hold_out_validation",
    "rate_drops",
    "rate_schedule",
    "nesterov",
    "label_smoothing",
    "class_weights",
    "normalisation",
    "freeze_statistics",
    "fit_head",
)


class Detection(TaskKind):
    name = "detection"
    data_kind = "detection"
    extra = "detection"
    models = DETECTORS
    augmentations = ("none", "yolo")
    unused_settings = (*_CLASSIFIERS_SETTINGS, *PROBE_SETTINGS)
    metric = "map50"
    metrics = ("map50", "map50_voc")
    pixel_range = (0.0, 1.0)
    has_boxes = True

    def check(self, recipe: Recipe, regimes: Sequence[str] = ()) -> None:
        super().check(recipe, regimes)
        if recipe.side % 32:
            raise UserError(f"side must be a multiple of 32 for detection, got {recipe.side}")

    def prepare(
        self, entry: Entry, recipe: Recipe, resources: Resources, data: Path, cache: Path
    ) -> DetectionSet:
        return prepare_detection(entry, recipe, resources, data, cache)

    def examples(self, dataset: DetectionSet, recipe: Recipe) -> np.ndarray:
        return dataset.examples(recipe.side, 2)

    def class_means(self, dataset: DetectionSet, recipe: Recipe) -> np.ndarray:
        return dataset.mean_crops(recipe)

    def work(self, recipe: Recipe) -> Work:
        flop = _GFLOP[recipe.model] * 1e9 * (recipe.side / 640) ** 2
        return Work(3 * flop, flop, _LAYERS)

    def rate_text(self, recipe: Recipe) -> str:
        return "linear decay"

    def train(self, task: Task) -> Outcome:
        keep_ultralytics_offline(task.data / "ultralytics")
        from cbmlib.kit.detection import trainer

        return trainer.train(task)

    def trial(self, task: Task, pixels: np.ndarray, classes: int) -> Trial:
        keep_ultralytics_offline(task.data / "ultralytics")
        from cbmlib.kit.detection.trial import DetectionTrial

        context = self.context(task.recipe, classes, len(pixels))
        return DetectionTrial(task, pixels, replace(context, class_similarity=task.class_similarity()))
