import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cbmlib.kit.executors.job import execute
from cbmlib.kit.experiments.study import Study

ROOT = Path(__file__).parents[1]
REAL_DATA = os.environ.get("CBM_TEST_DATA")
CBM = [sys.executable, "-m", "cbmlib.kit.cli"]
ARMS = ["conventional", "cbs", "lscl", "lerac", "efficienttrain", "cbm", "both", "cbm+pspd", "cbm_augmented"]


def study(folder, name="table2", **arguments):
    return Study(name, **{"profile": "smoke", "results": folder, "seeds": "0"} | arguments)


def jobs_of(a_study):
    return [job for jobs in a_study.jobs.values() for job in jobs]


def run_here(a_study):
    """Train in this process, which spares the start of a worker."""
    for job in jobs_of(a_study):
        execute(job, a_study.store)
    return a_study.results()


def task(folder, arm="conventional", settings=None, name="table2", **arguments):
    job = jobs_of(study(folder, name, regimes=arm, settings=settings, **arguments))[0]
    return replace(job.task(), device="cpu")


def interrupt_after(a_task, epochs, train):
    def stop(entry):
        if entry["epoch"] == epochs:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train(replace(a_task, on_epoch=stop))


def untimed(history):
    return [{name: value for name, value in epoch.items() if name != "seconds"} for epoch in history]


def picture(seed, mode="RGB", side=16):
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side, 3), dtype=np.uint8)
    return Image.fromarray(pixels).convert(mode)


def write_classes(root, splits=("train", "test"), classes=("cat", "dog"), count=4):
    seed = 0
    for split in splits:
        for name in classes:
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                picture(seed := seed + 1).save(root / split / name / f"{index}.png")
    return root


def write_shades(root, classes=("cat", "dog"), count=16, splits=("",)):
    """Write classes that a model learns within a few steps: each is noise around its own brightness."""
    random = np.random.default_rng(0)
    for split in splits:
        for label, name in enumerate(classes):
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = random.integers(0, 50, (16, 16, 3)) + 200 * label // (len(classes) - 1)
                Image.fromarray(pixels.astype(np.uint8)).save(root / split / name / f"{index}.png")
    return root


def cbm(*arguments, cwd):
    return subprocess.run([*CBM, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found
