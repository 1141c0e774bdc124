"""Decoding and training on ten times the images: time should grow tenfold, and memory hardly.

Decoding should also be quicker on two cores than on one. The search for copies is measured on real
pictures, in the folder that CBM_TEST_DATA names.
"""

import io
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from benchmarks.common import report, write_noise
from cbmlib.kit.data.copies import SKETCH_SIDE, copy_groups
from cbmlib.kit.data.images import open_image, to_square

# A process of its own for each size, so that its peak memory is its own.
_MEASURE = """
import sys, time
from cbmlib.kit.executors.hardware import peak_memory_mb as peak
from cbmlib.kit.executors.job import execute
from cbmlib.kit import Study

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
from cbmlib.kit.data.catalog import own_data, prepare
from cbmlib.kit.support.settings import Recipe, Resources

data, cache, cores = sys.argv[1:]
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
started = time.perf_counter()
dataset = prepare(own_data(Path(data)), Recipe(), Resources(), Path(data), Path(cache))
print(time.perf_counter() - started, dataset.fingerprint)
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


def _compressed(picture: Image.Image, quality: int) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return open_image(file)


def _cropped(picture: Image.Image, most: float, random: np.random.Generator) -> Image.Image:
    left, top, right, bottom = (random.uniform(0, most, 4) * picture.width).round()
    return picture.crop((left, top, picture.width - right, picture.height - bottom))


def _scratched(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Draw a line one pixel wide and an eighth of the side long, in black or white, whichever shows more."""
    x, y = (random.uniform(0.25, 0.65, 2) * picture.width).astype(int)
    colour = "black" if np.asarray(picture)[y, x].mean() > 127 else "white"
    scratched = picture.copy()
    ImageDraw.Draw(scratched).line((x, y, x + picture.width / 10, y + picture.width / 16), colour)
    return scratched


def _changes(random: np.random.Generator) -> dict[str, Callable[[Image.Image], Image.Image]]:
    """Each makes a copy, except the last two."""
    return {
        "mirrored and turned by 90 degrees": lambda p: ImageOps.mirror(p).rotate(90),
        "turned by 5 degrees": lambda p: p.rotate(5, Image.Resampling.BILINEAR),
        "cropped by up to 5% a side": lambda p: _cropped(p, 0.05, random),
        "cropped by up to 10% a side": lambda p: _cropped(p, 0.10, random),
        "cropped by up to 15% a side": lambda p: _cropped(p, 0.15, random),
        "halved in size": lambda p: p.reduce(2),
        "JPEG of quality 50": lambda p: _compressed(p, 50),
        "mirrored, cropped by 5%, JPEG of 75": lambda p: _compressed(
            _cropped(ImageOps.mirror(p), 0.05, random), 75
        ),
        "scratched": lambda p: _scratched(p, random),
        "in other colours": lambda p: Image.fromarray(np.roll(np.asarray(p), 1, axis=2)),
    }


def _groups(pictures: list[Image.Image]) -> np.ndarray:
    return copy_groups(np.stack([to_square(picture, SKETCH_SIDE) for picture in pictures]))


def copies(scratch: Path) -> None:
    """Plant 20 changed pictures of each kind in each class, and count those that are taken for copies."""
    if not (data := os.environ.get("CBM_TEST_DATA")):
        report("the search for copies", "not measured: set CBM_TEST_DATA to the folder of the real data")
        return
    random = np.random.default_rng(1)
    changes = _changes(random)
    for name in ("architectural_heritage", "cifar10"):
        found, joined, everything = dict[str, list[bool]](), 0, []
        for folder in sorted(Path(data, name, "train").iterdir()):
            pictures = [open_image(file) for file in sorted(Path(data, name).glob(f"*/{folder.name}/*"))]
            # A grey picture would be the same in other colours.
            coloured = [
                row for row, picture in enumerate(pictures) if np.ptp(np.asarray(picture), axis=2).mean() > 10
            ]
            planted = list(zip(random.permutation(coloured), list(changes) * 20, strict=False))
            groups = _groups(pictures + [changes[kind](pictures[row]) for row, kind in planted])
            for (row, kind), group in zip(planted, groups[len(pictures) :], strict=True):
                found.setdefault(kind, []).append(group == groups[row])
            joined += len(pictures) - len(set(groups[: len(pictures)]))
            everything += pictures
        for kind, verdicts in found.items():
            report(f"{name}, {kind}: ", f"{sum(verdicts)} of {len(verdicts)} taken for copies")
        report(f"{name}, as it is: ", f"{joined:,} of {len(everything):,} taken for copies")
    for count in (len(everything) // 10, len(everything)):
        started = time.process_time()
        _groups(everything[:count])
        report(
            f"searching one class of {count:,} pictures", f"{time.process_time() - started:.1f} CPU seconds"
        )


def preparation(scratch: Path) -> None:
    decoding(scratch)
    copies(scratch)
    for count in (5_000, 50_000):
        folder = write_noise(scratch / f"noise{count}", count, 100, "bmp")
        output = subprocess.check_output(
            [sys.executable, "-c", _MEASURE, folder, scratch / f"results{count}"], text=True
        )
        seconds, prepared, trained, size = map(float, output.splitlines()[-1].split())
        memory = f"peak memory {prepared:.0f} MB, and {trained:.0f} MB after an epoch"
        report(f"preparing {count:,} images ({size:,.0f} MB)", f"{seconds:.1f} s; {memory}")
