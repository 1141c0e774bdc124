"""Training what one study, or several under one plan, is missing."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from cbmlib.kit.data.catalog import Entry, is_present
from cbmlib.kit.executors.job import Job
from cbmlib.kit.executors.local import run_locally, workers_for
from cbmlib.kit.executors.progress import Expected, Progress
from cbmlib.kit.executors.slurm import run_on_slurm
from cbmlib.kit.experiments.adoption import stored_records
from cbmlib.kit.experiments.dry_run import columns_table, needs_lines
from cbmlib.kit.experiments.outdated import outdated_lines
from cbmlib.kit.experiments.plan import PlannedRun, make_plan, plan_lines
from cbmlib.kit.experiments.privacy import keep_stored_runs_out_of_git
from cbmlib.kit.experiments.status import intent_of, save_intent
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import OutOfTime, is_past
from cbmlib.kit.support.project import in_users_words

if TYPE_CHECKING:
    from cbmlib.kit.experiments.study import Study

# A worker spends several seconds on its imports.
_SECONDS_WORTH_A_WORKER = 15


class Stopped(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        """Return what a notebook shows in place of the traceback."""
        return [
            "Stopped. The runs are saved: running this cell again goes on from each one's last saved epoch."
        ]


@contextmanager
def stoppable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Stopped from None


def joint_plan(studies: Sequence["Study"]) -> tuple[list[PlannedRun], int]:
    """Return the runs of `studies` in one order, and how many are trained at a time."""
    records = _records(studies)
    experiments = [(study.results_so_far(records), study.inputs) for study in studies]
    plan = make_plan(experiments, studies[0].store, records)
    return plan, _workers(studies, sum(run.seconds_left for run in plan))


def print_plan(studies: Sequence["Study"]) -> None:
    request = studies[0].request
    plan, workers = joint_plan(studies)
    busy = max(1, min(workers, sum(run.epochs_left > 0 for run in plan)))
    time_left = request.deadline - time.time() if request.deadline else None
    # Under `all`, a note counts only if it holds for every study.
    lines = [note for note in studies[0].notes if all(note in study.notes for study in studies)]
    lines += plan_lines(plan, busy, time_left)
    records = _records(studies)
    for study in studies:
        lines += outdated_lines(study.results_so_far(records), study.inputs, records)
    if request.dry_run:
        lines = [columns_table(plan, workers), "", *lines, *needs_lines(plan)]
    say(in_users_words("\n".join(dict.fromkeys(lines))))


def train(studies: Sequence["Study"]) -> None:
    """Train what `studies`, which share a request's store and limits, are missing."""
    first, request = studies[0], studies[0].request
    for study in studies:
        study.inputs.share_with(first.inputs)
        study.forget_what_was_lacking()
        study.prepare_own_data()
    first.store.tidy_finished()
    keep_stored_runs_out_of_git(request, first.store)
    plan, workers = joint_plan(studies)
    datasets = {run.condition.dataset for run in plan}
    absent = {data for data in datasets if not is_present(data, request.data_folder)}
    unobtainable = {data for data in absent if data.kaggle}
    expected = {
        run.title: Expected(run.column, run.epochs_left, run.epoch_seconds, run.condition.arm.name)
        for run in plan
        if run.epochs_left and run.condition.dataset not in unobtainable
    }
    progress = Progress(len(expected), expected, workers, request.deadline)
    execute(first, _jobs_in_order(studies, plan, absent, workers, progress), workers, progress)
    for study in studies:
        study.failures = first.failures
    if is_past(request.deadline) and progress.ended < progress.total:
        say("The time is up. Running this again goes on from each run's last saved epoch.")


def execute(
    study: "Study", jobs: Iterable[Job], workers: int | None = None, progress: Progress | None = None
) -> None:
    """Give `jobs` to the study's executor, and note which of them failed."""
    if not study.cluster:
        study.failures = run_locally(jobs, study.store, workers or _workers([study]), progress)
    elif waiting := list(jobs):
        study.failures = run_on_slurm(waiting, study.store, study.cluster, study.request.jobs)


def _records(studies: Sequence["Study"]) -> list[Record]:
    known = {}
    for study in studies:
        known.update(study.inputs.bases)
    return stored_records([study.design for study in studies], studies[0].store, known)


def _workers(studies: Sequence["Study"], seconds_of_work: float = 0) -> int:
    first = studies[0]
    if first.request.jobs:
        return first.request.jobs
    if first.cluster:
        return first.cluster.parallel
    needs: set[tuple[str, int]] = set()
    for study in studies:
        needs.update((study.inputs.device(c), c.resources.threads) for c in study.design.conditions)
    most = min(workers_for(device, threads) for device, threads in needs)
    return min(most, math.ceil(seconds_of_work / _SECONDS_WORTH_A_WORKER)) if seconds_of_work else most


def _jobs_in_order(
    studies: Sequence["Study"], plan: list[PlannedRun], absent: set[Entry], workers: int, progress: Progress
) -> Iterator[Job]:
    """Yield the jobs that need training, preparing data only when its first run's turn has come."""
    store, request = studies[0].store, studies[0].request
    owners = {study.inputs: study for study in studies}
    target = studies[0].design.experiment.name if len(studies) == 1 else "all"
    taken = set(store.finished())  # keys that need no job, or have got one

    def job_to_train(run: PlannedRun) -> Job | None:
        if not run.epochs_left and run.condition.dataset in absent:
            return None  # Nothing is downloaded only to confirm runs that are there.
        study = owners[run.inputs]
        job = study.jobs_of(run.condition).get(run.seed)
        if job is None or job.run.key in taken:
            return None
        if job.run.key == run.key and not run.epochs_left:
            return None  # It is paused where it was asked to be.
        return study.jobs_of(run.condition, to_train=True).get(run.seed)

    keyed_when_saved = None
    with suppress(OutOfTime):
        for run in plan:
            if is_past(request.deadline):
                break
            job = job_to_train(run)
            if job is None:
                progress.drop(run.title)
                continue
            # `status` follows runs by key, and reading more data has made more keys known.
            keyed = sum(len(inputs.bases) for inputs in owners)
            if keyed != keyed_when_saved:
                save_intent(store, intent_of(target, plan, workers))
                keyed_when_saved = keyed
            taken.add(job.run.key)
            progress.expect(job)
            yield job
    save_intent(store, intent_of(target, plan, workers))
