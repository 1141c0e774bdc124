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
from contextlib import suppress
from pathlib import Path
from typing import Any

from cbmlib.kit.executors.hardware import cpu_workers, visible_gpus
from cbmlib.kit.executors.job import Job
from cbmlib.kit.executors.progress import Progress
from cbmlib.kit.models import VOLUME_MODELS
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.errors import UserError

_RUNS_PER_GPU, _LARGEST_SHARED_SIDE = 2, 64
_SECONDS_BETWEEN_CLAIMS = 1.0

Events = queue.Queue[tuple["Worker", dict[str, Any] | None]]


def default_workers(job: Job) -> int:
    if job.device == "cpu":
        return cpu_workers(job.threads)
    # One small run leaves a GPU idle while it evaluates, saves and compiles.
    small = job.run.recipe.side <= _LARGEST_SHARED_SIDE and job.run.recipe.model not in VOLUME_MODELS
    return max(1, len(visible_gpus())) * (_RUNS_PER_GPU if small else 1)


def worker_environment(job: Job, slot: int) -> dict[str, str]:
    # glibc would return each activation's pages to the system, and fault them in again.
    allocator = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
    environment = allocator | dict(os.environ) | {"OMP_NUM_THREADS": str(job.threads), "MPLBACKEND": "Agg"}
    if job.device == "cuda" and (gpus := visible_gpus()):
        environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
    return environment


class Worker:
    def __init__(self, job: Job, slot: int, log: Path, events: Events) -> None:
        self.slot, self.job = slot, job
        with log.open("ab") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cbmlib.kit.executors.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=worker_environment(job, slot),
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


def run_locally(jobs: list[Job], store: Store, workers: int) -> dict[str, str]:
    """Execute `jobs`, going on past failures. Return the error of each failed run, by key."""
    store.work.mkdir(parents=True, exist_ok=True)
    log, progress, events = store.work / "workers.log", Progress(len(jobs)), Events()
    waiting, failures, awaited = deque(jobs), {}, set()
    active = [Worker(waiting.popleft(), slot, log, events) for slot in range(min(workers, len(jobs)))]
    try:
        while active:
            worker, event = events.get()
            job = worker.job
            if worker not in active:
                continue
            if event is None:
                event = _report_death(worker, store, log)
            if "epoch" in event:
                progress.epoch(job, event["epoch"])
                continue
            if "warning" in event:
                progress.say(f"{job.title}: warning: {event['warning']}")
                continue
            if event["status"] == "disk_full":
                raise UserError(event["error"])
            if event["status"] == "busy":
                if job.run.key in awaited:
                    time.sleep(_SECONDS_BETWEEN_CLAIMS)
                else:
                    progress.say(f"{job.title}: another process is training it")
                awaited.add(job.run.key)
                waiting.append(job)
            else:
                progress.end(job, event["status"], event["error"])
            if event["status"] == "failed":
                failures[job.run.key] = event["error"]
            # A failure may have spoilt the process, its CUDA context for one.
            if waiting and event["status"] != "failed":
                worker.give(waiting.popleft())
                continue
            worker.stop()
            active.remove(worker)
            if waiting:
                active.append(Worker(waiting.popleft(), worker.slot, log, events))
    finally:
        for worker in active:
            worker.stop()
    return failures


def _report_death(worker: Worker, store: Store, log: Path) -> dict[str, Any]:
    code = worker.process.wait()
    if worker.job.run.key in store.finished():
        return {"status": "trained", "error": ""}
    cause = (
        "was killed (if memory ran out, lower JOBS)"
        if -code in (signal.SIGKILL, signal.SIGTERM)
        else f"crashed (see {log})"
    )
    error = f"its worker {cause}; the same command resumes it"
    with suppress(OSError):
        store.save(worker.job.failure(error))
    return {"status": "failed", "error": error}
