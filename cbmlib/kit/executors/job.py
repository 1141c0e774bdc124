"""Executing one run against the store, in whatever process an executor provides."""

import errno
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from cbmlib.kit.executors.hardware import memory_given_back, set_up_torch, supports_bf16
from cbmlib.kit.executors.recording import Recorder, live_curves
from cbmlib.kit.regimes import blame, load_regime_file
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Frozen, Precision, Record, Run
from cbmlib.kit.store.sources import regime_inputs
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.tracebacks import first_line
from cbmlib.kit.task_kinds import task_kind
from cbmlib.kit.training.checkpoint import checkpoint_history
from cbmlib.kit.training.interface import DivergedError, Epoch, SpoiltProcessError, Task

Status = Literal["trained", "cached", "paused", "busy", "spoilt", "no_room", "failed", "disk_full"]

# What CUDA says when another process has the GPU to itself, or has filled it.
_NO_ROOM = ("busy or unavailable", "CUDA out of memory", "CUDA error: out of memory")
_DISK_FAULTS = (errno.EIO, errno.ENOTCONN, errno.ESTALE)


class Job(Frozen):
    """A run, where on this machine its inputs are, and when to pause it."""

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
    deadline: float | None = None
    until_epoch: int | None = None
    model_file: Path | None = None
    model_only: bool = False  # The run is finished: train it again for `model_file`, and leave its record.
    curves: Path | None = None  # TensorBoard's folder

    @property
    def precision(self) -> Precision:
        """The run's own, unless this GPU lacks it."""
        is_lacking = self.run.precision == "bf16" and self.device == "cuda" and not supports_bf16()
        return "fp16" if is_lacking else self.run.precision

    def task(self, on_epoch: Callable[[Epoch], None] = lambda epoch: None) -> Task:
        run = self.run
        for path in self.regime_files:
            load_regime_file(path)
        return Task(
            run.recipe,
            {regime.name: regime.all_options for regime in run.regimes},
            run.seed,
            self.data,
            Store(self.store).checkpoint(run),
            device=self.device,
            precision=self.precision,
            compile=self.compile,
            weights=self.weights,
            similarity=self.similarity,
            on_epoch=on_epoch,
            key=run.key,
            deadline=self.deadline,
        )

    def failure(self, error: str) -> Record:
        return Record(run=self.run, profile=self.profile, error=error)

    def pauses_after(self, epoch: float) -> bool:
        return self.until_epoch is not None and self.until_epoch <= epoch < self.run.recipe.epochs


class _Pause(BaseException):
    """Leaves the trainer, which saves on the way."""


@memory_given_back()
def execute(
    job: Job, store: Store, on_epoch: Callable[[Epoch], None] = lambda epoch: None
) -> tuple[Status, str]:
    """Train `job` unless it is finished or being trained. Return what happened, and any error."""
    try:
        with store.claim(job.run) as ours:
            if store.is_finished(job.run) and not job.model_only:
                return "cached", ""
            if not ours:
                return "busy", ""
            store.forget_failure(job.run)
            _train(job, store, on_epoch)
            return "trained", ""
    except _Pause:
        return "paused", ""
    except SpoiltProcessError as error:
        return "spoilt", str(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return (
                "disk_full",
                f"the disk under {store.folder} is full; free some space and run the command again",
            )
        traceback.print_exc()
        message = _in_one_line(error, job)
        with suppress(OSError):
            store.save(job.failure(message))
        if any(words in str(error) for words in _NO_ROOM):
            return "no_room", message
        return "failed", message


def _in_one_line(error: Exception, job: Job) -> str:
    if isinstance(error, DivergedError) and job.precision == "fp16":
        return f"{error}, or set precision=fp32"
    if isinstance(error, (UserError, DivergedError)):
        return str(error)
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        return f"a disk did not answer ({error}); nothing is lost, so mount it anew and run the command again"
    return blame(error) or first_line(error)


def _train(job: Job, store: Store, on_epoch: Callable[[Epoch], None]) -> None:
    run = job.run
    _check_regime_files(job)
    set_up_torch(job.threads)
    if job.precision != run.precision:
        warnings.warn("this GPU has no bf16, so the run goes on in fp16", stacklevel=1)
    earlier = checkpoint_history(store.checkpoint(run), run.key)
    paused = store.paused_record(run) if earlier else None
    recorder = Recorder(run, job.profile, job.device, job.threads, paused)

    def save_paused(history: list[Epoch]) -> None:
        if not job.model_only:
            store.save(recorder.paused(history))

    if earlier and not recorder.knows_the_past:
        save_paused(earlier)
    if job.pauses_after(len(earlier)):
        raise _Pause

    with live_curves(job.curves, len(earlier)) as draw:

        def after_epoch(epoch: Epoch) -> None:
            recorder.tick()
            draw(epoch)
            on_epoch(epoch)
            if job.pauses_after(epoch["epoch"]):
                raise _Pause

        task = replace(job.task(after_epoch), on_checkpoint=save_paused, wants_model=bool(job.model_file))
        outcome = task_kind(run.recipe.model).train(task)
    if job.model_file:
        from cbmlib.kit.inference.saved import save_model

        save_model(job.model_file, outcome, task, recorder.hardware)
    if job.model_only:
        store.tidy(run)
    else:
        store.save(recorder.finished(outcome))


def _check_regime_files(job: Job) -> None:
    """Refuse to train anything but what the run's key says."""
    files = {load_regime_file(path): path for path in job.regime_files}
    now = regime_inputs(job.run.regimes, files)
    for name, path in files.items():
        if name not in now or now[name] != job.run.inputs.get(name):
            raise UserError(f"{path.name} was edited while its runs were waiting; run the command again")
    for name, digest in now.items():
        if job.run.inputs.get(name, digest) != digest:
            raise UserError(
                f"what {name} names has changed while its runs were waiting; run the command again"
            )
