"""The Slurm executor: one job array through submitit, watched through the store."""

import getpass
import os
import shutil
import subprocess
import time
from collections import Counter
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt

from cbmlib.kit.executors.job import Job, Status, execute
from cbmlib.kit.executors.local import run_locally
from cbmlib.kit.executors.progress import Progress
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.clock import is_past
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.extras import PIP_INSTALL, require_extra
from cbmlib.kit.support.project import kit_file
from cbmlib.kit.support.settings import Settings
from cbmlib.kit.support.text import read_yaml

_POLL_SECONDS = 3


class Cluster(Settings):
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    minutes: PositiveInt = 240
    gpus: NonNegativeInt = 1
    cpus: PositiveInt = 4
    memory_gb: PositiveInt = 16
    parallel: PositiveInt = 32
    requeues: NonNegativeInt = 20


def load_cluster() -> Cluster:
    require_extra("slurm")
    path = kit_file("params/slurm.yaml")
    cluster = Cluster.parse(read_yaml(path), str(path))
    if shutil.which("sbatch") is None:
        raise UserError("EXECUTOR=slurm needs sbatch on the PATH; run it on the cluster's login node")
    if cluster.gpus and not (torch.version.cuda or torch.version.hip):
        raise UserError(
            f"torch {torch.__version__} is built without CUDA, so the nodes could not use their GPUs; "
            f"{PIP_INSTALL} --force-reinstall torch torchvision, or set gpus to 0 in {path}"
        )
    return cluster


class ArrayTask:
    """One run, as submitit calls it on a node."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __call__(self) -> None:
        store = Store(self.job.store)
        while True:
            status, error = execute(self.job, store, lambda epoch: print(epoch, flush=True))
            if status != "busy":
                break
            time.sleep(_POLL_SECONDS)
        if status == "spoilt":
            failures = run_locally([self.job.model_copy(update={"compile": False})], store, 1)
            error = failures.get(self.job.run.key, "")
        if error:
            raise SystemExit(error)

    def checkpoint(self) -> Any:
        """Ask to be queued again when pre-empted. A recent checkpoint is already on disk."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def run_on_slurm(jobs: list[Job], store: Store, cluster: Cluster, parallel: int | None) -> dict[str, str]:
    """Submit `jobs` and wait for them. Return the error of each failed run, by key."""
    for job in jobs:
        store.forget_failure(job.run)
    waiting = _submit(jobs, store, cluster, parallel or cluster.parallel)
    progress = Progress(len(jobs))
    array = next(iter(waiting)).partition("_")[0]
    progress.say(f"submitted job array {array}; logs are in {store.work / 'slurm'}")
    failures = {}
    last_summary = ""
    try:
        while waiting and not is_past(jobs[0].deadline):
            time.sleep(_POLL_SECONDS)
            # The queue first: a job that has left it has written whatever it will write.
            queued = _queue_states()
            records = store.records()
            for identifier, job in list(waiting.items()):
                record = None if job.model_only else records.get(job.run.key)
                if record is None and (queued is None or identifier in queued):
                    continue
                status, error = _ending(job, identifier, record, store)
                if error:
                    failures[job.run.key] = error
                progress.end(waiting.pop(identifier), status, error)
            states = Counter(state for identifier, state in (queued or {}).items() if identifier in waiting)
            summary = ", ".join(f"{count} {state.lower()}" for state, count in sorted(states.items()))
            if summary and summary != last_summary:
                progress.say(summary)
                last_summary = summary
    except KeyboardInterrupt:
        subprocess.run(["scancel", *waiting], check=False)
        raise
    finally:
        progress.close()
    if waiting:
        subprocess.run(["scancel", *waiting], check=False)
    return failures


def _ending(job: Job, identifier: str, record: Record | None, store: Store) -> tuple[Status, str]:
    """Return what became of a job that has a record or has left the queue, and any error."""
    if record:
        return ("failed", record.error) if record.error else ("trained", "")
    if job.model_only and job.model_file and job.model_file.exists():
        return "trained", ""
    paused = store.paused_record(job.run)
    if paused and job.pauses_after(len(paused.history)):
        return "paused", ""
    return "failed", f"Slurm job {identifier} ended early; the same command resumes it"


def _submit(jobs: list[Job], store: Store, cluster: Cluster, parallel: int) -> dict[str, Job]:
    import submitit

    executor = submitit.SlurmExecutor(store.work / "slurm", max_num_timeout=cluster.requeues)
    optional = cluster.model_dump(include={"partition", "account", "qos", "constraint"}, exclude_none=True)
    if cluster.gpus:
        optional["gpus_per_node"] = cluster.gpus
    executor.update_parameters(
        job_name="cbm",
        time=cluster.minutes,
        cpus_per_task=cluster.cpus,
        mem=f"{cluster.memory_gb}G",
        array_parallelism=parallel,
        **optional,
    )
    # Within salloc or sbatch, the outer job's variables would pass to ours. The user's own must stay.
    own = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
    try:
        with submitit.helpers.clean_env():
            os.environ.update(own)
            submitted = executor.submit_array([ArrayTask(job) for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        reason = " ".join(str(error).split())
        raise UserError(
            f"Slurm refused the job array ({reason}); check {kit_file('params/slurm.yaml')}"
        ) from None
    return {handle.job_id: job for handle, job in zip(submitted, jobs, strict=True)}


def _queue_states() -> dict[str, str] | None:
    """Return the state of each of the user's jobs, or None if the controller does not answer.

    submitit's own job.state needs accounting, which not every cluster has.
    """
    command = ["squeue", "--noheader", "--array", "--all", "--user", getpass.getuser(), "--format", "%i %T"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if answer.returncode else dict(line.split() for line in answer.stdout.splitlines())
