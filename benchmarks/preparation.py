"""Decoding and training on ten times the images: time should grow tenfold, and memory hardly."""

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
from cbmlib.kit.training import classification

# The data path is under test, so the model is the least that trains.
classification.build_model = lambda *_: nn.Sequential(nn.Conv2d(3, 10, 1, 96), nn.Flatten())
assert execute(job, study.store)[0] == "trained"
print(seconds, prepared, peak(), (job.data / "pixels.bin").stat().st_size // 2**20)
"""


def preparation(scratch: Path) -> None:
    for count in (5_000, 50_000):
        folder = write_noise(scratch / f"noise{count}", count, 100, "bmp")
        output = subprocess.check_output(
            [sys.executable, "-c", _MEASURE, folder, scratch / f"results{count}"], text=True
        )
        seconds, prepared, trained, size = map(float, output.splitlines()[-1].split())
        memory = f"peak memory {prepared:.0f} MB, and {trained:.0f} MB after an epoch"
        report(f"preparing {count:,} images ({size:,.0f} MB)", f"{seconds:.1f} s; {memory}")
