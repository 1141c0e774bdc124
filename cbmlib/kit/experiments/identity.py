"""Which record belongs to which condition: the one whose key is that of the condition's run.

A key needs a basis: the precision, and the content hashes of the inputs. Where the inputs are at hand
the basis is known. Where they are not, as in the report, it is taken from the stored runs.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.arms import known_arms, named_arm, with_distinct_labels
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design, resolve_conditions
from cbmlib.kit.experiments.results import ConditionResult, Pair, Results
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.record import ALGORITHM, PausedRecord, Record, Run
from cbmlib.kit.store.sources import source_digest
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.task_kinds import task_kind

Variant = TypeVar("Variant", bound=Hashable)


class Basis(NamedTuple):
    precision: Literal["fp32", "bf16"]
    inputs: dict[str, str]

    @property
    def shared(self) -> tuple[str, str, str | None]:
        """What all the runs of one model and data set must agree in."""
        return self.precision, self.inputs.get("data", ""), self.inputs.get("weights")


def run_of(condition: Condition, seed: int, basis: Basis) -> Run:
    return Run(
        recipe=condition.recipe,
        regimes=condition.regimes,
        seed=seed,
        precision=basis.precision,
        inputs=basis.inputs,
    )


def file_inputs(condition: Condition, files: Mapping[str, Path]) -> dict[str, str]:
    return {
        regime.name: source_digest(files[regime.name]) for regime in condition.regimes if regime.name in files
    }


def match(
    design: Design,
    records: Iterable[Record],
    known: Mapping[Condition, Basis],
    precision_of: Callable[[Condition], str] | None = None,
) -> Results:
    """Give each condition its records.

    A command passes `precision_of` and gets the seeds that it asked for, on the inputs used last. The
    report passes none, and gets every stored seed, on the inputs with the most finished runs.
    """
    ended: dict[str, Record] = {}
    begun: dict[str, Record] = {}
    by_setup = defaultdict(list)
    for record in sorted(records, key=lambda record: record.is_finished):
        (begun if isinstance(record, PausedRecord) else ended)[record.run.key] = record
        by_setup[setup_of(record.run)].append(record)
    stored = {condition: by_setup[setup_of(condition)] for condition in design.conditions}
    bases = _with_stored_bases(design, stored, known, precision_of)

    conditions = []
    for condition in design.conditions:
        seeds, basis = list(condition.seeds or design.request.seeds), bases.get(condition)
        if precision_of is None:
            seeds = sorted({*seeds, *(r.run.seed for r in stored[condition] if _basis(r) == basis)})
        keys = {seed: run_of(condition, seed, basis).key for seed in seeds} if basis else {}
        runs = {seed: ended.get(keys.get(seed, "")) for seed in seeds}
        paused = {seed: begun[key] for seed, key in keys.items() if key in begun and key not in ended}
        conditions.append(ConditionResult(condition, runs, paused, keys))
    return Results(design, conditions, _left_out(conditions, ended.values(), bases))


def stored_results(design: Design, records: list[Record]) -> Results:
    """Return the results that `records` hold, with no data at hand."""
    return match(design, records, {})


def with_stored_pairs(design: Design, records: list[Record]) -> Design:
    """Add the models, data sets and arms of the user's own that were run beyond the experiment's."""
    experiment, request = design.experiment, design.request
    planned = {condition.pair: condition.dataset for condition in design.conditions}
    models = {*experiment.models, *(model for model, _ in planned)}
    datasets = {*experiment.datasets, *(dataset for _, dataset in planned)} & CATALOG.keys()
    arms = [condition.arm for condition in design.conditions if condition.pair == design.conditions[0].pair]
    # Table 2 is where other models and regimes are tried.
    open_to_all = experiment.name == "table2"
    if open_to_all and not request.own.experiment:
        names = [*request.own.arms, *(name for name in request.regime_files if name in REGISTRY)]
        arms = with_distinct_labels([*arms, *(named_arm(name, known_arms(request)) for name in names)])
    conditions = resolve_conditions([(model, data) for (model, _), data in planned.items()], arms, request)
    kind = design.conditions[0].kind.name
    for model, dataset in sorted(
        {(r.run.recipe.model, r.run.recipe.dataset) for r in records} - planned.keys()
    ):
        if dataset in datasets and (model in models or (open_to_all and task_kind(model).name == kind)):
            try:
                extra = resolve_conditions([(model, CATALOG[dataset])], arms, request)
            except UserError:  # It was run under other settings.
                continue
            found = stored_results(replace(design, conditions=extra), records)
            conditions += extra if found.records or found.paused_records else []
    return replace(design, conditions=conditions)


def setup_of(item: Run | Condition) -> Hashable:
    """Return all of a run's identity but its seed and its basis."""
    return item.recipe, json.dumps([(regime.name, regime.options) for regime in item.regimes], sort_keys=True)


