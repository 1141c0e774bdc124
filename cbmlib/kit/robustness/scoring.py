"""Training what `make robustness` lacks, and scoring the kept models. The scoring runs on the processor."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from cbmlib.kit.analysis.frames import runs_frame
from cbmlib.kit.data.dataset import Dataset, Split
from cbmlib.kit.data.images import to_square
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.results import Results, model_fault
from cbmlib.kit.experiments.running import Runner, stoppable
from cbmlib.kit.inference.saved import SavedModel, load_model
from cbmlib.kit.robustness import cifar10c
from cbmlib.kit.robustness.shifts import SHIFTS
from cbmlib.kit.robustness.stored import (
    UNDISTURBED,
    ShiftScores,
    read_scores,
    write_scores,
)
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import OutOfTime, until
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.augment import normalise

# The disturbed images follow from these two, whatever the arm and its seed.
_SEED = 0
_BATCH = 128
_MEANS = {
    "accuracy": UNDISTURBED,
    "occluded_accuracy": "occluded, mean",
    "corrupted_accuracy": "corrupted, mean",
}


def score_robustness(study: Runner) -> pd.DataFrame:
    """Train the runs that have neither scores nor a model, score them, and return the runs with their scores.

    `accuracy` is the kept model's on undisturbed images, `occluded_accuracy` and `corrupted_accuracy` are
    its means, and `shifts` has every score. A run that is trained but not scored counts as missing.
    """
    request = study.request
    if request.search:
        raise UserError("SEARCH does not apply to robustness; search with another target, and SET the winner")
    if request.dry_run:
        plan_scoring(study)
    elif request.train:
        with stoppable(), suppress(OutOfTime):
            for condition in study.design.conditions:
                _check_data(study, condition)
        _score(study, _unscored(study, study.run()))
    rows = []
    for run in runs_frame(study.results_so_far()).to_dict("records"):
        scores = read_scores(study.design, run["key"]) if run["status"] == "finished" else None
        shifts = scores.with_means() if scores else {}
        run |= {metric: shifts.get(shift, math.nan) for metric, shift in _MEANS.items()}
        if scores:  # The model may have been trained again elsewhere.
            run["hardware"] = scores.hardware
        elif run["status"] != "failed":
            run["status"] = "missing"
        # The record's own history and answers are those of another model.
        rows.append(
            run | {"shifts": shifts, "history": (), "labels": np.zeros(0, int), "best_accuracy": math.nan}
        )
    return pd.DataFrame(rows)


def by_shift(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each run and `shift`, with the `accuracy` under it, and its `curve` and `strength`."""
    names = dict.fromkeys([*_MEANS.values(), *(name for shifts in runs.shifts for name in shifts)])
    known = {shift.name: shift for shift in SHIFTS}
    frames = []
    for name in names:
        about = {"shift": name, "is_summary": name in _MEANS.values(), "published_as": "unpublished"}
        if name in known:
            about |= {
                "curve": f"{known[name].curve}, by {known[name].unit}",
                "strength": known[name].strength,
            }
        frames.append(runs.assign(accuracy=[shifts.get(name, math.nan) for shifts in runs.shifts], **about))
    return pd.concat(frames, ignore_index=True).reindex(
        columns=[*runs, "shift", "is_summary", "curve", "strength"]
    )


def _score(study: Runner, unscored: dict[str, tuple[Condition, Record]]) -> None:
    study.train_lacking_models(unscored.keys())
    with stoppable():
        try:
            for number, (key, (condition, record)) in enumerate(unscored.items(), 1):
                if not model_fault(study.request, key) and study.jobs_of(condition):
                    say(f"[{number}/{len(unscored)}] scoring {record.run.title} on disturbed images")
                    with until(study.request.deadline):
                        scores = _score_run(study, condition, record)
                    write_scores(study.design, scores)
        except OutOfTime:
            say("The time is up. Running this again goes on with the models that are not scored yet.")


