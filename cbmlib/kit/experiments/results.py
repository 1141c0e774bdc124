"""An experiment's cells joined with their records. Tables and plots are built from this alone."""

from collections import defaultdict
from dataclasses import dataclass, replace

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.design import Condition, Design, resolve
from cbmlib.kit.experiments.params import load_recipes
from cbmlib.kit.store.record import ALGORITHM, Record
from cbmlib.kit.support.errors import raise_problems

Pair = tuple[str, str]


@dataclass(frozen=True)
class ConditionResult:
    cell: Condition
    runs: dict[int, Record | None]  # by seed; None where the run is missing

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
        return (
            "complete" if len(self.finished) == len(self.runs) else "partial" if self.finished else "missing"
        )

    def values(self, metric: str) -> dict[int, float]:
        return {seed: r.metrics[metric] for seed, r in self.finished.items() if metric in r.metrics}


@dataclass(frozen=True)
class Results:
    design: Design
    cells: list[ConditionResult]

    @property
    def records(self) -> list[Record]:
        return [record for result in self.cells for record in result.finished.values()]

    @property
    def metrics(self) -> list[str]:
        """Return the experiment's metrics; those for two classes only if some run has two."""
        binary = any(len(record.classes) == 2 for record in self.records)
        return [
            m for m in self.design.experiment.metrics if binary or m not in ("sensitivity", "specificity")
        ]

    def by_pair(self) -> dict[Pair, dict[str, ConditionResult]]:
        """Return the cells by (model, data set), and then by arm."""
        pairs: dict[Pair, dict[str, ConditionResult]] = defaultdict(dict)
        for result in self.cells:
            pairs[result.cell.pair][result.cell.arm.name] = result
        return dict(pairs)

    def raise_if_failed(self) -> None:
        raise_problems(
            "runs failed; the rest are in the table, and the same command tries these again",
            [
                f"{' '.join(result.cell.pair)} {result.cell.arm.name} seed {seed}: {error}"
                for result in self.cells
                for seed, error in result.errors.items()
            ],
        )


def stored_results(design: Design, records: list[Record]) -> Results:
    """Match `records` to the cells by their settings, so that no data is needed.

    Where a model and data set were run on several versions of the inputs, or at several
    precisions, the one with the most finished runs is taken; they are never mixed.
    """
    by_recipe = defaultdict(list)
    for record in sorted(records, key=lambda record: record.date):
        if record.run.algorithm == ALGORITHM:
            by_recipe[record.run.recipe].append(record)
    matches = {c: [r for r in by_recipe[c.recipe] if r.run.regimes == c.regimes] for c in design.cells}
    dates: dict[Pair, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for cell, found in matches.items():
        for record in found:
            dates[cell.pair][_variant(record)].extend([record.date] if record.error is None else [])
    chosen = {
        pair: max(seen, key=lambda v: (len(seen[v]), max(seen[v], default="")))
        for pair, seen in dates.items()
    }
    cells = []
    for cell, found in matches.items():
        runs: dict[int, Record | None] = dict.fromkeys(design.request.seeds)
        runs |= {record.run.seed: record for record in found if _variant(record) == chosen[cell.pair]}
        cells.append(ConditionResult(cell, dict(sorted(runs.items()))))
    return Results(design, cells)


def with_stored_pairs(design: Design, records: list[Record]) -> Design:
    """Add the models and data sets that were run beyond the profile's defaults."""
    experiment, planned = design.experiment, {cell.pair for cell in design.cells}
    models = {*experiment.models, *(model for model, _ in planned)}
    datasets = {*experiment.datasets, *(dataset for _, dataset in planned)}
    arms = [cell.arm for cell in design.cells if cell.pair == design.cells[0].pair]
    rules, cells = (*load_recipes(), *design.request.profile.rules), list(design.cells)
    for model, dataset in sorted({(r.run.recipe.model, r.run.recipe.dataset) for r in records} - planned):
        # Table 2 is where other models are tried.
        if dataset in datasets and (model in models or experiment.name == "table2"):
            extra = [resolve(model, CATALOG[dataset], arm, rules, design.request.settings) for arm in arms]
            if stored_results(replace(design, cells=extra), records).records:
                cells += extra
    return replace(design, cells=cells)


def _variant(record: Record) -> object:
    return record.run.precision, record.run.inputs["data"], record.run.inputs.get("weights")
