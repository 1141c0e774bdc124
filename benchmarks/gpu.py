"""The paper's ResNet-18 recipe on a GPU, at CIFAR-10's size."""

from pathlib import Path

import torch

from benchmarks.common import baseline_loop, interleaved, matrix_multiply_rate, report, timed, write_noise
from cbmlib.kit.experiments.cost import estimate
from cbmlib.kit.experiments.study import Study
from cbmlib.kit.training.classification import Trainer
from cbmlib.kit.training.compiled import CompiledStep

_SIZE = (50_000, 10_000)


def gpu(scratch: Path) -> None:
    if not torch.cuda.is_available():
        report("GPU", "missing: no CUDA GPU was found")
        return
    torch.backends.cudnn.benchmark = True
    data = write_noise(scratch / "cifar_sized", *_SIZE, "bmp")
    study = Study(
        "compare", "paper", data=data, results=scratch, regimes="cbm", seeds="0", settings="side=32"
    )
    ((job,),) = study.jobs.values()
    loop, trainer = baseline_loop(job), Trainer(job.task())

    def our_epoch() -> None:
        history = [trainer.train_epoch(4)]
        trainer.evaluate()
        trainer.save(history)

    first = timed(our_epoch)
    memory = torch.cuda.max_memory_allocated() / 2**20
    plain, ours = interleaved(lambda: (loop.train_epoch(4), loop.evaluate()), our_epoch, rounds=2)
    replayed = isinstance(trainer.run_step, CompiledStep) and not trainer.run_step.fell_back
    report(
        torch.cuda.get_device_name(),
        f"{job.run.precision}, {'CUDA graph' if replayed else 'EAGER'}, peak {memory:.0f} MB",
    )
    report(
        "an epoch, scored and saved",
        f"{ours:.2f} s against {plain:.2f}: {plain / ours:.1f}x",
        "5x",
        plain >= 5 * ours,
    )
    total = first + (job.run.recipe.epochs - 1) * ours
    report("200 epochs, extrapolated, with compilation", f"{total:.0f} s", "180 s on an H100", total <= 180)
    peak = matrix_multiply_rate("cuda", torch.bfloat16 if job.run.precision == "bf16" else torch.float32)
    flop = estimate(study.design.cells[0], "cuda", [], _SIZE).flop / job.run.recipe.epochs
    report(
        "share of the matrix-multiply rate", f"{flop / ours / peak:.0%} of {peak / 1e12:.0f} TFLOP a second"
    )
