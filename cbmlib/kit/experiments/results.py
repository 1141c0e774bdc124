"""How far each of an experiment's runs has got, and where its models are."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.inference.model_file import check_model_file
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import UserError, raise_problems


@dataclass(frozen=True)
class ConditionResult:
    condition: Condition
    runs: dict[int, Record | None]  # by seed; None where the run is not begun
    unavailable: str = ""  # which data or weights its missing runs lack, and how to get them

    @property
    def finished(self) -> dict[int, Record]:
        return {seed: record for seed, record in self.runs.items() if record and record.is_finished}

    @property
    def errors(self) -> dict[int, str]:
        return {seed: record.error for seed, record in self.runs.items() if record and record.error}

    @property
    def is_complete(self) -> bool:
        return len(self.finished) == len(self.runs)

    @property
    def diverged(self) -> bool:
        return any(error.startswith("diverged") for error in self.errors.values())


@dataclass(frozen=True, repr=False)
class Results:
    design: Design
    conditions: list[ConditionResult]
    left_out: dict[str, int] = field(default_factory=dict)  # finished runs of these arms, by what differs
    checkpoints: frozenset[str] = frozenset()  # the keys of the runs that can go on where they are

    def __repr__(self) -> str:
        return f"{len(self.records)} of {sum(len(r.runs) for r in self.conditions)} runs are finished."

    @property
    def records(self) -> list[Record]:
        """The finished runs, arm by arm and seed by seed."""
        return [record for result in self.conditions for record in result.finished.values()]

    @property
    def is_begun(self) -> bool:
        return any(record for result in self.conditions for record in result.runs.values())

    @property
    def model_files(self) -> list[Path]:
        """The kept models of the finished runs."""
        files = [self.design.request.model_file(record.run.key) for record in self.records]
        return [file for file in files if file.is_file()]

    def raise_if_failed(self) -> None:
        failures = []
        for result in self.conditions:
            if not self._merely_loses(result):
                name = f"{' '.join(result.condition.pair)} {result.condition.arm.name}"
                failures += [f"{name} seed {seed}: {error}" for seed, error in result.errors.items()]
        lacking = list(dict.fromkeys(result.unavailable for result in self.conditions if result.unavailable))
        what = "runs failed" if failures else "runs lack their inputs"
        raise_problems(
            f"{what}; the rest are in the table, and running this again retries these", failures + lacking
        )

    def _merely_loses(self, result: ConditionResult) -> bool:
        """In a search, a value that diverged is no failure while its arm has another."""
        origin = result.condition.arm.swept_from
        rivals = [other for other in self.conditions if other.condition.arm.swept_from == origin]
        is_trial = self.design.request.is_trial
        return is_trial and result.diverged and not all(other.diverged for other in rivals)


def status_of(record: Record | None) -> str:
    if record is None:
        return "missing"
    if record.is_finished:
        return "finished"
    return "paused" if record.error is None else "failed"


def model_fault(request: Request, key: str) -> str:
    """Say what is wrong with a run's kept model, in words that follow "its model". Empty if nothing is."""
    path = request.model_file(key)
    if not path.is_file():
        return "was not kept"
    try:
        check_model_file(path, key)
    except UserError:
        return "is damaged, or another run's"
    return ""


def has_unequal_classes(labels: np.ndarray) -> bool:
    """Say whether the largest class has one and a half times the samples of the smallest."""
    counts = np.unique(labels, return_counts=True)[1]
    # A stratified split leaves equal classes a sample apart.
    return bool(len(counts) and counts.max() >= 1.5 * counts.min() and counts.max() - counts.min() > 1)
