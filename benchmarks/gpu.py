"""The paper's ResNet-18 recipe on a GPU, at CIFAR-10's size."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import torch

from benchmarks.common import baseline_loop, convolution_rate, interleaved, report, timed, write_noise
from cbmlib.kit.classification.trainer import Trainer
from cbmlib.kit.compiled.step import CompiledStep
from cbmlib.kit.executors.hardware import set_up_torch
from cbmlib.kit.executors.job import Job
from cbmlib.kit.experiments.cost import estimate
from cbmlib.kit.study import Study
from cbmlib.kit.training.checkpoint import SAVING_SHARE
from cbmlib.kit.training.precision import DTYPES

_SIZE = (50_000, 10_000)
_TIMED_EPOCHS = 5


def gpu(scratch: Path) -> None:
    if not torch.cuda.is_available():
        report("GPU", "missing: no CUDA GPU was found")
        return
    data = write_noise(scratch / "cifar_sized", *_SIZE, "bmp")
    study = Study(
        "compare",
        "paper",
        data=data,
        results=scratch,
        models="resnet18",
        regimes="cbm",
        seeds="0",
        settings="side=32 hold_out_validation=false refresh_statistics=false",  # as in Table 2
    )
    ((job,),) = study.jobs.values()
    # First, while this process does not hold the GPU, which in exclusive mode would shut the others out.
    first = sharing(job)
    loop, trainer = baseline_loop(job), _trainer(job)
    history: list[dict[str, float]] = []

    def our_epoch() -> None:
        history.append(_epoch(trainer))

    our_epoch()
    memory = torch.cuda.max_memory_allocated() / 2**20
    plain, ours = interleaved(lambda: (loop.train_epoch(4), loop.evaluate()), our_epoch, rounds=2)
    trainer.checkpoint.note(history)
    saving = timed(trainer.checkpoint.save)
    fast = trainer.run_step
    form = "EAGER"
    if isinstance(fast, CompiledStep) and fast.replayed:
        form = "compiled CUDA graph" if fast.compiled else "CUDA graph of the EAGER step"
    report(
        torch.cuda.get_device_name(),
        f"{job.run.precision}, {form}, peak {memory:.0f} MB",
    )
    report(
        "an epoch, scored",
        f"{ours:.2f} s against {plain:.2f}: {plain / ours:.1f}x",
        "5x",
        plain >= 5 * ours,
    )
    report("a checkpoint", f"{saving:.2f} s")
    total = first + (job.run.recipe.epochs - 1) * ours * (1 + SAVING_SHARE)
    report(
        "200 epochs, extrapolated, with start and saving", f"{total:.0f} s", "180 s on an H100", total <= 180
    )
    peak = convolution_rate("cuda", DTYPES[job.precision])
    flop = estimate(study.design.conditions[0], "cuda", [], _SIZE).flop / job.run.recipe.epochs
    report("share of the convolution's rate", f"{flop / ours / peak:.0%} of {peak / 1e12:.0f} TFLOP a second")


def sharing(job: Job) -> float:
    """Report whether two runs at once end sooner than in turn. Return the seconds to a first epoch's end."""
    alone, together = _in_processes(job, 1), _in_processes(job, 2)
    if alone is None:
        raise RuntimeError("the run failed; its error is above")
    if together is None:
        report("two runs on one GPU", "one of them failed, as it does in exclusive mode: use JOBS=1")
    else:
        gain = 2 * alone[1] / together[1]
        report(
            "two runs on one GPU",
            f"{gain:.2f}x the epochs a second of one: {'pays' if gain > 1.1 else 'no gain'}",
        )
    return alone[0]


def _in_processes(job: Job, count: int) -> tuple[float, float] | None:
    """Return the seconds that `count` runs take to their first epoch's end, and for the timed epochs."""
    command = [sys.executable, "-m", "benchmarks.gpu", job.model_dump_json()]
    with ExitStack() as stack:
        runs = [
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            for _ in range(count)
        ]
        answers: list[bytes] = []

        def wait() -> None:
            answers.extend(run.stdout.readline() for run in runs if run.stdout)

        starting = timed(wait)
        for run in runs:
            assert run.stdin is not None
            run.stdin.close()  # The signal to start, together.
        training = timed(wait)
    return (starting, training) if all(answers) else None


def _trainer(job: Job) -> Trainer:
    set_up_torch(job.threads)
    return Trainer(job.task())


def _epoch(trainer: Trainer) -> dict[str, float]:
    entry = trainer.train_epoch(trainer.task.recipe.epochs - 1)
    trainer.evaluate()
    return entry


if __name__ == "__main__":
    one_of_several = _trainer(Job.model_validate_json(sys.argv[1]))
    _epoch(one_of_several)
    print("ready", flush=True)
    sys.stdin.read()
    for _ in range(_TIMED_EPOCHS):
        _epoch(one_of_several)
    print("done", flush=True)