def _basis(record: Record) -> Basis:
    return Basis(record.run.precision, record.run.inputs)


def _with_stored_bases(
    design: Design,
    stored: Mapping[Condition, list[Record]],
    known: Mapping[Condition, Basis],
    precision_of: Callable[[Condition], str] | None,
) -> dict[Condition, Basis]:
    def likeliest(records: list[Record], variant: Callable[[Record], Variant]) -> Variant:
        finished = Counter(variant(record) for record in records if record.is_finished and not precision_of)
        return variant(max(records, key=lambda record: (finished[variant(record)], record.date)))

    def column(condition: Condition) -> Hashable:
        # Arms of one column may be stored at another size or precision, and then have another basis.
        recipe = condition.recipe
        return (
            condition.pair,
            recipe.side,
            recipe.volume_shape,
            recipe.pretrained,
            condition.resources.precision,
        )

    candidates: dict[Condition, list[Record]] = {}
    columns: dict[Hashable, list[Record]] = defaultdict(list)
    for condition in (condition for condition in design.conditions if condition not in known):
        precision = precision_of(condition) if precision_of else condition.resources.precision
        files = file_inputs(condition, design.request.regime_files).items()
        candidates[condition] = [
            record
            for record in stored[condition]
            if record.run.algorithm == ALGORITHM
            and precision in ("auto", record.run.precision)
            and files <= record.run.inputs.items()
        ]
        columns[column(condition)] += candidates[condition]
    shared = {name: likeliest(found, lambda r: _basis(r).shared) for name, found in columns.items() if found}
    shared |= {column(condition): basis.shared for condition, basis in known.items()}

    bases = dict(known)
    for condition, found in candidates.items():
        if found := [record for record in found if _basis(record).shared == shared[column(condition)]]:
            inputs = likeliest(found, lambda record: tuple(sorted(record.run.inputs.items())))
            bases[condition] = Basis(found[0].run.precision, dict(inputs))
    return bases


def _left_out(
    conditions: list[ConditionResult], records: Iterable[Record], bases: Mapping[Condition, Basis]
) -> dict[str, int]:
    shown = {key for result in conditions for key in result.keys.values()}
    by_setup = {setup_of(result.condition): result.condition for result in conditions}
    kinds: set[tuple[Pair, tuple[str, ...]]] = {
        (r.condition.pair, r.condition.arm.regimes) for r in conditions
    }
    counts: Counter[str] = Counter()
    for run in (record.run for record in records if record.is_finished and record.run.key not in shown):
        if ((run.recipe.model, run.recipe.dataset), tuple(r.name for r in run.regimes)) not in kinds:
            continue
        condition = by_setup.get(setup_of(run))
        basis = bases.get(condition) if condition else None
        if condition is None:
            counts["other settings"] += 1
        elif run.algorithm != ALGORITHM:
            counts["another version of the algorithm"] += 1
        elif run.precision != (
            basis.precision if basis else condition.resources.precision.replace("auto", run.precision)
        ):
            counts["another precision"] += 1
        elif basis and run.inputs == basis.inputs:
            counts["other seeds"] += 1
        else:
            counts["other data, weights or regime files"] += 1
    return dict(sorted(counts.items()))
