"""The local executor: worker processes on this machine's GPUs or cores."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cbmlib.kit.executors.hardware import cpu_workers, visible_gpus
from cbmlib.kit.executors.job import Job
from cbmlib.kit.executors.progress import Progress
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.clock import is_past
from cbmlib.kit.support.errors import UserError

_SECONDS_BETWEEN_CLAIMS, _SECONDS_BETWEEN_TICKS = 1.0, 0.25

Events = queue.Queue[tuple["Worker", dict[str, Any] | None]]


def workers_for(device: str, threads: int) -> int:
    # Two processes on one GPU take turns, which gained nothing on an H100.
    return cpu_workers(threads) if device == "cpu" else max(1, len(visible_gpus()))


def worker_environment(job: Job, slot: int) -> dict[str, str]:
    # glibc would return each activation's pages to the system, and fault them in again.
    allocator = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
    environment = allocator | dict(os.environ) | {"OMP_NUM_THREADS": str(job.threads), "MPLBACKEND": "Agg"}
    gpus = visible_gpus() if job.device == "cuda" else []
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
    return environment


class Worker:
    def __init__(self, job: Job, slot: int, log: Path, events: Events) -> None:
        self.slot, self.job = slot, job
        environment = worker_environment(job, slot)
        self.gpu = environment.get("CUDA_VISIBLE_DEVICES")
        with log.open("ab") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cbmlib.kit.executors.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                start_new_session=True,
            )
        threading.Thread(target=self._relay, args=(events,), daemon=True).start()
        self.give(job)

    def give(self, job: Job) -> None:
        assert self.process.stdin is not None
        self.job = job
        with suppress(BrokenPipeError):  # Its death arrives as an event.
            self.process.stdin.write(job.model_dump_json().encode() + b"\n")
            self.process.stdin.flush()

    def shares_gpu(self, other: "Worker") -> bool:
        return other is not self and other.gpu == self.gpu

    def stop(self) -> None:
        assert self.process.stdin is not None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait()

    def _relay(self, events: Events) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                with suppress(ValueError):
                    events.put((self, json.loads(line)))
        events.put((self, None))


def run_locally(
    jobs: Iterable[Job], store: Store, workers: int, progress: Progress | None = None
) -> dict[str, str]:
    """Execute `jobs`, going on past failures. Return the error of each failed run, by key.

    A job is taken from `jobs` only when a worker is free. At the jobs' deadline, the workers are ended.
    """
    if progress is None:
        jobs = list(jobs)
        progress = Progress(0, workers=workers)
        for job in jobs:
            progress.expect(job)
    store.work.mkdir(parents=True, exist_ok=True)
    pool = _Pool(iter(jobs), store, progress)
    try:
        for slot in range(workers):
            if not pool.start_next(slot):
                break
        while pool.active and not any(is_past(worker.job.deadline) for worker in pool.active):
            progress.tick()
            with suppress(queue.Empty):
                pool.handle(*pool.events.get(timeout=_SECONDS_BETWEEN_TICKS))
    finally:
        progress.close()
        for worker in pool.active:
            worker.stop()
    return pool.failures


class _Pool:
    def __init__(self, jobs: Iterator[Job], store: Store, progress: Progress) -> None:
        self.jobs, self.store, self.progress = jobs, store, progress
        self.log = store.work / "workers.log"
        self.events = Events()
        self.active: list[Worker] = []
        self.failures: dict[str, str] = {}
        self.retried: deque[Job] = deque()  # before any other
        self.postponed: deque[Job] = deque()  # after all others
        self.awaited: set[str] = set()

    def next_job(self) -> Job | None:
        if self.retried:
            return self.retried.popleft()
        if job := next(self.jobs, None):
            return job
        return self.postponed.popleft() if self.postponed else None

    def start_next(self, slot: int) -> bool:
        if job := self.next_job():
            self.active.append(Worker(job, slot, self.log, self.events))
        return job is not None

    def handle(self, worker: Worker, event: dict[str, Any] | None) -> None:
        if worker not in self.active:
            return
        event = event or _report_death(worker, self.store, self.log)
        if "epoch" in event:
            self.progress.epoch(worker.job, event["epoch"])
        elif "warning" in event:
            self.progress.say(f"{worker.job.title}: warning: {event['warning']}")
        else:
            self._after_job(worker, event["status"], event["error"])

    def _after_job(self, worker: Worker, status: str, error: str) -> None:
        job = worker.job
        crowded = status == "no_room" and any(worker.shares_gpu(other) for other in self.active)
        if status == "disk_full":
            raise UserError(error)
        if status == "busy":
            if job.run.key in self.awaited:
                time.sleep(_SECONDS_BETWEEN_CLAIMS)
            else:
                self.progress.say(f"{job.title}: another process is training it")
            self.awaited.add(job.run.key)
            self.postponed.append(job)
        elif status == "spoilt" and job.compile:
            self.progress.say(f"{job.title}: warning: {error}; going on eagerly in a fresh process")
            self.retried.append(job.model_copy(update={"compile": False}))
        elif crowded:
            self.progress.say(f"{job.title}: the GPU has no room for it now; going on with a worker fewer")
            self.store.forget_failure(job.run)
            self.retried.append(job)
        else:
            self.progress.end(job, status, error)
            if error:
                self.failures[job.run.key] = error
        # An error may have spoilt the process, its CUDA context for one.
        following = None if error else self.next_job()
        if following:
            worker.give(following)
            return
        worker.stop()
        self.active.remove(worker)
        if error and not crowded:
            self.start_next(worker.slot)


def _report_death(worker: Worker, store: Store, log: Path) -> dict[str, Any]:
    code = worker.process.wait()
    if store.is_finished(worker.job.run) and not worker.job.model_only:
        return {"status": "trained", "error": ""}
    if -code in (signal.SIGKILL, signal.SIGTERM):
        cause = "was killed (if memory ran out, lower JOBS)"
    else:
        cause = f"crashed (see {log})"
    error = f"its worker {cause}; the same command resumes it"
    with suppress(OSError):
        store.save(worker.job.failure(error))
    return {"status": "failed", "error": error}
