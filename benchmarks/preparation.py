"""Decoding and training on ten times the images: time should grow tenfold, and memory hardly.

Decoding should also be quicker on two cores than on one.
"""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.common import report, write_noise

# A process of its own for each size, so that its peak memory is its own.
_MEASURE = """
import sys, time
from cbmlib.kit.executors.hardware import peak_memory_mb as peak
from cbmlib.kit.executors.job import execute
from cbmlib.kit.experiments.study import Study

settings = "side=96 epochs=1 train_images=null width=0.01 batch_size=64 device=cpu"
data, results = sys.argv[1:]
study = Study("compare", "smoke", data=data, results=results, regimes="cbm", seeds="0", settings=settings)
started = time.perf_counter()
((job,),) = study.jobs.values()
seconds, prepared = time.perf_counter() - started, peak()

from torch import nn
from cbmlib.kit.classification import trainer as classification

# The data path is under test, so the model is the least that trains.
classification.build_model = lambda *_: nn.Sequential(nn.Conv2d(3, 10, 1, 96), nn.Flatten())
assert execute(job, study.store)[0] == "trained"
print(seconds, prepared, peak(), (job.data / "pixels.bin").stat().st_size // 2**20)
"""

_DECODE = """
import gc, os, sys, time
gc.set_threshold(100_000)  # As the command and its kernel have it.
from pathlib import Path
from cbmlib.kit.data.cache import decode
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.data.folders import class_folders

data, cache, cores = sys.argv[1:]
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
started = time.perf_counter()
folder = decode(class_folders(Path(data), 32), "noise", Path(cache))
print(time.perf_counter() - started, Dataset(folder).fingerprint)
"""
_TARGET_ON_TWO_CORES = 1.6


def decoding(scratch: Path) -> None:
    """Time all that a first command does to a folder of photographs: listing, decoding and indexing."""
    what = "decoding 2,000 JPEGs of 512 px on two cores"
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        report(what, "not measured: it needs Linux and two cores")
        return
    folder = write_noise(scratch / "noise_jpg", 1_800, 200, "jpg", side=512)
    seconds_on_one, fingerprint_on_one = _decode(folder, scratch / "cache1", cores=1)
    seconds, fingerprint = _decode(folder, scratch / "cache2", cores=2)
    if fingerprint != fingerprint_on_one:
        raise AssertionError(f"the fingerprint is {fingerprint_on_one} on one core and {fingerprint} on two")
    gain = seconds_on_one / seconds
    measured = f"{seconds:.1f} s, {gain:.2f}x one core, with the same fingerprint"
    report(what, measured, f"{_TARGET_ON_TWO_CORES}x", gain >= _TARGET_ON_TWO_CORES)


def _decode(folder: Path, cache: Path, cores: int) -> tuple[float, str]:
    output = subprocess.check_output([sys.executable, "-c", _DECODE, folder, cache, str(cores)], text=True)
    seconds, fingerprint = output.split()[-2:]
    return float(seconds), fingerprint


def preparation(scratch: Path) -> None:
    decoding(scratch)
    for count in (5_000, 50_000):
        folder = write_noise(scratch / f"noise{count}", count, 100, "bmp")
        output = subprocess.check_output(
            [sys.executable, "-c", _MEASURE, folder, scratch / f"results{count}"], text=True
        )
        seconds, prepared, trained, size = map(float, output.splitlines()[-1].split())
        memory = f"peak memory {prepared:.0f} MB, and {trained:.0f} MB after an epoch"
        report(f"preparing {count:,} images ({size:,.0f} MB)", f"{seconds:.1f} s; {memory}")
