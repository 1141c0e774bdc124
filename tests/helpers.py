import io
import os
import subprocess
import sys
import tarfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cbmlib.kit import Study, make_request
from cbmlib.kit.analysis.frames import CELL, runs_frame
from cbmlib.kit.analysis.published import published_for
from cbmlib.kit.executors.job import execute
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.inference.predicting import write_predictions
from cbmlib.kit.notebooks import find_experiment
from cbmlib.kit.reporting.tables import results_table

ROOT = Path(__file__).parents[1]
REAL_DATA = os.environ.get("CBM_TEST_DATA")
CBM = [sys.executable, "-m", "cbmlib.kit.cli"]
ARMS = ["conventional", "cbs", "lscl", "lerac", "efficienttrain", "cbm", "both", "cbm+pspd", "cbm_augmented"]


def study(folder, name="table2", **arguments):
    """A regime file that is named alone is its own baseline, so that no other arm joins it."""
    if str(arguments.get("regimes")).endswith(".py") and "," not in str(arguments["regimes"]):
        arguments.setdefault("baseline", str(arguments["regimes"]))
    return Study(name, **{"profile": "smoke", "results": folder, "seeds": "0"} | arguments)


def design_of(name, profile, **arguments):
    request = make_request(profile, **arguments)
    return make_design(find_experiment(name, request) if isinstance(name, str) else name, request)


def missing(a_study):
    finished = a_study.store.finished()
    return [job for job in jobs_of(a_study) if job.run.key not in finished]


def table_of(results):
    """Return the table that a notebook would save, with the published figures."""
    runs, metrics = runs_frame(results), results.design.experiment.metrics
    table = runs.groupby(CELL)[[]].first().join(published_for(runs, metrics[0]))
    return results_table(runs, table, metrics, "", results.design)


def unpacked(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("the release is not in this clone's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tape:
        tape.extractall(folder, filter="data")
    return folder


def jobs_of(a_study):
    return [job for jobs in a_study.jobs.values() for job in jobs]


def run_here(a_study):
    """Train in this process, which spares the start of a worker."""
    for job in jobs_of(a_study):
        execute(job, a_study.store)
    return a_study.results_so_far()


def task(folder, arm="conventional", settings=None, name="table2", **arguments):
    job = jobs_of(study(folder, name, regimes=arm, settings=settings, **arguments))[0]
    return replace(job.task(), device="cpu")


def interrupt_after(a_task, epochs, train):
    def stop(entry):
        if entry["epoch"] == epochs:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train(replace(a_task, on_epoch=stop))


def predict_csv(model, paths, regime_files=()):
    text = io.StringIO()
    write_predictions(model, paths, text, regime_files)
    return text.getvalue()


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
