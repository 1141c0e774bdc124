"""What a notebook drives: plan an experiment, and run what is missing."""

import inspect
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from cbmlib.kit.data.catalog import Entry, is_present
from cbmlib.kit.executors.job import Job
from cbmlib.kit.executors.local import run_locally, workers_for
from cbmlib.kit.executors.progress import Expected, Progress
from cbmlib.kit.executors.slurm import load_cluster, run_on_slurm
from cbmlib.kit.experiments.adoption import stored_records
from cbmlib.kit.experiments.checks import check_before_training
from cbmlib.kit.experiments.choosing import winners
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import find_experiment, make_design
from cbmlib.kit.experiments.earlier_outputs import set_earlier_outputs_aside
from cbmlib.kit.experiments.identity import match
from cbmlib.kit.experiments.inputs import Inputs
from cbmlib.kit.experiments.params import Experiment, Sweep, Tree, merged
from cbmlib.kit.experiments.plan import PlannedRun, make_plan, plan_lines
from cbmlib.kit.experiments.request import Request, make_request
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.experiments.status import intent_of, save_intent
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import OutOfTime, is_past
from cbmlib.kit.support.errors import UserError

# A worker spends several seconds on its imports.
_SECONDS_WORTH_A_WORKER = 15


def notebook_request(names: Mapping[str, Any]) -> Request:
    """Return the request that a notebook's variables make: those named like `make_request`'s arguments."""
    return make_request(
        **{name: names[name] for name in inspect.signature(make_request).parameters if name in names}
    )


