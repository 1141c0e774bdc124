"""Each run's stored accuracies under the shifts."""

from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import ValidationError

from cbmlib.kit.experiments.design import Design
from cbmlib.kit.robustness import cifar10c
from cbmlib.kit.robustness.shifts import CORRUPTED, OCCLUDED, SHIFTS
from cbmlib.kit.store.record import Frozen
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text
from cbmlib.kit.support.project import SHIPPED

UNDISTURBED = "none"


class ShiftScores(Frozen):
    format: Literal[1] = 1
    key: str  # of the run
    hardware: str  # on which the scored model was trained
    samples: int
    accuracies: dict[str, float]  # in percent, by the name of the shift

    def with_means(self) -> dict[str, float]:
        """Return the accuracies, led by the undisturbed one and by each group's mean."""
        groups = {
            f"{group}, mean": [s.name for s in SHIFTS if s.group == group] for group in (OCCLUDED, CORRUPTED)
        }
        for severity in cifar10c.SEVERITIES:
            names = [cifar10c.shift_name(corruption, severity) for corruption in cifar10c.BENCHMARK]
            if set(names) <= self.accuracies.keys():
                groups[cifar10c.shift_name("mean", severity)] = names
        means = {mean: fmean(self.accuracies[name] for name in names) for mean, names in groups.items()}
        return {UNDISTURBED: self.accuracies[UNDISTURBED]} | means | self.accuracies


def write_scores(design: Design, scores: ShiftScores) -> None:
    write_text(_path(design, scores.key), scores.model_dump_json() + "\n")


def read_scores(design: Design, key: str) -> ShiftScores | None:
    """Return the scores in the results folder, or else the committed ones."""
    path = _path(design, key)
    if not path.is_file() and not design.request.fresh and design.request.profile.evidence:
        path = SHIPPED / "results" / design.request.profile.name / "robustness" / path.name
    if not path.is_file():
        return None
    try:
        scores = ShiftScores.model_validate_json(path.read_bytes())
        is_whole = all(0 <= accuracy <= 100 for accuracy in scores.with_means().values())
    except (ValidationError, KeyError):
        is_whole = False
    if not is_whole or scores.key != key:
        raise UserError(f"{path} is damaged, or from a later cbmlib; remove it to score that run again")
    return scores


def _path(design: Design, key: str) -> Path:
    is_private = design.on_own_data and design.request.profile.evidence and not design.experiment.is_own
    return design.request.profile_folder / ("own" if is_private else "") / "robustness" / f"{key}.json"
