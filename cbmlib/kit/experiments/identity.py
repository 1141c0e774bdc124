"""Which record belongs to which condition: the one whose key is that of the condition's run.

A key needs a basis: the precision, and the content hashes of the inputs. Where the inputs are at hand
the basis is known. Where they are not, as in the report, it is taken from the stored runs.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, TypeVar

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.arms import known_arms, named_arm, with_distinct_labels
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design, resolve_conditions
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.record import ALGORITHM, PausedRecord, Record, Run
from cbmlib.kit.store.sources import regime_inputs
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
        if isinstance(record, PausedRecord):
            begun[record.run.key] = record
        else:
            ended[record.run.key] = record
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


def with_stored_pairs(design: Design, records: list[Record], planned_anywhere: Container[Hashable]) -> Design:
    """Add the models, data sets and arms of the user's own that were run beyond the experiment's.

    `planned_anywhere` holds the setups of all experiments. One table's runs bring no new model into another.
    """
    experiment, request, first = design.experiment, design.request, design.conditions[0]
    if experiment.cases:
        return design
    planned = {condition.pair: condition.dataset for condition in design.conditions}
    models = {*experiment.models, *(model for model, _ in planned)}
    datasets = {*experiment.datasets, *(dataset for _, dataset in planned)} & CATALOG.keys()
    arms = [condition.arm for condition in design.conditions if condition.pair == first.pair]
    # Table 2 is where other models and regimes are tried.
    open_to_all = experiment.name == "table2"
    if open_to_all and not request.own.experiment:
        names = [*request.own.arms, *(name for name in request.regime_files if name in REGISTRY)]
        arms = with_distinct_labels([*arms, *(named_arm(name, known_arms(request)) for name in names)])

    conditions = []
    for (model, _), data in planned.items():
        conditions += resolve_conditions(experiment, request, model, data, arms)
    stored_pairs = {(record.run.recipe.model, record.run.recipe.dataset) for record in records}
    for model, dataset in sorted(stored_pairs - planned.keys()):
        belongs = model in models or (open_to_all and task_kind(model).name == first.kind.name)
        if dataset not in datasets or not belongs:
            continue
        try:
            extra = resolve_conditions(experiment, request, model, CATALOG[dataset], arms)
        except UserError:  # It was run under other settings.
            continue
        telling = [c for c in extra if model in models or setup_of(c) not in planned_anywhere]
        if telling and stored_results(replace(design, conditions=telling), records).is_begun:
            conditions += extra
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
        """The report takes the variant that got furthest. Otherwise the latest counts."""
        # Earlier runs on the user's own data may be of a split that has since been mended.
        if precision_of or records[0].run.recipe.dataset not in CATALOG:
            return variant(max(records, key=lambda record: record.date))
        finished = Counter(variant(record) for record in records if record.is_finished)

        def progress(record: Record) -> tuple[int, int, str]:
            return finished[variant(record)], len(record.history), record.date

        return variant(max(records, key=progress))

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
    for condition in design.conditions:
        if condition in known:
            continue
        precision = precision_of(condition) if precision_of else condition.resources.precision
        files = regime_inputs(condition.regimes, design.request.regime_files).items()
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
        agreeing = [record for record in found if _basis(record).shared == shared[column(condition)]]
        if agreeing:
            inputs = likeliest(agreeing, lambda record: tuple(sorted(record.run.inputs.items())))
            bases[condition] = Basis(agreeing[0].run.precision, dict(inputs))
    return bases


def _left_out(
    conditions: list[ConditionResult], records: Iterable[Record], bases: Mapping[Condition, Basis]
) -> dict[str, int]:
    """Count the finished runs of these models, data sets and regimes that no condition shows, by cause."""
    shown = {key for result in conditions for key in result.keys.values()}
    by_setup = {setup_of(result.condition): result.condition for result in conditions}
    subjects = {(*result.condition.pair, result.condition.arm.regimes) for result in conditions}
    counts: Counter[str] = Counter()
    for record in records:
        run = record.run
        subject = run.recipe.model, run.recipe.dataset, tuple(regime.name for regime in run.regimes)
        if record.is_finished and run.key not in shown and subject in subjects:
            condition = by_setup.get(setup_of(run))
            counts[
                _what_differs(run, condition, bases.get(condition)) if condition else "other settings"
            ] += 1
    return dict(sorted(counts.items()))


def _what_differs(run: Run, condition: Condition, basis: Basis | None) -> str:
    if run.algorithm != ALGORITHM:
        return "another version of the algorithm"
    precision = basis.precision if basis else condition.resources.precision
    if precision not in ("auto", run.precision):
        return "another precision"
    if basis and run.inputs == basis.inputs:
        return "other seeds"
    return "other data, weights or regime files"