class Study:
    """One experiment of `params/experiments.yaml`. The arguments are those of `make_request`."""

    def __init__(
        self, name: str | Experiment, profile: str | Request | None = None, **arguments: Any
    ) -> None:
        request = profile if isinstance(profile, Request) else make_request(profile, **arguments)
        if name == "compare" or getattr(name, "name", "") == "compare":
            request = replace(request, keep_models=True)
        self.design = make_design(name, request)
        self.store = Store(request.output / "runs")
        self.cluster = load_cluster() if request.executor == "slurm" else None
        self.inputs = Inputs(request, bool(self.cluster.gpus) if self.cluster else None)
        self._failures: dict[str, str] = {}
        self._unavailable: dict[Condition, str] = {}
        self._outputs_checked = self._has_run = False
        self._held_back = False  # while the search that sets its values is unfinished
        self._notes = check_before_training(self.design, self.inputs, self.store)

    @classmethod
    def in_notebook(cls, name: str, names: Mapping[str, Any]) -> "Study":
        """Take the request from a notebook's `globals()`.

        There, a list of models or data sets is the experiment's own, for which a small profile has
        stand-ins. Text names them exactly, as a flag does. `points` replaces a figure's swept values.
        """
        request = notebook_request(names)
        experiment, replaceable = find_experiment(name, request), []
        changes: Tree = {}
        for part in ("models", "datasets"):
            if isinstance(names.get(part), list):
                listed, usual = getattr(request, part), list(getattr(experiment, part))
                changes[part] = [] if listed == usual else listed
                replaceable += [item for item in listed if item in usual]
        if experiment.sweep and names.get("points") is not None:
            sweep = Sweep.parse(dict(experiment.sweep) | {"values": names["points"]}, "points")
            experiment = experiment.model_copy(update={"sweep": sweep})
        return cls(experiment, replace(request, stand_ins_for=tuple(replaceable), **changes))

    @property
    def request(self) -> Request:
        return self.design.request

    @cached_property
    def jobs(self) -> dict[Condition, list[Job]]:
        """Each condition's jobs. The first use finds, checks and decodes all the data."""
        return {condition: self.inputs.jobs(condition) for condition in self.design.conditions}

    def missing(self) -> list[tuple[Condition, Job]]:
        finished = self.store.finished()
        pairs = [
            (condition, job)
            for condition, jobs in self.jobs.items()
            for job in jobs
            if job.run.key not in finished
        ]
        return list({job.run.key: (condition, job) for condition, job in pairs}.values())

    def plan(self) -> None:
        """Print how many runs are cached and missing, and what the missing ones will cost."""
        self.prepare_own_data()
        print_plan([self])

    def run(self) -> Results:
        """Train the missing runs, going on past any that fail or lack their inputs, until the time is up."""
        if self.request.search and self.request.sweep and not self.request.winners:
            return self._run_winners()
        if not self._held_back:
            train([self])
        return self.results_so_far()

    def results(self) -> Results:
        """Return the results without training, on the data as it is now."""
        with suppress(OutOfTime):
            for condition in self.design.conditions:
                if is_present(condition.dataset, self.request.data_folder):
                    self.jobs_of(condition)
        return self.results_so_far()

    def results_so_far(self, records: list[Record] | None = None) -> Results:
        """Return the results without reading any data. Data not yet read is taken to be as it last was."""
        records = stored_records([self.design], self.store, self.inputs.bases) if records is None else records
        results = match(self.design, records, self.inputs.bases, self.inputs.precision)
        return replace(results, conditions=[self._with_mishaps(result) for result in results.conditions])

    def jobs_of(self, condition: Condition) -> dict[int, Job]:
        """Return a condition's jobs by seed; none if its data or weights cannot be had."""
        try:
            return {} if condition in self._unavailable else self.inputs.jobs_by_seed(condition)
        except UserError as error:
            if str(error) not in self._unavailable.values():
                say(f"warning: {error}\n  The runs that need it are left out.")
            self._unavailable[condition] = str(error)
            return {}

    def search(self) -> tuple[Results, Tree]:
        """Try the grid of `compare_search` on the validation split, with the first seed; return the best."""
        self.prepare_own_data(searched=True)
        first: Tree = {"regimes": [], "seeds": self.request.seeds[:1], "sweep": {}, "baseline": None}
        tried, best = self._try_on_validation("compare_search", first)
        return tried, merged([best[0].condition.arm.sweep_point]) if best else {}

    def with_settings(self, settings: Tree) -> "Study":
        return self._changed(settings=merged([self.request.settings, settings]), search=True)

    def _run_winners(self) -> Results:
        self.prepare_own_data()
        experiment = self.design.experiment
        title = f"{experiment.title} (search on the validation split)"
        naming = {"name": f"{experiment.name}_search", "title": title}
        settings = merged([self.request.settings, {"evaluate_on": "validation"}])
        tried, best = self._try_on_validation(experiment.model_copy(update=naming), {"settings": settings})
        if not best:
            return tried
        study = self._changed(winners=tuple(result.condition.arm.name for result in best))
        study.plan()
        return replace(study.run(), search=tried)

    def _try_on_validation(
        self, name: str | Experiment, changes: Tree
    ) -> tuple[Results, list[ConditionResult] | None]:
        if len({condition.pair for condition in self.design.conditions}) > 1:
            raise UserError("SEARCH takes one model and one data set at a time; name one of each")
        study = Study(
            name, replace(self.request, search=False, keep_models=False, seeds_named=True, **changes)
        )
        study.inputs.share_with(self.inputs)
        study._outputs_checked = True
        study.plan()
        tried = study.run()
        best = winners(tried)
        self._held_back = best is None
        return tried, best

    def _changed(self, **changes: Any) -> "Study":
        study = Study(self.design.experiment, replace(self.request, **changes))
        study.inputs.share_with(self.inputs)
        study._held_back = self._held_back
        return study

    def prepare_own_data(self, searched: bool = False) -> None:
        """A fault in the user's own files stops the command before any training."""
        own_experiment = not self.design.experiment.datasets
        with suppress(OutOfTime):
            own = [
                condition for condition in self.design.conditions if condition.dataset.path or own_experiment
            ]
            fingerprints = {self.inputs.dataset(condition).fingerprint for condition in own}
            for condition in own:
                self.inputs.jobs_by_seed(condition)
            if own_experiment and not self._outputs_checked:
                name, searched = self.design.experiment.name, searched or self.request.search
                set_earlier_outputs_aside(self.request.output, name, fingerprints, searched)
                self._outputs_checked = True

    def _with_mishaps(self, result: ConditionResult) -> ConditionResult:
        """Add what this command met and the store may not hold."""
        errors = {seed: self._failures[key] for seed, key in result.keys.items() if key in self._failures}
        jobs = self.inputs.jobs_by_seed(result.condition) if errors else {}
        runs = result.runs | {seed: result.runs[seed] or jobs[seed].failure(errors[seed]) for seed in errors}
        lacking = "" if result.status == "complete" else self._unavailable.get(result.condition, "")
        return replace(result, runs=runs, unavailable=lacking)


