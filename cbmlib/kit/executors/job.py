"""Executing one run against the store, in whatever process an executor provides."""

import datetime
import errno
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
import torch

import cbmlib
from cbmlib.kit.executors.hardware import describe_hardware, peak_memory_mb, supports_bf16
from cbmlib.kit.regimes import REGISTRY, load_regime_file
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Frozen, Record, Run, pack
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.tasks import task_kind
from cbmlib.kit.training.task import DivergedError, Epoch, Task

Status = Literal["trained", "cached", "busy", "failed", "disk_full"]


class Job(Frozen):
    """A run, and where on this machine its inputs are."""

    run: Run
    title: str
    profile: str
    store: Path
    data: Path
    device: str = "cpu"
    compile: bool = False
    threads: int = 1
    weights: Path | None = None
    similarity: Path | None = None
    regime_files: tuple[Path, ...] = ()

    def task(self, on_epoch: Callable[[Epoch], None] = lambda epoch: None) -> Task:
        run = self.run
        return Task(
            run.recipe,
            {r.name: {**REGISTRY[r.name].Options.IMPLIED, **r.options} for r in run.regimes},
            run.seed,
            self.data,
            Store(self.store).checkpoint(run),
            device=self.device,
            precision=run.precision,
            compile=self.compile,
            weights=self.weights,
            similarity=self.similarity,
            on_epoch=on_epoch,
            key=run.key,
        )

    def failure(self, error: str) -> Record:
        return Record(run=self.run, profile=self.profile, error=error)


def execute(
    job: Job, store: Store, on_epoch: Callable[[Epoch], None] = lambda epoch: None
) -> tuple[Status, str]:
    """Train `job` unless it is finished or being trained. Return what happened, and any error."""
    try:
        with store.claim(job.run) as ours:
            if job.run.key in store.finished():
                return "cached", ""
            if not ours:
                return "busy", ""
            store.forget_failure(job.run)
            store.save(_train(job, on_epoch))
            return "trained", ""
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return (
                "disk_full",
                f"the disk under {store.folder} is full; free some space and run the command again",
            )
        traceback.print_exc()
        expected = isinstance(error, (UserError, DivergedError))
        message = (
            str(error) if expected else f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        )
        with suppress(OSError):
            store.save(job.failure(message))
        return "failed", message


def _train(job: Job, on_epoch: Callable[[Epoch], None]) -> Record:
    run = job.run
    for path in job.regime_files:
        load_regime_file(path)
    torch.set_num_threads(job.threads)
    if job.device == "cuda":
        if run.precision == "bf16" and not supports_bf16():
            raise UserError("this GPU has no bf16; set precision=fp32")
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
    clock = [time.process_time()]

    def timed(epoch: Epoch) -> None:
        clock.append(time.process_time())
        on_epoch(epoch)

    outcome = task_kind(run.recipe.model).train(job.task(timed))
    libraries = ("torch", "numpy", "timm", "transformers", "monai", "ultralytics")
    return Record(
        run=run,
        profile=job.profile,
        date=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        hardware=describe_hardware(job.device),
        threads=job.threads,
        versions={"cbmlib": cbmlib.__version__, "python": sys.version.split()[0]}
        | {name: str(sys.modules[name].__version__) for name in libraries if name in sys.modules},
        cpu_seconds_per_epoch=round(float(np.diff(clock).mean()), 3),
        peak_memory_mb=peak_memory_mb(),
        metrics=outcome.metrics,
        classes=outcome.classes,
        history=[{name: float(f"{value:.7g}") for name, value in epoch.items()} for epoch in outcome.history],
        details=outcome.details,
        packed_predictions=pack(outcome.predictions),
        packed_labels=pack(outcome.labels),
    )
