"""A command's runs in the order in which they are trained, each with its state and its cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

from cbmlib.kit.executors.hardware import processor_has_bf16
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.cost import Timings, estimate
from cbmlib.kit.experiments.identity import setup_of
from cbmlib.kit.experiments.inputs import Inputs, run_title
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.clock import duration
from cbmlib.kit.training.checkpoint import checkpoint_history

State = Literal["finished", "running", "paused", "failed", "missing"]

_STARTUP_SECONDS = 5


@dataclass(frozen=True)
class PlannedRun:
    condition: Condition
    seed: int
    inputs: Inputs
    key: str  # empty while its inputs are unknown
    state: State
    epochs_saved: int  # in a checkpoint
    epochs_left: int  # for this command
    epoch_seconds: float  # 0 where nothing is left
    measured: bool

    @property
    def title(self) -> str:
        return run_title(self.condition, self.seed)

    @property
    def column(self) -> str:
        return f"{self.condition.model_label}, {self.condition.dataset.label}"

    @property
    def seconds_left(self) -> float:
        return self.epochs_left * self.epoch_seconds


def make_plan(
    experiments: Sequence[tuple[Results, Inputs]], store: Store, records: list[Record]
) -> list[PlannedRun]:
    """Return each run once, those that tell most first.

    Begun runs lead. Then the cheapest model and data set; within it the baseline and CBM, seed by
    seed; then the other arms, seed by seed. Runs that seem finished come last, to be checked.
    """
    timings, checkpoints = Timings(records), store.checkpoints()
    runs: dict[object, PlannedRun] = {}
    leading = set()
    for results, inputs in experiments:
        until = results.design.request.until_epoch
        for result in results.conditions:
            condition, setup = (
                result.condition,
                (setup_of(result.condition), inputs.precision(result.condition)),
            )
            last = min(condition.recipe.epochs, until or condition.recipe.epochs)
            seconds = None
            for seed in result.runs:
                key, state = result.keys.get(seed, ""), _state(result, seed)
                begun = state != "finished" and key in checkpoints
                saved = len(checkpoint_history(checkpoints[key], key)) if begun else 0
                shown = len(result.paused[seed].history) if seed in result.paused else 0
                left = 0 if state == "finished" or shown >= last else max(last - saved, 0)
                seconds = seconds or (_epoch_seconds(condition, inputs, timings) if left else None)
                run = PlannedRun(condition, seed, inputs, key, state, saved, left, *(seconds or (0, False)))
                run = runs.setdefault((setup, seed), run)
                if (
                    condition.arm.name in (condition.arm.baseline, "cbm")
                    or condition.arm.published_as == "cbm"
                ):
                    leading.add(id(run))

    costs = defaultdict(list)
    for run in (run for run in runs.values() if run.epochs_left):
        costs[run.column].append(run.epoch_seconds * run.condition.recipe.epochs)
    ranks = dict(zip(sorted(costs, key=lambda column: min(costs[column])), count()))

    def place(run: PlannedRun) -> tuple[int, ...]:
        column, rival = ranks.get(run.column, 0), id(run) not in leading
        return not run.epochs_left, not run.epochs_saved, column, rival, run.seed

    return sorted(runs.values(), key=place)


def seconds_left(durations: Iterable[float], workers: int) -> float:
    """Return how long `workers` need for runs of these lengths."""
    durations = [seconds for seconds in durations if seconds]
    return _STARTUP_SECONDS + max(sum(durations) / workers, *durations) if durations else 0


def plan_lines(plan: Sequence[PlannedRun], workers: int, time_limit: float | None) -> list[str]:
    states, waiting = Counter(run.state for run in plan), [run for run in plan if run.epochs_left]
    cached = states["finished"]
    line = f"Plan: {len(plan)} run{'s' * (len(plan) != 1)}, {cached} cached, {len(plan) - cached} missing"
    line += f" ({states['paused']} of them paused)" if states["paused"] else ""
    if not waiting:
        return [line]
    first, needed = waiting[0], seconds_left((run.seconds_left for run in waiting), workers)
    device, basis = first.inputs.device(first.condition), "assumed speeds"
    if any(run.measured for run in waiting):
        basis = "measured epochs" + ("" if all(run.measured for run in waiting) else " and assumed speeds")
    lines = [f"{line}; estimated time {duration(needed)} with {workers} worker(s) on {device}, from {basis}"]
    if time_limit is not None and time_limit < needed:
        lines.append(f"It stops in {duration(max(time_limit, 0))}; the same command goes on from there.")
        if time_limit < first.epoch_seconds:
            epoch = duration(first.epoch_seconds)
            lines.append(f"warning: an epoch takes about {epoch}, and an unfinished one is lost; raise HOURS")
    if device == "cpu" and first.inputs.precision(first.condition) == "fp32" and processor_has_bf16():
        lines.append(
            'This processor has bf16: SET="precision=bf16" makes other runs, 1.4 to 1.7 times as fast.'
        )
    return lines


def _state(result: ConditionResult, seed: int) -> State:
    if record := result.runs[seed]:
        return "finished" if record.is_finished else "failed"
    return "paused" if seed in result.paused else "missing"


def _epoch_seconds(condition: Condition, inputs: Inputs, timings: Timings) -> tuple[float, bool]:
    device = inputs.device(condition)
    if measured := timings.measured(condition, device, inputs.precision(condition)):
        return measured, True
    return estimate(condition, device, [], inputs.size(condition)).seconds / condition.recipe.epochs, False
