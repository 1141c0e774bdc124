"""The cost of each regime, of a sweep, of saving, and of a cached table, on the CPU."""

import contextlib
import io
import math
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from joblib import cpu_count

import cbmlib
from benchmarks.common import convolution_rate, interleaved, report, timed, write_noise
from cbmlib.kit.classification.trainer import Trainer
from cbmlib.kit.executors.job import Job
from cbmlib.kit.executors.local import run_locally
from cbmlib.kit.experiments.cost import estimate
from cbmlib.kit.store.folder import Store
from cbmlib.kit.study import Study
from cbmlib.kit.training import checkpoint

_SIZE = (5_000, 10_000)
_BASELINE_SWEEP = """
import sys
import cbmlib
from benchmarks.common import baseline_loop
from cbmlib.kit.executors.job import Job
for job in sys.argv[1:]:
    baseline_loop(Job.model_validate_json(job)).run()
"""
# A regime's cost changes with its phase: these 0-based epochs of 30 sample each one.
_PHASES = {
    "conventional": [0],
    "cbm": [4],
    "lscl": [1],
    "lerac": [1],
    "cutmix": [4],
    "pspd": [1],
    "cbs": [0, 29],
    "efficienttrain": [0, 18, 29],
}
# Each of these may add a twentieth to a step: a regime, and settings on top of the profile's.
_LIGHT = {
    **{name: (name, "") for name in ("cutout", "random_erasing", "hide_and_seek", "gridmask", "mixup")},
    **{name: (name, "") for name in ("spl", "superloss", "dihcl")},
    "shifted cbm": ("cbm", "cbm.shift=true"),
    "randaugment": ("conventional", "augmentation=randaugment"),
    "usual recipe": ("conventional", "nesterov=true label_smoothing=0.1 class_weights=balanced"),
}
_LIMITS = {"cbm": 1.02} | dict.fromkeys(_LIGHT, 1.05)


def recommended(scratch: Path) -> None:
    """Time a step of the cpu profile's model with the recommended masker and without, by processor time."""
    torch.set_num_threads(1)
    rounds, epoch = 40, 4
    jobs = _jobs(_study(scratch, "conventional,recommended", "0", "", size=(4_000, 20)))
    plain, masked = interleaved(
        *(_stepper(job, epoch) for job in jobs), rounds=rounds, clock=time.process_time
    )
    measured = f"{masked / plain:.3f}x a conventional step of {plain * 1e3:.0f} ms"
    report("a step with the recommended masker", measured, "1.03x", masked <= 1.03 * plain)

    images = torch.randn(64, 3, 32, 32)
    masker, transform = cbmlib.recommended(30, batches=True), cbmlib.recommended(30)
    masker.set_epoch(epoch)
    transform.set_epoch(epoch)
    alone = interleaved(
        lambda: masker(images),
        lambda: [transform(image) for image in images],
        rounds=20,
        clock=time.process_time,
    )
    for what, seconds in zip(
        ("the masker alone, on the batch", "the transform, image by image"), alone, strict=True
    ):
        report(what, f"{seconds * 1e3:.1f} ms, {seconds / plain:.1%} of that step")


def regimes(scratch: Path) -> None:
    """Time steps of the cpu profile's model, every regime in turn, on one thread."""
    torch.set_num_threads(1)
    similarity = scratch / "similarity.npy"  # For LSCL: no class of noise is like another.
    np.save(similarity, 0.2 + 0.8 * np.eye(10))
    jobs = _jobs(_study(scratch, ",".join(_PHASES), "0", f"similarity_file={similarity}"))
    phases = [
        (name, job, epoch)
        for (name, epochs), job in zip(_PHASES.items(), jobs, strict=True)
        for epoch in epochs
    ]
    phases += [(name, _jobs(_study(scratch, arm, "0", more))[0], 19) for name, (arm, more) in _LIGHT.items()]
    seconds = interleaved(*(_stepper(job, epoch) for _, job, epoch in phases), rounds=30)
    report("a conventional step of 64 images", f"{seconds[0] * 1e3:.0f} ms")
    for (name, _, epoch), step in list(zip(phases, seconds, strict=True))[1:]:
        ratio = step / seconds[0]
        report(
            f"{name}, epoch {epoch + 1} of 30",
            f"{ratio:.3f}x conventional",
            f"{_LIMITS.get(name)}x",
            ratio <= _LIMITS[name] if name in _LIMITS else None,
        )


