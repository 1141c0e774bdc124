"""What each arm does to a training image over the epochs, for the notebooks' pictures."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cbmlib.kit.data.catalog import is_present
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.running import Runner
from cbmlib.kit.regimes import Regime, overrides
from cbmlib.kit.support.clock import OutOfTime
from cbmlib.kit.training.interface import Task
from cbmlib.kit.training.rehearsal import start_trial, trying

_COLUMNS, _MOST_ROWS = 6, 12
# A standardised volume is shown from this many deviations below its mean to as many above.
_VOLUME_RANGE = 2.5


class View(NamedTuple):
    epoch: int  # from 1
    picture: np.ndarray  # (H, W, 3) in [0, 1]; the middle slice of a volume
    applied: dict[str, float]


def preview(runner: Runner) -> dict[str, list[View]]:
    """Return a row of views for each arm, on the data that is trained first; none if that cannot be had."""
    first = runner.planned_runs()[0]
    if not first.epochs_left and not is_present(first.condition.dataset, runner.request.data_folder):
        return {}
    column = [condition for condition in runner.design.conditions if condition.pair == first.condition.pair]
    rows = {}
    with suppress(OutOfTime):
        for condition in column[:_MOST_ROWS]:
            if jobs := runner.jobs_of(condition):
                task, dataset = jobs[condition.seeds[0]].task(), runner.inputs.dataset(condition)
                rows[condition.arm.label] = _views(condition, task, dataset)
    return {label: views for label, views in rows.items() if views}


def _views(condition: Condition, task: Task, dataset: Any) -> list[View]:
    """Return what the untrained model is shown in a few of the epochs."""
    pixels = condition.kind.examples(dataset, condition.recipe)
    positions = torch.arange(len(pixels))
    views = []
    with trying(task):
        trial = start_trial(condition.kind, task, pixels, len(dataset.classes))
        if trial is None:
            return []
        for epoch in _shown_epochs(condition.recipe.epochs):
            trial.start_epoch(epoch)
            if any(map(_follows_the_training, trial.regimes)):
                images, _ = trial.try_step(epoch, positions)
            else:  # The rest of the step could not change a picture, and is slow on a large model.
                images = trial.shown_images(epoch, positions)
            for regime in trial.regimes:
                images = regime.illustrate(images)
            picture = _picture(images[0], condition.kind.pixel_range)
            views.append(View(epoch + 1, picture, _leading_values(trial.regimes)))
    return views


def _follows_the_training(regime: Regime) -> bool:
    """Return whether what the regime does to images can depend on the model, or on its losses."""
    sees_the_step = overrides(type(regime), "attach") or overrides(type(regime), "transform_loss")
    return sees_the_step and regime.changes_images()


def _shown_epochs(epochs: int) -> list[int]:
    last = epochs - 1
    spread = np.linspace(0, last, _COLUMNS - 1).round().astype(int).tolist()
    return sorted({min(2, last), *spread})


def _leading_values(regimes: list[Regime]) -> dict[str, float]:
    """Return the first of the values that each regime applied."""
    values = {}
    for regime in regimes:
        if regime.previewable and (applied := regime.applied()):
            name = next(iter(applied))
            values[name] = applied[name]
    return values


def _picture(image: Tensor, pixel_range: tuple[float, float]) -> np.ndarray:
    if image.ndim == 4:
        image = image[..., image.shape[-1] // 2].expand(3, -1, -1) / _VOLUME_RANGE
    low, high = pixel_range
    return ((image - low) / (high - low)).movedim(0, -1).clamp(0, 1).numpy()
