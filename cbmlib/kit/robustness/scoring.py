"""Training what `make robustness` lacks, and scoring the kept models. The scoring runs on the processor."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cbmlib.kit.data.dataset import Dataset, Split
from cbmlib.kit.data.images import to_square
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.kept_models import model_fault
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.experiments.running import stoppable
from cbmlib.kit.experiments.study import Study
from cbmlib.kit.inference.saved import SavedModel, load_model
from cbmlib.kit.robustness import cifar10c
from cbmlib.kit.robustness.shifts import SHIFTS
from cbmlib.kit.robustness.stored import (
    UNDISTURBED,
    ShiftScores,
    read_scores,
    with_shift_scores,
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


def score_robustness(study: Study) -> Results:
    """Train the runs that have neither scores nor a model, score them, and return all stored scores."""
    if study.trial:
        raise UserError("SEARCH does not apply to robustness; search with another target, and SET the winner")
    with stoppable(), suppress(OutOfTime):
        for condition in study.design.conditions:
            _check_data(study, condition)
    request = study.request
    results = study.run()
    if request.dry_run:
        plan_scoring(study)
        return with_shift_scores(results)

    unscored = _unscored(study, results)
    study.train_lacking_models(unscored.keys())

    with stoppable():
        try:
            for number, (condition, record) in enumerate(unscored.values(), 1):
                if not model_fault(request, record) and study.jobs_of(condition):
                    say(f"[{number}/{len(unscored)}] scoring {record.run.title} on disturbed images")
                    with until(request.deadline):
                        scores = _score_run(study, condition, record)
                    write_scores(request, scores)
        except OutOfTime:
            say("The time is up. The same command goes on with the models that are not scored yet.")
    return with_shift_scores(study.results_so_far())


def plan_scoring(study: Study) -> None:
    """Say what robustness needs beyond the missing runs, which are all that a plan counts."""
    results = study.results_so_far()
    unscored = [record for _, record in _unscored(study, results).values()]
    untrained = sum(record is None for result in results.conditions for record in result.runs.values())
    without_model = [record for record in unscored if model_fault(study.request, record)]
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


def _check_data(study: Study, condition: Condition) -> None:
    if condition.dataset.kind != "images":
        raise UserError(f"robustness disturbs pictures, and {condition.dataset.label} has none; change DATA")
    if _published_corruptions(study, condition) and not study.request.dry_run and study.jobs_of(condition):
        cifar10c.check_classes(study.inputs.dataset(condition).classes)


def _unscored(study: Study, results: Results) -> dict[str, tuple[Condition, Record]]:
    """Return the finished runs that lack some of their scores, by key."""
    unscored = {}
    for result in results.conditions:
        wanted = {cifar10c.shift_name(path, 1) for path in _published_corruptions(study, result.condition)}
        for record in result.finished.values():
            scores = read_scores(study.request, record)
            if scores is None or not wanted <= scores.accuracies.keys():
                unscored[record.run.key] = result.condition, record
    return unscored


def _published_corruptions(study: Study, condition: Condition) -> list[Path]:
    is_cifar10_test = condition.dataset.name == "cifar10" and condition.recipe.evaluate_on == "test"
    return cifar10c.corruption_files(study.request.data_folder) if is_cifar10_test else []


def _score_run(study: Study, condition: Condition, record: Record) -> ShiftScores:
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
            accuracies[cifar10c.shift_name(path, severity)] = _published_accuracy(model, path, severity, side)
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