def joint_plan(studies: Sequence[Study]) -> tuple[list[PlannedRun], int]:
    """Return the runs of `studies` in one order, and how many are trained at a time."""
    first = studies[0]
    known = {condition: basis for study in studies for condition, basis in study.inputs.bases.items()}
    records = stored_records([study.design for study in studies], first.store, known)
    plan = make_plan(
        [(study.results_so_far(records), study.inputs) for study in studies], first.store, records
    )
    if first.request.jobs or first.cluster:
        return plan, first.request.jobs or (first.cluster.parallel if first.cluster else 1)
    needs = {
        (study.inputs.device(condition), condition.resources.threads)
        for study in studies
        for condition in study.design.conditions
    }
    worth_starting = math.ceil(sum(run.seconds_left for run in plan) / _SECONDS_WORTH_A_WORKER) or math.inf
    return plan, int(min(worth_starting, *(workers_for(*need) for need in needs)))


def print_plan(studies: Sequence[Study]) -> None:
    (plan, workers), deadline = joint_plan(studies), studies[0].request.deadline
    busy = max(1, min(workers, sum(bool(run.epochs_left) for run in plan)))
    notes = [note for note in studies[0]._notes if all(note in study._notes for study in studies)]
    say("\n".join([*notes, *plan_lines(plan, busy, deadline and deadline - time.time())]))


def train(studies: Sequence[Study]) -> None:
    """Train what `studies`, which share a request's store and limits, are missing."""
    first, store = studies[0], studies[0].store
    for study in studies:
        study.inputs.share_with(first.inputs)
        if study._has_run:  # The user may since have supplied what was lacking.
            study.inputs.forget_errors()
            study._unavailable.clear()
        study._has_run = True
        study.prepare_own_data()
    store.tidy_finished()
    plan, workers = joint_plan(studies)
    absent = {
        d for d in {run.condition.dataset for run in plan} if not is_present(d, first.request.data_folder)
    }
    unobtainable = {data for data in absent if data.kaggle}
    expected = {
        run.title: Expected(run.column, run.epochs_left, run.epoch_seconds, run.condition.arm.name)
        for run in plan
        if run.epochs_left and run.condition.dataset not in unobtainable
    }
    progress = Progress(len(expected), expected, workers, first.request.deadline)
    jobs = _jobs_in_order(studies, plan, absent, workers, progress)
    if not first.cluster:
        failures = run_locally(jobs, store, workers, progress)
    else:
        waiting = list(jobs)
        failures = run_on_slurm(waiting, store, first.cluster, first.request.jobs) if waiting else {}
    for study in studies:
        study._failures = failures
    if is_past(first.request.deadline) and progress.ended < progress.total:
        say("The time is up. The same command goes on from each run's last saved epoch.")


def _jobs_in_order(
    studies: Sequence[Study], plan: list[PlannedRun], absent: set[Entry], workers: int, progress: Progress
) -> Iterator[Job]:
    """Yield the jobs that need training, preparing data only when its first run's turn has come."""
    store, request, owners = studies[0].store, studies[0].request, {study.inputs: study for study in studies}
    target = studies[0].design.experiment.name if len(studies) == 1 else "all"
    finished, given, keyed = store.finished(), set(), -1
    with suppress(OutOfTime):
        for run in plan:
            if is_past(request.deadline):
                break
            # Nothing is downloaded only to confirm runs that are there.
            wanted = run.epochs_left or run.condition.dataset not in absent
            job = owners[run.inputs].jobs_of(run.condition).get(run.seed) if wanted else None
            settled = job and job.run.key == run.key and not run.epochs_left
            if job is None or settled or job.run.key in finished or job.run.key in given:
                progress.drop(run.title)
                continue
            if keyed != (keyed := sum(len(inputs.bases) for inputs in owners)):
                save_intent(store, intent_of(target, plan, workers))
            given.add(job.run.key)
            progress.expect(job)
            yield job
    save_intent(store, intent_of(target, plan, workers))
