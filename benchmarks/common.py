"""Timing, and the generated data that the benchmarks train on."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from PIL import Image

from benchmarks.baseline import Loop, Pictures
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.executors.job import Job

Clock = Callable[[], float]


def interleaved(
    *functions: Callable[[], object], rounds: int, clock: Clock = time.perf_counter
) -> list[float]:
    """Return the mean of each function's fastest quarter of calls: other load only ever adds time.

    The functions take turns, so that drift hits all alike.
    """
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, seconds in zip(functions, samples, strict=True):
            seconds.append(timed(function, clock))
    return [mean(sorted(seconds[1:])[: max(1, rounds // 4)]) for seconds in samples]


def timed(function: Callable[[], object], clock: Clock = time.perf_counter) -> float:
    started = clock()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return clock() - started


def report(what: str, measured: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else f"  [target {target}: {'met' if met else 'MISSED'}]"
    print(f"{what:<45} {measured}{verdict}", flush=True)


def write_noise(folder: Path, train: int, test: int, suffix: str = "png", side: int = 32) -> Path:
    """Write ten classes of noise, which costs as much to train on as photographs do."""
    random = np.random.default_rng(0)
    for split, count in (("train", train), ("test", test)):
        for index in range(count):
            path = folder / split / str(index % 10) / f"{index}.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (side, side, 3), dtype=np.uint8)).save(path)
    return folder


def baseline_loop(job: Job) -> Loop:
    masked, splits = bool(job.run.regimes), Dataset(job.data).splits_for(job.run.recipe)
    training, test = (
        Pictures(s.read(np.arange(len(s))), s.labels, masked and s is splits[0]) for s in splits
    )
    return Loop(job.run.recipe, training, test, masked, job.device)


def convolution_rate(device: str, dtype: torch.dtype = torch.float32) -> float:
    """Return FLOP a second of the fastest of some large convolutions, with torch's present threads."""

    def rate(channels: int, side: int) -> float:
        count = 2048 if device == "cuda" else 32
        images, kernels = (
            torch.rand(shape, device=device, dtype=dtype).contiguous(memory_format=torch.channels_last)
            for shape in ((count, channels, side, side), (channels, channels, 3, 3))
        )
        seconds = min(timed(lambda: torch.conv2d(images, kernels, padding=1)) for _ in range(8))
        return 2 * 9 * count * (channels * side) ** 2 / seconds

    return max(rate(channels, side) for channels, side in ((64, 32), (128, 16), (256, 16)))
