"""What each target last set out to do, kept in the store, and how far it has got."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from pydantic import ValidationError

from cbmlib.kit.experiments.plan import PlannedRun, seconds_left
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Frozen, Record
from cbmlib.kit.support.clock import duration
from cbmlib.kit.support.files import write_text

_STATES = ("finished", "running", "paused", "failed", "missing")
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
        if run.condition in run.inputs.hashes:  # Its data has been read since the plan was made.
            return run.inputs.jobs(run.condition)[run.seed].run.key
        return run.key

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
    snapshot = _Snapshot(store, records)
    return [*map(snapshot.target_line, intents), *snapshot.unfinished_lines(intents)]


class _Snapshot:
    """The runs of a store at one moment, by key."""

    def __init__(self, store: Store, records: list[Record]) -> None:
        self.checkpoints = store.checkpoints()
        self.begun = {
            r.run.key: r for r in records if not r.is_finished and r.history and r.run.key in self.checkpoints
        }
        self.ended = {r.run.key: r for r in records if r.is_finished or r.error}
        self.running = store.running()

    def state(self, key: str) -> str:
        if key in self.ended and self.ended[key].is_finished:
            return "finished"
        if key in self.running:
            return "running"
        if key in self.ended:
            return "failed"
        return "paused" if key in self.checkpoints else "missing"

    def target_line(self, intent: Intent) -> str:
        counts = Counter(self.state(run.key) for run in intent.runs)
        states = ", ".join(f"{counts[name]} {name}" for name in _STATES)
        durations = self._durations_left(intent)
        if not durations:
            return f"{intent.target}: {states}; nothing left"
        left = duration(seconds_left(durations, intent.workers))
        return f"{intent.target}: {states}; about {left} left with {intent.workers} worker(s)"

    def unfinished_lines(self, intents: Sequence[Intent]) -> list[str]:
        titles = {key: record.run.title for key, record in (self.begun | self.ended).items()}
        for intent in intents:
            titles |= {run.key: run.title for run in intent.runs}
        keys = {*self.running, *self.ended, *self.checkpoints}
        unfinished = [key for key in keys if self.state(key) != "finished"]
        unfinished.sort(key=lambda key: (self.state(key) != "running", titles.get(key, ""), key))
        lines = []
        for key in unfinished[:_MOST_LISTED]:
            state = self.state(key)
            detail = self.ended[key].error if state == "failed" else _place(self.begun.get(key), state)
            lines.append(f"  {state:<8}{key[:8]}  {titles.get(key, 'a run with other settings')}: {detail}")
        if len(unfinished) > _MOST_LISTED:
            lines.append(f"  and {len(unfinished) - _MOST_LISTED} more")
        return lines

    def _durations_left(self, intent: Intent) -> list[float]:
        measured: dict[str, list[float]] = defaultdict(list)  # seconds of epochs, by column
        for run in intent.runs:
            if record := self.begun.get(run.key) or self.ended.get(run.key):
                measured[run.column] += [epoch["seconds"] for epoch in record.history]
        durations = []
        for run in intent.runs:
            if self.state(run.key) != "finished":
                done = len(self.begun[run.key].history) if run.key in self.begun else 0
                durations.append((run.epochs - done) * fmean(measured[run.column] or [run.epoch_seconds]))
        return durations


def _place(record: Record | None, state: str) -> str:
    if record is None:
        return "no epoch saved yet" if state == "running" else "its command goes on with it"
    place = f"epoch {len(record.history)} of {record.run.recipe.epochs}"
    scored = [epoch for epoch in record.history if "accuracy" in epoch]
    if not scored:
        return place
    return f"{place}, accuracy {scored[-1]['accuracy']:.2f}% at epoch {scored[-1]['epoch']:.0f}"
