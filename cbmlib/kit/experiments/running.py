"""Planning an experiment's runs, and training those that are missing."""

import math
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from cbmlib.kit.data.catalog import check_outside, is_present
from cbmlib.kit.executors.job import Job
from cbmlib.kit.executors.local import run_locally, workers_for
from cbmlib.kit.executors.progress import Expected, Progress
from cbmlib.kit.executors.recording import UNKNOWN_HARDWARE, rounded
from cbmlib.kit.executors.slurm import load_cluster, run_on_slurm
from cbmlib.kit.experiments import search
from cbmlib.kit.experiments.checks import check_before_training
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design, make_design
from cbmlib.kit.experiments.downloads import dry_run_lines
from cbmlib.kit.experiments.experiment import Experiment
from cbmlib.kit.experiments.identity import all_records, match
from cbmlib.kit.experiments.inputs import Inputs
from cbmlib.kit.experiments.outputs import keep_out_of_git, keep_stored_runs_out_of_git, output_folder
from cbmlib.kit.experiments.plan import PlannedRun, make_plan, plan_lines
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import ConditionResult, Results, model_fault
from cbmlib.kit.experiments.status import intent_of, save_intent
from cbmlib.kit.inference.model_file import rename_classes
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import PausedRecord, Record
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import OutOfTime, is_past
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import in_users_words
from cbmlib.kit.training.checkpoint import checkpoint_history

# A worker spends several seconds on its imports.
_SECONDS_WORTH_A_WORKER = 15


