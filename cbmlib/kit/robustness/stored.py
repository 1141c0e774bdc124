"""Each run's stored accuracies under the shifts, and joining them to its record."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import ValidationError

from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.robustness import cifar10c
from cbmlib.kit.robustness.shifts import CORRUPTED, OCCLUDED, SHIFTS
from cbmlib.kit.store.record import Frozen, Record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text

_EXPERIMENT = "robustness"
UNDISTURBED = "none"


class ShiftScores(Frozen):
    format: Literal[1] = 1
    key: str  # of the run
    hardware: str  # on which the scored model was trained
    samples: int
    accuracies: dict[str, float]  # in percent, by the name of the shift

    def with_means(self) -> dict[str, float]:
        """Return the accuracies, led by the undisturbed one and by each group's mean."""
        groups = {f"{group}, mean": [s.name for s in SHIFTS if s.group == group] for group in _METRICS}
        published = [name for name in self.accuracies if name.startswith(cifar10c.NAME)]
        if published:
            for severity in cifar10c.SEVERITIES:
                names = [name for name in published if name.endswith(f"severity {severity}")]
                groups[severity_mean(severity)] = names
        means = {mean: fmean(self.accuracies[name] for name in names) for mean, names in groups.items()}
        return {UNDISTURBED: self.accuracies[UNDISTURBED]} | means | self.accuracies


# What a claim calls each group's mean.
_METRICS = {OCCLUDED: "occluded_accuracy", CORRUPTED: "corrupted_accuracy"}


def is_robustness(design: Design) -> bool:
    return design.experiment.name == _EXPERIMENT


def severity_mean(severity: int) -> str:
    return f"{cifar10c.NAME} mean, severity {severity}"


def write_scores(request: Request, scores: ShiftScores) -> None:
    write_text(_path(request, scores.key), scores.model_dump_json() + "\n")


def read_scores(request: Request, record: Record) -> ShiftScores | None:
    path = _path(request, record.run.key)
    if not path.is_file():
        return None
    try:
        scores = ShiftScores.model_validate_json(path.read_bytes())
        is_whole = all(0 <= accuracy <= 100 for accuracy in scores.with_means().values())
    except (ValidationError, KeyError):
        is_whole = False
    if not is_whole or scores.key != record.run.key:
        raise UserError(f"{path} is damaged, or from a later cbmlib; remove it to score that run again")
    return scores


def with_shift_scores(results: Results) -> Results:
    """Give each scored run the two mean accuracies as metrics, and all of them as `details["shifts"]`.

    Its hardware becomes that of the scored model, which may have been trained again elsewhere.
    A run that is trained but not scored counts as missing, if its seed is one that was asked for.
    """
    conditions = []
    for result in results.conditions:
        runs = dict(result.runs)
        for seed, record in result.finished.items():
            if scores := read_scores(results.design.request, record):
                shifts = scores.with_means()
                means = {metric: shifts[f"{group}, mean"] for group, metric in _METRICS.items()}
                changes = {
                    "metrics": record.metrics | means,
                    "details": record.details | {"shifts": shifts},
                    "hardware": scores.hardware,
                }
                runs[seed] = record.model_copy(update=changes)
            elif seed in result.condition.seeds:
                runs[seed] = None
            else:
                del runs[seed]
        conditions.append(replace(result, runs=runs))
    return replace(results, conditions=conditions)


def under_shift(results: Results, shift: str) -> Results:
    """Return `results` as if the accuracy under `shift` were each run's only score."""
    conditions = []
    for result in results.conditions:
        runs = dict(result.runs)
        for seed, record in result.finished.items():
            accuracy = record.details.get("shifts", {}).get(shift)
            changes = {"metrics": {"accuracy": accuracy}, "packed_predictions": "", "packed_labels": ""}
            runs[seed] = None if accuracy is None else record.model_copy(update=changes)
        # A paused run's history is of undisturbed images.
        conditions.append(replace(result, runs=runs, paused={}))
    return replace(results, conditions=conditions)


def _path(request: Request, key: str) -> Path:
    return request.output / _EXPERIMENT / f"{key}.json"
