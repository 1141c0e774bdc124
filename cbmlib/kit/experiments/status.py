"""What each target last set out to do, kept in the store, and how far it has got."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import get_args

from pydantic import ValidationError

from cbmlib.kit.experiments.plan import PlannedRun, State, seconds_left
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Frozen, Record
from cbmlib.kit.support.clock import duration
from cbmlib.kit.support.files import write_text

_MOST_LISTED = 40


class Intended(Frozen):
    title: str
    column: str
    key: str
    epochs: int
    epoch_seconds: float


class Intent(Frozen):
    """A plan as plain data, so that a second terminal needs neither its flags nor its inputs."""

    target: str
    workers: int
    runs: list[Intended]


def intent_of(target: str, plan: Sequence[PlannedRun], workers: int) -> Intent:
    def key(run: PlannedRun) -> str:
        return (
            run.inputs.jobs_by_seed(run.condition)[run.seed].run.key
            if run.condition in run.inputs.bases
            else run.key
        )

    runs = [
        Intended(
            title=run.title,
            column=run.column,
            key=key(run),
            epochs=run.condition.recipe.epochs,
            epoch_seconds=run.epoch_seconds,
        )
        for run in plan
    ]
    return Intent(target=target, workers=workers, runs=runs)


def save_intent(store: Store, intent: Intent) -> None:
    write_text(store.work / "plans" / f"{intent.target}.json", intent.model_dump_json())


def saved_intents(store: Store) -> list[Intent]:
    intents = []
    for path in sorted(store.work.glob("plans/*.json"), key=lambda path: path.stat().st_mtime):
        with suppress(ValidationError):  # The next command writes it anew.
            intents.append(Intent.model_validate_json(path.read_bytes()))
    return intents


def status_lines(store: Store, intents: Sequence[Intent], records: list[Record]) -> list[str]:
    """Return a line for each target, and one for each run that is running, paused or failed."""
    begun = {record.run.key: record for record in records if record.history and not record.is_finished}
    ended, running = store.records(), store.running()

    def state(key: str) -> State:
        if key in ended and ended[key].is_finished:
            return "finished"
        return (
            "running"
            if key in running
            else "failed"
            if key in ended
            else "paused"
            if key in begun
            else "missing"
        )

    lines = []
    for intent in intents:
        timed: dict[str, list[float]] = defaultdict(list)
        for run in intent.runs:
            if record := begun.get(run.key) or ended.get(run.key):
                timed[run.column] += [epoch["seconds"] for epoch in record.history]
        measured = {column: fmean(seconds) for column, seconds in timed.items() if seconds}
        durations = [
            (run.epochs - (len(begun[run.key].history) if run.key in begun else 0))
            * measured.get(run.column, run.epoch_seconds)
            for run in intent.runs
            if state(run.key) != "finished"
        ]
        counts = Counter(state(run.key) for run in intent.runs)
        left = (
            f"about {duration(seconds_left(durations, intent.workers))} left with {intent.workers} worker(s)"
        )
        states = ", ".join(f"{counts[name]} {name}" for name in get_args(State))
        lines.append(f"{intent.target}: {states}; {left if durations else 'nothing left'}")

    titles = {key: record.run.title for key, record in (begun | ended).items()}
    titles |= {run.key: run.title for intent in intents for run in intent.runs}
    keys = {*running, *begun, *ended, *store.checkpoints()}
    unfinished = sorted(
        (state(key) != "running", titles.get(key, ""), key) for key in keys if state(key) != "finished"
    )
    for _, title, key in unfinished[:_MOST_LISTED]:
        shown = "paused" if state(key) == "missing" else state(key)
        detail = ended[key].error if shown == "failed" else _place(begun.get(key), shown)
        lines.append(f"  {shown:<8}{key[:8]}  {title or 'a run with other settings'}: {detail}")
    return lines + [f"  and {len(unfinished) - _MOST_LISTED} more"] * (len(unfinished) > _MOST_LISTED)


def _place(record: Record | None, state: str) -> str:
    if record is None:
        return "no epoch saved yet" if state == "running" else "give its SET, PARAMS or DATA to see how far"
    scored = next((epoch for epoch in reversed(record.history) if "accuracy" in epoch), None)
    score = f", accuracy {scored['accuracy']:.2f}% at epoch {scored['epoch']:.0f}" if scored else ""
    return f"epoch {len(record.history)} of {record.run.recipe.epochs}{score}"