def plan_scoring(study: Runner) -> None:
    """Say what robustness needs beyond the missing runs, which are all that a plan counts."""
    results = study.results_so_far()
    unscored = [record for _, record in _unscored(study, results).values()]
    untrained = sum(len(result.runs) - len(result.finished) for result in results.conditions)
    without_model = [record for record in unscored if model_fault(study.request, record.run.key)]
    to_score = len(unscored) + untrained
    if to_score:
        say(
            f"Beyond this plan, robustness scores {to_score} model(s) on {len(SHIFTS)} shifts, "
            f"and trains {len(without_model)} finished run(s) again for lack of a kept model."
        )


def accuracy_under(model: SavedModel, split: Split, disturb: Callable[[Tensor], Tensor]) -> float:
    """Return the accuracy in percent. Every model meets the same disturbed images."""
    # Shuffled, since a split is sorted by class and some shifts paste in pieces of a neighbour.
    order = np.random.default_rng(_SEED).permutation(len(split))
    right = 0
    with torch.random.fork_rng([]):
        for number, positions in enumerate(np.array_split(order, math.ceil(len(order) / _BATCH))):
            torch.manual_seed(_SEED + number)
            pixels = torch.from_numpy(split.read(positions)).movedim(-1, 1)
            right += _count_right(model, disturb(pixels), split.labels[positions])
    return 100 * right / len(split)


def _check_data(study: Runner, condition: Condition) -> None:
    if condition.dataset.kind != "images":
        raise UserError(f"robustness disturbs pictures, and {condition.dataset.label} has none; change DATA")
    if _published_corruptions(study, condition) and study.jobs_of(condition):
        cifar10c.check_classes(study.inputs.dataset(condition).classes)


def _unscored(study: Runner, results: Results) -> dict[str, tuple[Condition, Record]]:
    """Return the finished runs that lack some of their scores, by key."""
    unscored = {}
    for result in results.conditions:
        wanted = {
            cifar10c.shift_name(path.stem, 1) for path in _published_corruptions(study, result.condition)
        }
        for record in result.finished.values():
            scores = read_scores(study.design, record.run.key)
            if scores is None or not wanted <= scores.accuracies.keys():
                unscored[record.run.key] = result.condition, record
    return unscored


def _published_corruptions(study: Runner, condition: Condition) -> list[Path]:
    is_cifar10_test = condition.dataset.name == "cifar10" and condition.recipe.evaluate_on == "test"
    return cifar10c.corruption_files(study.request.data_folder) if is_cifar10_test else []


def _score_run(study: Runner, condition: Condition, record: Record) -> ShiftScores:
    request, dataset = study.request, study.inputs.dataset(condition)
    assert isinstance(dataset, Dataset)
    split = dataset.splits_for(condition.recipe)[1]
    model = load_model(request.model_file(record.run.key), request.regime_files.values())

    accuracies = {UNDISTURBED: accuracy_under(model, split, lambda pixels: pixels)}
    for shift in SHIFTS:
        accuracies[shift.name] = accuracy_under(model, split, shift.disturb)
    side = condition.dataset.stored_side(condition.recipe.side)
    for path in _published_corruptions(study, condition):
        for severity in cifar10c.SEVERITIES:
            accuracies[cifar10c.shift_name(path.stem, severity)] = _published_accuracy(
                model, path, severity, side
            )
    hardware = model.description.hardware or record.hardware
    return ShiftScores(key=record.run.key, hardware=hardware, samples=len(split), accuracies=accuracies)


def _published_accuracy(model: SavedModel, path: Path, severity: int, side: int) -> float:
    images, labels = cifar10c.read_severity(path, severity)
    right = 0
    for start in range(0, len(labels), _BATCH):
        rows = slice(start, start + _BATCH)
        # Shrunk as the test set was, where the model takes less than 32 pixels.
        pixels = np.stack([to_square(Image.fromarray(image), side) for image in images[rows]])
        right += _count_right(model, torch.from_numpy(pixels).movedim(-1, 1), labels[rows])
    return 100 * right / len(labels)


@torch.no_grad()
def _count_right(model: SavedModel, pixels: Tensor, labels: np.ndarray) -> int:
    logits = model(normalise(pixels, model.description.recipe.side))
    return int((logits.argmax(1).numpy() == labels).sum())
