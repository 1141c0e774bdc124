"""The release's own notebooks, params, examples and checkpoints, unedited, under today's code."""

import io
import json
import os
import runpy
import subprocess
import sys
import tarfile

import pandas as pd
import pytest

from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import report
from tests.helpers import ARMS, ROOT, run_here, study, untimed

RELEASE = "848def7"
pytestmark = pytest.mark.slow

# Run by the release: each regime unbroken, and one run stopped after its first epoch.
TRAIN = """
import sys
from cbmlib.runs.job import execute
from cbmlib.runs.study import Study

for results, regimes in (("finished", sys.argv[1]), ("stopped", "cbm+pspd")):
    study = Study("table2", "smoke", results=results, regimes=regimes, seeds="0")
    for (job,) in study.jobs.values():
        execute(job, study.store, lambda epoch: results == "stopped" and sys.exit())
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("the release is not in this clone's history")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tape:
        tape.extractall(folder, filter="data")
    command = [sys.executable, "-c", TRAIN, ",".join([*ARMS, "docs/examples/fade.py"])]
    subprocess.run(command, cwd=folder, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    (folder / "cbmlib").rename(folder / "released_code")
    return folder


def as_released(history, released):
    return [{name: now[name] for name in then} for now, then in zip(history, untimed(released), strict=True)]


def test_each_regime_keeps_its_key_and_its_losses(release, tmp_path):
    records = run_here(study(tmp_path, regimes=ARMS)).records
    assert len(records) == len(ARMS)
    for record in records:
        released = json.loads((release / f"finished/smoke/runs/{record.run.key}.json").read_text())
        assert as_released(record.history, released["history"]) == untimed(released["history"])
        assert {name: record.metrics[name] for name in released["metrics"]} == pytest.approx(
            released["metrics"]
        )


def test_a_released_checkpoint_ends_where_the_unbroken_run_did(release):
    stopped = study(release / "stopped", regimes="cbm+pspd")
    assert stopped.results_so_far().conditions[0].status == "paused"
    (record,) = run_here(stopped).records
    released = json.loads((release / f"finished/smoke/runs/{record.run.key}.json").read_text())
    assert [e["loss"] for e in record.history] == [e["loss"] for e in released["history"]]


def test_released_notebooks_params_and_regimes_run_through_the_released_command(release):
    target = "compare"  # Its notebook calls all that the others do, and more.
    flags = [
        "--profile=smoke",
        "--results=finished",
        "--regimes=conventional,cbm,docs/examples/fade.py",
        "--seeds=0",
    ]
    command = [sys.executable, "-m", "cbmlib.cli", "run", target, *flags, "--until-epoch=9"]
    done = subprocess.run(command, cwd=release, capture_output=True, text=True)
    assert done.returncode == 0 and "3 cached" in done.stdout, done.stderr
    assert pd.read_csv(release / f"finished/smoke/{target}.csv").n.tolist() == [1, 1, 1]


def test_released_records_and_params_give_the_released_numbers(release, monkeypatch):
    monkeypatch.chdir(release)
    released = {path.stem: pd.read_csv(path) for path in release.glob("results/cpu/*.csv")}
    compared = 0
    for results in report.gather(make_request("cpu")):
        if (then := released.get(results.design.experiment.name)) is not None:
            now = report.exhibits(results)[0].frame
            both = then.query("n > 0").merge(now, on=["model", "dataset", "regime"], how="left")
            assert both.mean_x.tolist() == pytest.approx(both.mean_y.tolist(), abs=1e-3)
            compared += len(both)
    assert compared > 30


@pytest.mark.parametrize("name", ["own_loop.py", "own_pspd_loop.py"])
def test_released_examples_learn(release, name):
    assert runpy.run_path(release / "docs/examples" / name)["accuracy"] > 0.8
