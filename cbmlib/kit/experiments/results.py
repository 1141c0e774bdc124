"""An experiment's conditions joined with their records. Tables and plots are built from this alone."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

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

    @property
    def finished(self) -> dict[int, Record]:
        return {seed: record for seed, record in self.runs.items() if record and record.error is None}

    @property
    def errors(self) -> dict[int, str]:
        return {
            seed: record.error for seed, record in self.runs.items() if record and record.error is not None
        }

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
        return {
            seed: entry[metric]
            for seed, record in sorted((self.finished | self.paused).items())
            for entry in record.history[epoch - 1 : epoch]
            if metric in entry
        }


def has_unequal_classes(record: Record | None) -> bool:
    if record is None or not record.packed_labels:
        return False
    counts = np.unique(record.labels, return_counts=True)[1]
    # A stratified split leaves equal classes a sample apart.
    return bool(counts.max() >= _UNEQUAL * counts.min() and counts.max() - counts.min() > 1)


def last_common_epoch(records: Iterable[Record], metric: str) -> int | None:
    """Return the last epoch at which each of `records` was scored, passing over those never scored."""
    scored = [{int(e["epoch"]) for e in record.history if metric in e} for record in records]
    return max(set.intersection(*filter(None, scored)), default=None) if any(scored) else None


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
    def metrics(self) -> list[str]:
        """Return the experiment's metrics; those for two classes only if some run has two."""
        binary = any(len(record.classes) == 2 for record in self.records)
        return [
            m for m in self.design.experiment.metrics if binary or m not in ("sensitivity", "specificity")
        ]

    def by_pair(self) -> dict[Pair, dict[str, ConditionResult]]:
        """Return the conditions by (model, data set), and then by arm."""
        pairs: dict[Pair, dict[str, ConditionResult]] = defaultdict(dict)
        for result in self.conditions:
            pairs[result.condition.pair][result.condition.arm.name] = result
        return dict(pairs)

    def raise_if_failed(self) -> None:
        failures = [
            f"{' '.join(result.condition.pair)} {result.condition.arm.name} seed {seed}: {error}"
            for result in self.conditions
            for seed, error in result.errors.items()
        ]
        lacking = list(dict.fromkeys(result.unavailable for result in self.conditions if result.unavailable))
        what = "runs failed" if failures else "runs lack their inputs"
        raise_problems(
            f"{what}; the rest are in the table, and the same command tries these again", failures + lacking
        )