class Stopped(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        """Return what a notebook shows in place of the traceback."""
        return ["Stopped. The runs are saved: running this cell again goes on from each last saved epoch."]


@contextmanager
def stoppable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Stopped from None


class Runner:
    """One experiment under one request. With a search, `design` is its trial until the winners are known."""

    def __init__(self, experiment: Experiment, request: Request) -> None:
        self._experiment, self._asked = experiment, request
        self.design = make_design(experiment, request)
        self.store = Store(request.runs_folder)
        self.cluster = load_cluster() if request.executor == "slurm" else None
        self.inputs = Inputs(
            self.request, self._begun_keys, bool(self.cluster.gpus) if self.cluster else None
        )
        self.tried: Results | None = None  # the runs on validation data that chose the arms
        self._failures: dict[str, str] = {}  # of the last training, by key
        self._unavailable: dict[Condition, str] = {}
        for condition in self.design.conditions:
            check_outside(condition.dataset, request.results)
        self.notes = check_before_training(self.results_so_far(), self.inputs)
        if request.search:
            self._use(search.trial_of(experiment, self.design))
            self.notes = check_before_training(self.results_so_far(), self.inputs)

    @property
    def request(self) -> Request:
        return self.design.request

    @property
    def jobs(self) -> dict[Condition, list[Job]]:
        """Each condition's jobs. The first use finds, checks and decodes all the data."""
        return {condition: list(self.inputs.jobs(condition).values()) for condition in self.design.conditions}

    def planned_runs(self) -> list[PlannedRun]:
        return make_plan(self.results_so_far(), self.inputs, self.store, self.records())

    def print_plan(self) -> None:
        """Check the user's own data, and print which runs are missing and what they will cost."""
        with stoppable():
            self._prepare_own_data()
        plan, lines = self.planned_runs(), list(self.notes)
        if self.request.is_trial:
            lines.append("This plans the search. Its winners are then trained, and scored on the test set.")
        time_left = self.request.deadline - time.time() if self.request.deadline else None
        lines += plan_lines(plan, self.workers(plan), time_left) + self._outdated_lines()
        if self.request.dry_run:
            lines += dry_run_lines(plan, self.workers(plan))
        say(in_users_words("\n".join(dict.fromkeys(lines))))

    def run(self) -> Results:
        """Train the missing runs, going on past any that fail or lack their inputs, until the time is up."""
        self._use(replace(self.design, request=self.request.with_time_from_now()))
        with stoppable():
            self._train()
            if self.request.is_trial and self._take_the_winners():
                self.print_plan()
                self._train()
        return self.results_so_far()

    def train_lacking_models(self, keys: Container[str]) -> None:
        """Train again each of these runs whose kept model is lacking or damaged. Its record stays."""
        jobs = {}
        with stoppable(), suppress(OutOfTime):
            for result in self.results_so_far().conditions:
                for seed, record in result.finished.items():
                    key = record.run.key
                    is_lacking = key in keys and model_fault(self.request, key)
                    if is_lacking and (job := self.jobs_of(result.condition).get(seed)):
                        changes = {"model_only": True, "model_file": self.request.model_file(job.run.key)}
                        jobs[job.run.key] = job.model_copy(update=changes)
            if jobs:
                say(f"{len(jobs)} finished run(s) lack their model, and are trained again to keep it.")
                self._execute(list(jobs.values()), self.workers([]))

    def records(self) -> list[Record]:
        """Return all stored records, and a paused one for a checkpoint of format 1, which has none."""
        records = all_records(self.store, self.request.profile.name, self.request.fresh)
        strays = self.store.checkpoints().keys() - {r.run.key for r in records if r.error is None}
        for condition in self.inputs.hashes.keys() & set(self.design.conditions) if strays else ():
            for run in (job.run for job in self.inputs.jobs(condition).values() if job.run.key in strays):
                if history := rounded(checkpoint_history(self.store.checkpoint(run), run.key)):
                    records.append(
                        PausedRecord(run=run, profile="", hardware=UNKNOWN_HARDWARE, history=history)
                    )
        return records

    def results_so_far(self) -> Results:
        """Return the results without reading any data. Data not yet read is taken to be as it last was."""
        results = match(self.design, self.records(), self.inputs.hashes, self.store.checkpoints())
        return replace(results, conditions=[self._as_it_stands(result) for result in results.conditions])

    def jobs_of(self, condition: Condition, to_train: bool = False) -> dict[int, Job]:
        """Return a condition's jobs by seed; none if its data or weights cannot be had."""
        if condition in self._unavailable:
            return {}
        try:
            jobs = self.inputs.jobs(condition)
            if to_train:
                self.inputs.check_weights(condition)
        except UserError as error:
            if str(error) not in self._unavailable.values():
                say(in_users_words(f"warning: {error}\n  The runs that need it are left out."))
            self._unavailable[condition] = str(error)
            return {}
        return jobs

    def workers(self, plan: list[PlannedRun]) -> int:
        """Return how many runs are trained at a time."""
        needs = {(self.inputs.device(c), c.resources.threads) for c in self.design.conditions}
        most = self.cluster.parallel if self.cluster else min(workers_for(*need) for need in needs)
        worth_it = math.ceil(sum(run.seconds_left for run in plan) / _SECONDS_WORTH_A_WORKER)
        return self.request.jobs or (most if self.cluster else min(most, worth_it or most))

    def _use(self, design: Design) -> None:
        self.design = design
        self.inputs.serve(design.request)

    def _begun_keys(self, device: str) -> set[str]:
        """Return the runs that need not start anew. Only a GPU goes on with another precision's."""
        records = all_records(self.store, self.request.profile.name, self.request.fresh)
        finished = {record.run.key for record in records if record.is_finished}
        return finished | self.store.checkpoints().keys() if device == "cuda" else finished

    def _take_the_winners(self) -> bool:
        tried = self.results_so_far()
        best = search.winners(tried)
        say(
            "\n".join(best.values())
            or "Nothing is chosen yet: an arm has unfinished values, or only failed ones."
        )
        if best:
            chosen = replace(self._asked, sweep=self.request.sweep, winners=tuple(best))
            self.tried = tried
            self._use(make_design(self._experiment, replace(chosen, deadline=self.request.deadline)))
        return bool(best)

    def _prepare_own_data(self) -> None:
        """A fault in the user's own files stops the command before any training."""
        if self.request.dry_run or not self.design.on_own_data:
            return
        is_apart = output_folder(self.results_so_far()) != self.request.profile_folder
        keep_out_of_git(self.request, [], None if is_apart else self.design.experiment.name)
        with suppress(OutOfTime):
            for condition in self.design.conditions if self.request.train else ():
                if condition.dataset.path:
                    keep_out_of_git(
                        self.request, [job.run.key for job in self.inputs.jobs(condition).values()]
                    )

    def _train(self) -> None:
        if self.request.dry_run or not self.request.train:
            return
        self._unavailable.clear()  # The user may since have supplied what was lacking.
        self._prepare_own_data()
        self.store.tidy_finished()
        keep_stored_runs_out_of_git(self.request)
        plan = self.planned_runs()
        workers = self.workers(plan)
        expected = {
            run.title: Expected(run.column, run.epochs_left, run.epoch_seconds, run.condition.arm.name)
            for run in plan
            if run.epochs_left and (self._is_here(run.condition) or not run.condition.dataset.kaggle)
        }
        progress = Progress(len(expected), expected, workers, self.request.deadline)
        self._execute(self._jobs_in_order(plan, workers, progress), workers, progress)
        if is_past(self.request.deadline) and progress.ended < progress.total:
            say("The time is up. Running this again goes on from each run's last saved epoch.")
        if self.design.on_own_data:
            self._store_present_class_names()

    def _execute(self, jobs: Iterable[Job], workers: int, progress: Progress | None = None) -> None:
        if not self.cluster:
            self._failures = run_locally(jobs, self.store, workers, progress)
        elif waiting := list(jobs):
            self._failures = run_on_slurm(waiting, self.store, self.cluster, self.request.jobs)

    def _jobs_in_order(self, plan: list[PlannedRun], workers: int, progress: Progress) -> Iterator[Job]:
        """Yield the jobs that need training, preparing data only when its first run's turn has come."""
        taken = {record.run.key for record in self.records() if record.is_finished}

        def job_to_train(run: PlannedRun) -> Job | None:
            if not run.epochs_left and not self._is_here(run.condition):
                return None  # Nothing is downloaded only to confirm runs that are there.
            job = self.jobs_of(run.condition).get(run.seed)
            is_paused_as_asked = job and job.run.key == run.key and not run.epochs_left
            if job is None or job.run.key in taken or is_paused_as_asked:
                return None
            return self.jobs_of(run.condition, to_train=True).get(run.seed)

        keyed = 0
        with suppress(OutOfTime):
            for run in plan:
                if is_past(self.request.deadline):
                    break
                if job := job_to_train(run):
                    # `status` follows runs by key, and reading more data has made more keys known.
                    if len(self.inputs.hashes) != keyed:
                        keyed = len(self.inputs.hashes)
                        save_intent(self.store, intent_of(self.design.name, plan, workers))
                    taken.add(job.run.key)
                    progress.expect(job)
                    yield job
                else:
                    progress.drop(run.title)
        save_intent(self.store, intent_of(self.design.name, plan, workers))

    def _is_here(self, condition: Condition) -> bool:
        return is_present(condition.dataset, self.request.data_folder)

    def _as_it_stands(self, result: ConditionResult) -> ConditionResult:
        """Add the mishaps that the store may not hold, and the present class names of the user's data."""
        condition, runs = result.condition, dict(result.runs)
        if self._failures and condition in self.inputs.hashes:
            for seed, job in self.inputs.jobs(condition).items():
                if job.run.key in self._failures and seed not in result.finished:
                    runs[seed] = job.failure(self._failures[job.run.key])
        if condition.dataset.path and (dataset := self.inputs.prepared(condition)):
            runs |= {seed: record.with_classes(dataset.classes) for seed, record in result.finished.items()}
        return ConditionResult(
            condition, runs, "" if result.is_complete else self._unavailable.get(condition, "")
        )

    def _store_present_class_names(self) -> None:
        """Renaming class folders changes no run, so its record and its kept model must be told."""
        stored = self.store.finished()
        for record in self.results_so_far().records:
            if record.run.key in stored and stored[record.run.key].classes != record.classes:
                self.store.save(record)
            with suppress(UserError):  # One that is lacking or damaged is named when the results are saved.
                rename_classes(self.request.model_file(record.run.key), record.classes)

    def _outdated_lines(self) -> list[str]:
        """Say why runs are missing, although the store holds some with their settings."""
        count = self.results_so_far().left_out.get("other data, weights or regime files")
        if not count:
            return []
        datasets = [self.inputs.prepared(condition) for condition in self.design.conditions]
        causes = dict.fromkeys(cause for dataset in datasets if dataset for cause in dataset.differences)
        line = f"{count} stored run(s) no longer count, because the data, weights or regime files now differ"
        return [f"{line}: {'; '.join(causes)}." if causes else f"{line}."]
