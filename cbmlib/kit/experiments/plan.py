"""A command's runs in the order in which they are trained, each with its state and its cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cbmlib.kit.executors.hardware import processor_has_bf16
from cbmlib.kit.experiments.condition import Condition, setup_of
from cbmlib.kit.experiments.cost import Timings, estimate, time_steps
from cbmlib.kit.experiments.inputs import Inputs, run_title
from cbmlib.kit.experiments.results import ConditionResult, Results, status_of
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.clock import duration
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.checkpoint import checkpoint_history

_STARTUP_SECONDS = 5


@dataclass(frozen=True)
class PlannedRun:
    condition: Condition
    seed: int
    inputs: Inputs
    key: str  # empty while its inputs are unknown
    state: str
    epochs_saved: int  # in a checkpoint
    epochs_left: int  # for this command
    epoch_seconds: float  # 0 where nothing is left
    measured: bool

    @property
    def title(self) -> str:
        return run_title(self.condition, self.seed)

    @property
    def column(self) -> str:
        return self.condition.column

    @property
    def seconds_left(self) -> float:
        return self.epochs_left * self.epoch_seconds


def make_plan(results: Results, inputs: Inputs, store: Store, records: list[Record]) -> list[PlannedRun]:
    """Return each run once, those that tell most first.

    Begun runs lead. Then the cheapest model and data set; within it a frozen model, which is soon
    usable; the baseline and CBM, seed by seed; then the other arms, seed by seed. Runs
    that seem finished come last, to be checked.
    """
    timings, checkpoints = Timings(records), store.checkpoints()
    runs = distinct(
        run for result in results.conditions for run in _planned_runs(result, inputs, timings, checkpoints)
    )
    run_seconds = defaultdict(list)
    for run in runs:
        run_seconds[run.column].append(run.epoch_seconds * run.condition.recipe.epochs or math.inf)

    def place(run: PlannedRun) -> tuple[float, ...]:
        arm = run.condition.arm
        is_rival = arm.name not in (arm.baseline, "cbm") and arm.published_as != "cbm"
        column = min(run_seconds[run.column]), list(run_seconds).index(run.column)
        is_quick = run.condition.is_frozen and run.seed == run.condition.seeds[0]
        return not run.epochs_left, not run.epochs_saved, *column, not is_quick, is_rival, run.seed

    return sorted(runs, key=place)


def distinct(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """Arms whose settings come out equal share their runs."""
    found: dict[Hashable, PlannedRun] = {}
    for run in runs:
        found.setdefault((setup_of(run.condition), run.inputs.precision(run.condition), run.seed), run)
    return list(found.values())


def _planned_runs(
    result: ConditionResult, inputs: Inputs, timings: Timings, checkpoints: Mapping[str, Path]
) -> Iterator[PlannedRun]:
    condition = result.condition
    last_epoch = min(condition.recipe.epochs, inputs.request.until_epoch or condition.recipe.epochs)
    seconds, measured = 0.0, False
    for seed, record in result.runs.items():
        key, state = record.run.key if record else "", status_of(record)
        saved = len(checkpoint_history(checkpoints[key], key)) if key in checkpoints else 0
        left = 0 if state == "finished" else max(last_epoch - saved, 0)
        if left and not seconds:
            seconds, measured = _epoch_seconds(condition, inputs, timings)
        yield PlannedRun(condition, seed, inputs, key, state, saved, left, seconds, measured)


def seconds_left(durations: Iterable[float], workers: int) -> float:
    """Return how long `workers` need for runs of these lengths."""
    durations = [seconds for seconds in durations if seconds]
    return _STARTUP_SECONDS + max(sum(durations) / workers, *durations) if durations else 0


def plan_lines(plan: Sequence[PlannedRun], workers: int, time_limit: float | None) -> list[str]:
    states = Counter(run.state for run in plan)
    runs = "1 run" if len(plan) == 1 else f"{len(plan)} runs"
    line = f"Plan: {runs}, {states['finished']} cached, {len(plan) - states['finished']} missing"
    if paused := sum(run.epochs_saved > 0 and run.state == "paused" for run in plan):
        line += f" ({paused} of them paused)"
    if lost := states["paused"] - paused:
        line += f" ({lost} paused without a checkpoint here, and so begun again)"
    waiting = [run for run in plan if run.epochs_left]
    if not waiting:
        return [line]
    first, workers = waiting[0], min(workers, len(waiting))
    device = first.inputs.device(first.condition)
    needed = seconds_left((run.seconds_left for run in waiting), workers)
    if all(run.measured for run in waiting):
        basis = "measured speeds"
    elif any(run.measured for run in waiting):
        basis = "measured and assumed speeds"
    else:
        basis = "assumed speeds"
    lines = [f"{line}; estimated time {duration(needed)} with {workers} worker(s) on {device}, from {basis}"]
    if time_limit is not None and time_limit < needed:
        lines.append(f"It stops in {duration(max(time_limit, 0))}; running this again goes on from there.")
        if time_limit < first.epoch_seconds:
            epoch = duration(first.epoch_seconds)
            lines.append(f"warning: an epoch takes about {epoch}, and an unfinished one is lost; raise HOURS")
    could_halve = (
        first.inputs.precision(first.condition) == "fp32" and first.condition.dataset.kind != "volumes"
    )
    if device == "cpu" and could_halve and processor_has_bf16():
        lines.append(
            'This processor has bf16: SET="precision=bf16" makes other runs, 1.4 to 1.7 times as fast.'
        )
    return lines


def _epoch_seconds(condition: Condition, inputs: Inputs, timings: Timings) -> tuple[float, bool]:
    """Return the seconds of an epoch, and whether they are measured."""
    device, precision, size = inputs.device(condition), inputs.precision(condition), inputs.size(condition)
    if measured := timings.measured(condition, device, precision):
        return measured, True
    if device == "cuda" and inputs.remote_gpu is None:
        with suppress(UserError):  # A run that cannot take a step fails by itself, and costs no other.
            return time_steps(condition, device, precision, size), True
    return estimate(condition, device, [], size).seconds / condition.recipe.epochs, False