def sweep(scratch: Path) -> None:
    """Time the cpu profile's runs, cut to five epochs and the test pass after them, start-up included."""
    cores = cpu_count()
    seeds = ",".join(map(str, range(max(1, cores // 2))))
    study = _study(scratch, "conventional,cbm", seeds, "epochs=5 rate_drops=[]")
    jobs = _jobs(study)
    # A fresh process, like our workers, so that both sides pay for their start.
    script = [sys.executable, "-c", _BASELINE_SWEEP, *(job.model_dump_json() for job in jobs)]
    plain = timed(lambda: subprocess.run(script, check=True))
    with contextlib.redirect_stdout(io.StringIO()):
        ours = timed(study.run)
    results = study.results_so_far()
    results.raise_if_failed()
    images = sum(record.details["train_samples"] * len(record.history) for record in results.records)
    measured = f"{images / ours:.0f} images a second against {images / plain:.0f}: {plain / ours:.2f}x"
    report(f"sweep of {len(jobs)} runs on {cores} cores", measured, "1.5x", plain >= 1.5 * ours)
    torch.set_num_threads(1)
    flop = estimate(study.design.conditions[0], "cpu", [], _SIZE).flop * len(jobs)
    peak = cores * convolution_rate("cpu")
    report("share of the convolution's rate", f"{flop / ours / peak:.0%} of {peak / 1e9:.0f} GFLOP a second")
    report("peak memory of a worker", f"{max(record.peak_memory_mb for record in results.records):.0f} MB")


def memory(scratch: Path) -> None:
    """Give one worker 30 short runs of the full ResNet-18, each of which holds about 130 MB."""
    jobs = _jobs(_study(scratch, "cbm", "0-29", "width=1 epochs=1 refresh_statistics=false", size=(20, 10)))
    store = Store(jobs[0].store)
    with contextlib.redirect_stdout(io.StringIO()):
        run_locally(jobs, store, 1)
    peaks = [store.finished()[job.run.key].peak_memory_mb for job in jobs]
    measured = ", ".join(f"{peaks[number - 1]:.0f}" for number in (2, 10, 20, 30))
    report(
        "a worker's peak after 2, 10, 20 and 30 runs", f"{measured} MB", "flat", peaks[-1] < peaks[1] + 130
    )


def saving(scratch: Path) -> None:
    """Save the full ResNet-18 as a run of 200 epochs would. Only training and the slow disk are imagined."""
    (job,) = _jobs(_study(scratch, "cbm", "0", "width=1 epochs=200", size=(20, 10)))
    for epoch_seconds, megabytes_a_second in ((15, math.inf), (15, 45), (15, 5), (2, math.inf), (2, 45)):
        trainer = Trainer(job.task())
        trainer.train_epoch(0)  # The optimiser's state is half of a checkpoint.
        share, gigabytes = _saving_share(trainer.checkpoint, epoch_seconds, megabytes_a_second)
        disk = "this disk" if math.isinf(megabytes_a_second) else f"{megabytes_a_second} MB/s"
        measured = f"{share:.1%} of the run, {gigabytes:.1f} GB written"
        report(f"saving, epochs of {epoch_seconds} s, {disk}", measured, "5%", share < 0.05)


def _saving_share(keeper: checkpoint.Checkpoint, epoch_seconds: int, disk_rate: float) -> tuple[float, float]:
    """Return the share of the time that goes into saving, and the gigabytes written."""
    history: list[dict[str, float]] = []
    megabytes, write = [], checkpoint._write

    def counted(path: Path, state: dict[str, Any]) -> None:
        write(path, state)
        megabytes.append(path.stat().st_size / 1e6)

    def clock() -> float:
        return time.monotonic() + len(history) * epoch_seconds + sum(megabytes) / disk_rate

    started = clock()
    with mock.patch.multiple(checkpoint, _write=counted, time=SimpleNamespace(monotonic=clock)):
        for epoch in range(keeper.task.recipe.epochs):
            history.append({"epoch": epoch + 1, "seconds": epoch_seconds})
            keeper.end_epoch(history)
    return 1 - len(history) * epoch_seconds / (clock() - started), sum(megabytes) / 1e3


def cached(scratch: Path) -> None:
    """Time `make table2 PROFILE=demo` with every run in the store, after a first, cold one."""
    command = [
        "make",
        "-s",
        "-o",
        "setup",
        "table2",
        "PROFILE=demo",
        f"RESULTS={scratch / 'demo'}",
        f"VENV={sys.prefix}",
    ]
    for state, limit in (("cold", 300), ("fully cached", 15)):
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        report(f"make table2 PROFILE=demo, {state}", f"{seconds:.1f} s", f"{limit} s", seconds <= limit)


def _study(scratch: Path, arms: str, seeds: str, settings: str, size: tuple[int, int] = _SIZE) -> Study:
    data = scratch / f"noise_{size[0]}"
    if not data.exists():
        write_noise(data, *size)
    settings += " device=cpu"
    return Study(
        "compare",
        "cpu",
        data=data,
        results=scratch,
        models="resnet18",
        regimes=arms,
        seeds=seeds,
        settings=settings,
    )


def _jobs(study: Study) -> list[Job]:
    with contextlib.redirect_stdout(io.StringIO()):
        return [job for jobs in study.jobs.values() for job in jobs]


def _stepper(job: Job, epoch: int) -> Callable[[], None]:
    trainer = Trainer(job.task())
    trainer.start_epoch(epoch)
    # All samples: choosing some is a pass of its own, and no part of a step.
    inputs = trainer.step_inputs(epoch, torch.randperm(trainer.context.samples))
    return lambda: trainer.step(*next(inputs))
