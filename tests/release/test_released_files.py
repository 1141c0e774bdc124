"""The releases' own params, examples, records, checkpoints and kept models, unedited, under today's code."""

import io
import json
import os
import runpy
import subprocess
import sys
import tarfile

import pandas as pd
import pytest

from cbmlib import kit
from cbmlib.kit.cli.arguments import main
from tests.helpers import ROOT, picture, run_here, study, untimed

FIRST_RELEASE, LAST_RELEASE = "848def7", "31053ff"
pytestmark = pytest.mark.slow

ARMS = [
    *("conventional", "cbs", "lscl", "lerac", "efficienttrain", "cbm", "cbm_shifted", "both", "cbm+pspd"),
    *("cbm_augmented", "cutout", "random_erasing", "hide_and_seek", "gridmask", "mixup", "spl", "superloss"),
    *("dihcl", "docs/examples/fade.py", "docs/examples/rest.py"),
]
# Run by the release: each regime unbroken, one kept model, and one run stopped after its first epoch.
TRAIN = """
import sys
from cbmlib.kit import Study
from cbmlib.kit.cli.arguments import main
from cbmlib.kit.executors.job import execute

def train(results, regimes, after_epoch=lambda epoch: None, keep_models=False):
    study = Study("table2", "smoke", results=results, regimes=regimes, seeds="0", keep_models=keep_models)
    for (job,) in study.jobs.values():
        execute(job, study.store, after_epoch)
    return job.model_file

train("finished", sys.argv[1])
main(["predict", str(train("kept", "cbs", keep_models=True)), "new.png"])
train("stopped", "cbm+pspd", after_epoch=lambda epoch: sys.exit())
"""


def unpacked(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("the release is not in this clone's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tape:
        tape.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = unpacked(LAST_RELEASE, tmp_path_factory.mktemp("release"))
    picture(0).save(folder / "new.png")
    command = [sys.executable, "-c", TRAIN, ",".join(ARMS)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    (folder / "answer.csv").write_bytes(subprocess.check_output(command, cwd=folder, env=environment))
    (folder / "cbmlib").rename(folder / "released_code")
    return folder


def released_record(release, record):
    return json.loads((release / f"finished/smoke/runs/{record.run.key}.json").read_text())


def test_each_regime_keeps_its_key_and_its_losses(release, tmp_path, monkeypatch):
    monkeypatch.chdir(release)
    records = run_here(study(tmp_path, regimes=ARMS)).records
    assert len(records) == len(ARMS)
    for record in records:
        released = released_record(release, record)
        for now, then in zip(record.history, untimed(released["history"]), strict=True):
            assert {name: now[name] for name in then} == then, record.run.title
        metrics = {name: record.metrics[name] for name in released["metrics"]}
        assert metrics == pytest.approx(released["metrics"])


def test_a_released_checkpoint_ends_where_the_unbroken_run_did(release):
    stopped = study(release / "stopped", regimes="cbm+pspd")
    assert stopped.results_so_far().conditions[0].status == "paused"
    (record,) = run_here(stopped).records
    released = released_record(release, record)
    assert [epoch["loss"] for epoch in record.history] == [epoch["loss"] for epoch in released["history"]]


def test_a_released_model_gives_the_released_answer(release, monkeypatch, capsys):
    monkeypatch.chdir(release)
    (model,) = release.glob("kept/smoke/models/*.safetensors")
    assert main(["predict", str(model), "new.png"]) == 0
    header, row = capsys.readouterr().out.splitlines()
    assert f"{header}\n{row}\n" in (release / "answer.csv").read_text()


@pytest.mark.parametrize(("commit", "at_least"), [(FIRST_RELEASE, 30), (LAST_RELEASE, 50)])
def test_released_records_and_params_give_the_released_numbers(commit, at_least, tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked(commit, tmp_path))
    compared = 0
    for results in kit.gather(kit.make_request("cpu")):
        table = tmp_path / f"results/cpu/{results.design.experiment.name}.csv"
        if table.exists():
            then, now = pd.read_csv(table).query("n > 0"), kit.results_table(results).frame
            both = then.merge(now, on=["model", "dataset", "regime", "metric"], how="left")
            assert both.mean_x.tolist() == pytest.approx(both.mean_y.tolist(), abs=1e-3)
            compared += len(both)
    assert compared > at_least


def test_the_released_own_experiment_is_planned(release, monkeypatch, capsys):
    monkeypatch.chdir(release)
    assert main(["run", "docs/examples/own_experiment.yaml", "--profile=smoke", "--dry-run"]) == 0
    assert "8 runs" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["own_loop.py", "own_pspd_loop.py"])
def test_released_examples_learn(release, name):
    assert runpy.run_path(release / "docs/examples" / name)["accuracy"] > 0.8
