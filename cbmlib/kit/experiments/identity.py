"""Which record belongs to which condition: the one whose key is that of the condition's run.

A key needs the content hashes of the run's inputs. Where the data is at hand, they are known. Where it is
not, as in the report, they are taken from the stored runs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from pathlib import Path

from cbmlib.kit.experiments.condition import Condition, setup_of
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import ALGORITHM, Precision, Record, Run
from cbmlib.kit.store.sources import regime_inputs
from cbmlib.kit.support.project import SHIPPED

Hashes = dict[str, str]  # of the data, the weights and the regime files
PRECISIONS: tuple[Precision, ...] = ("fp32", "bf16", "fp16")

_COMMITTED: dict[Path, Store] = {}  # A store remembers what it has read.


def committed_runs(profile: str) -> list[Record]:
    """Return the finished runs that come with the kit. Only the profiles that count as evidence have any."""
    if profile not in ("cpu", "paper"):
        return []
    folder = SHIPPED / "results" / profile / "runs"
    return list(_COMMITTED.setdefault(folder, Store(folder)).finished().values())


def all_records(store: Store, profile: str, fresh: bool = False) -> list[Record]:
    """Return the store's records, and unless `fresh` the committed ones that it lacks."""
    records = store.everything()
    finished = {record.run.key for record in records if record.is_finished}
    committed = [] if fresh else committed_runs(profile)
    return records + [record for record in committed if record.run.key not in finished]


def run_of(condition: Condition, seed: int, precision: Precision, inputs: Hashes) -> Run:
    return Run(
        recipe=condition.recipe, regimes=condition.regimes, seed=seed, precision=precision, inputs=inputs
    )


def match(
    design: Design,
    records: Iterable[Record],
    known: Mapping[Condition, Hashes] | None = None,
    checkpoints: Collection[str] = (),
) -> Results:
    """Give each condition one record a seed, all on one version of the data."""
    by_setup = defaultdict(list)
    for record in records:
        by_setup[setup_of(record.run)].append(record)
    usable = {c: [r for r in by_setup[setup_of(c)] if _is_usable(r, c, design)] for c in design.conditions}
    hashes = _hashes(usable, known or {})

    def progress(record: Record) -> tuple[int, ...]:
        """A seed that was run in several precisions counts once, and never by its score."""
        place = PRECISIONS.index(record.run.precision)
        goes_on = record.run.key in checkpoints
        return record.is_finished, goes_on, record.error is not None, len(record.history), -place

    conditions = []
    for condition in design.conditions:
        found = [record for record in usable[condition] if record.run.inputs == hashes[condition]]
        by_seed = {record.run.seed: record for record in sorted(found, key=progress)}
        conditions.append(ConditionResult(condition, {seed: by_seed.get(seed) for seed in condition.seeds}))

    left_out: Counter[str] = Counter()
    for condition in {setup_of(condition): condition for condition in design.conditions}.values():
        for record in by_setup[setup_of(condition)]:
            if record.is_finished and (cause := _what_differs(record.run, condition, hashes[condition])):
                left_out[cause] += 1
    return Results(design, conditions, dict(sorted(left_out.items())), frozenset(checkpoints))


def _is_usable(record: Record, condition: Condition, design: Design) -> bool:
    files = regime_inputs(condition.regimes, design.request.regime_files)
    fits_precision = condition.any_precision or condition.resources.precision in (
        "auto",
        record.run.precision,
    )
    return record.run.algorithm == ALGORITHM and fits_precision and files.items() <= record.run.inputs.items()


def _hashes(
    usable: Mapping[Condition, list[Record]], known: Mapping[Condition, Hashes]
) -> dict[Condition, Hashes | None]:
    def column(condition: Condition) -> Hashable:
        recipe = condition.recipe  # Arms of one column may be stored at another size.
        return condition.pair, recipe.side, recipe.volume_shape, recipe.pretrained

    def shared(inputs: Hashes) -> Hashable:
        return inputs.get("data"), inputs.get("weights")

    in_column: dict[Hashable, list[Record]] = defaultdict(list)
    for condition, records in usable.items():
        in_column[column(condition)] += records
    chosen = {column(c): shared(inputs) for c, inputs in known.items() if c in usable}
    hashes: dict[Condition, Hashes | None] = {}
    for condition, records in usable.items():
        if records and column(condition) not in chosen:
            chosen[column(condition)] = shared(_likeliest(in_column[column(condition)], shared, condition))
        agreeing = [record for record in records if shared(record.run.inputs) == chosen[column(condition)]]
        stored = (
            _likeliest(agreeing, lambda inputs: frozenset(inputs.items()), condition) if agreeing else None
        )
        hashes[condition] = known.get(condition, stored)
    return hashes


def _likeliest(records: list[Record], variant: Callable[[Hashes], Hashable], condition: Condition) -> Hashes:
    """Return the inputs with the most finished runs. A user's own data changes, so there the latest count."""
    finished = Counter(variant(record.run.inputs) for record in records if record.is_finished)
    if condition.dataset.path:
        finished.clear()
    return max(records, key=lambda record: (finished[variant(record.run.inputs)], record.date)).run.inputs


def _what_differs(run: Run, condition: Condition, inputs: Hashes | None) -> str:
    if run.algorithm != ALGORITHM:
        return "another version of the algorithm"
    if not condition.any_precision and condition.resources.precision not in ("auto", run.precision):
        return "another precision"
    if run.inputs != inputs:
        return "other data, weights or regime files"
    return "" if run.seed in condition.seeds else "other seeds"
