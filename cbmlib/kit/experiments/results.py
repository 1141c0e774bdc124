"""An experiment's conditions joined with their records. Tables and plots are built from this alone."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import raise_problems

Pair = tuple[str, str]
# Classes count as unequal once the largest has this many times the scored samples of the smallest.
_UNEQUAL = 1.5


@dataclass(frozen=True)
class ConditionResult:
    condition: Condition
    runs: dict[int, Record | None]  # finished or failed, by seed; None where the run is neither
    paused: dict[int, Record] = field(default_factory=dict)  # begun, and neither finished nor failed
    keys: dict[int, str] = field(default_factory=dict)  # empty while the inputs are unknown
    unavailable: str = ""  # which data or weights its missing runs lack, and how to get them
    sample: Path | None = None  # a file of the user's data, for an example of predicting

    @property
    def finished(self) -> dict[int, Record]:
        return {seed: record for seed, record in self.runs.items() if record and record.error is None}

    @property
    def errors(self) -> dict[int, str]:
        return {
            seed: record.error for seed, record in self.runs.items() if record and record.error is not None
        }

    @property
    def diverged(self) -> bool:
        return any(error.startswith("diverged") for error in self.errors.values())

    @property
    def status(self) -> str:
        if self.errors:
            return "failed"
        if self.finished:
            return "complete" if len(self.finished) == len(self.runs) else "partial"
        return "paused" if self.paused else "missing"

    def values(self, metric: str) -> dict[int, float]:
        return {seed: r.metrics[metric] for seed, r in self.finished.items() if metric in r.metrics}

    def paused_epoch(self, metric: str) -> int | None:
        """Return the last scored epoch that all of its paused runs have reached."""
        return last_common_epoch(self.paused.values(), metric)

    def values_at(self, epoch: int, metric: str) -> dict[int, float]:
        """Return the score after `epoch`, counted from 1, of each paused or finished run that has one."""
        values = {}
        for seed, record in sorted((self.finished | self.paused).items()):
            if len(record.history) >= epoch and metric in record.history[epoch - 1]:
                values[seed] = record.history[epoch - 1][metric]
        return values


def has_unequal_classes(record: Record | None) -> bool:
    if record is None or not record.packed_labels:
        return False
    counts = np.unique(record.labels, return_counts=True)[1]
    # A stratified split leaves equal classes a sample apart.
    return bool(counts.max() >= _UNEQUAL * counts.min() and counts.max() - counts.min() > 1)


def last_common_epoch(records: Iterable[Record], metric: str) -> int | None:
    """Return the last epoch at which each of `records` was scored, passing over those never scored."""
    scored = []
    for record in records:
        if epochs := {int(entry["epoch"]) for entry in record.history if metric in entry}:
            scored.append(epochs)
    return max(set.intersection(*scored), default=None) if scored else None


@dataclass(frozen=True)
class Results:
    design: Design
    conditions: list[ConditionResult]
    # Finished runs of these models, data sets and regimes that no condition shows, counted by what differs.
    left_out: dict[str, int] = field(default_factory=dict)
    search: "Results | None" = None  # the runs on the validation split that chose these arms

    @property
    def records(self) -> list[Record]:
        return [record for result in self.conditions for record in result.finished.values()]

    @property
    def paused_records(self) -> list[Record]:
        return [record for result in self.conditions for record in result.paused.values()]

    @property
    def is_begun(self) -> bool:
        return bool(self.records or self.paused_records)

    @property
    def metrics(self) -> list[str]:
        """Return the experiment's metrics; those for two classes only if some run has two."""
        metrics = list(self.design.experiment.metrics)
        if any(len(record.classes) == 2 for record in self.records):
            return metrics
        return [name for name in metrics if name not in ("sensitivity", "specificity")] or ["accuracy"]

    @property
    def model_files(self) -> list[Path]:
        """The kept models of the finished runs, arm by arm and seed by seed."""
        files = [self.design.request.model_file(record.run.key) for record in self.records]
        return [file for file in files if file.is_file()]

    def by_pair(self) -> dict[Pair, dict[str, ConditionResult]]:
        """Return the conditions by (model, data set), and then by arm."""
        pairs: dict[Pair, dict[str, ConditionResult]] = defaultdict(dict)
        for result in self.conditions:
            pairs[result.condition.pair][result.condition.arm.name] = result
        return dict(pairs)

    def raise_if_failed(self) -> None:
        if self.design.request.dry_run:
            return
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
        return self.design.is_search and result.diverged and not all(other.diverged for other in rivals)
