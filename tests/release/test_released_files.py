"""The releases' own params, examples, records, checkpoints and kept models, unedited, under today's code."""

import json
import os
import runpy
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from cbmlib import kit
from cbmlib.kit.cli.arguments import main
from cbmlib.kit.experiments.identity import run_of
from cbmlib.kit.experiments.own import copied_experiments
from cbmlib.kit.support.files import digest_of
from tests.helpers import ROOT, design_of, picture, run_here, study, unpacked, untimed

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


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = unpacked(LAST_RELEASE, tmp_path_factory.mktemp("release"))
    picture(0).save(folder / "new.png")
    command = [sys.executable, "-c", TRAIN, ",".join(ARMS)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    (folder / "answer.csv").write_bytes(subprocess.check_output(command, cwd=folder, env=environment))
    (folder / "cbmlib").rename(folder / "released_code")
    shutil.rmtree(folder / "notebooks")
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
    assert stopped.runs().status.tolist() == ["paused"]
    (record,) = run_here(stopped).records
    released = released_record(release, record)
    assert [epoch["loss"] for epoch in record.history] == [epoch["loss"] for epoch in released["history"]]


def test_a_released_model_gives_the_released_answer(release, monkeypatch, capsys):
    monkeypatch.chdir(release)
    (model,) = release.glob("kept/smoke/models/*.safetensors")
    assert main(["predict", str(model), "new.png"]) == 0
    header, row = capsys.readouterr().out.splitlines()
    assert f"{header}\n{row}\n" in (release / "answer.csv").read_text()


@pytest.mark.parametrize(("commit", "at_least"), [(FIRST_RELEASE, 25), (LAST_RELEASE, 45), ("f51848c", 70)])
def test_released_records_and_params_give_the_released_numbers(commit, at_least, tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked(commit, tmp_path))
    shutil.rmtree(tmp_path / "notebooks")
    compared = 0
    for name in copied_experiments().keys() - {"robustness"}:
        if (table := tmp_path / f"results/cpu/{name}.csv").exists():
            runs = kit.Study(name, "cpu", train=False, fresh=True).runs().set_index("key")
            for cell in pd.read_csv(table).query("n > 0").itertuples():
                keys = cell.runs.split()
                if set(keys) <= set(runs.index):  # Its report also showed seeds beyond the plan.
                    assert runs.accuracy[keys].mean() == pytest.approx(cell.mean, abs=1e-3)
                    compared += 1
    assert compared > at_least


@pytest.mark.parametrize(
    ("target", "digest"), json.loads((ROOT / "tests/fixtures/released_keys.json").read_text()).items()
)
def test_every_experiment_asks_for_the_released_keys_in_every_profile(target, digest):
    def is_new(condition):  # Cutout has joined three cases.
        is_first_case = condition.arm.name == "cutout" and condition.dataset.name in ("cifar10", "digits")
        return target.startswith("recommended") and "cutout" in condition.arm.regimes and not is_first_case

    conditions = [condition for condition in design_of(*target.split()).conditions if not is_new(condition)]
    keys = [[*c.pair, c.arm.name, run_of(c, seed, "fp32", {}).key] for c in conditions for seed in c.seeds]
    assert digest_of(sorted(keys)) == digest


def test_edits_to_a_released_copy_of_params_still_count(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("f51848c", tmp_path))
    with pytest.raises(kit.UserError, match="run `cbm copy`"):
        kit.Study("table2")
    shutil.rmtree(tmp_path / "notebooks")
    experiments, claims = tmp_path / "params/experiments.yaml", tmp_path / "params/claims.yaml"
    edited = experiments.read_text().replace(
        "arms: [conventional, constant, uniform, cbm]", "arms: [uniform, cbm]"
    )
    experiments.write_text(
        edited + "mine: {title: Mine, models: [resnet18], datasets: [cifar10], arms: [cbm, cutout]}"
    )
    claims.write_text(
        claims.read_text() + "mine: {text: It wins, experiments: [mine], pairs: [[cutout, cbm]]}"
    )
    assert kit.Study("table5").runs().arm.unique().tolist() == ["uniform", "cbm"]
    mine = kit.Study("mine")
    assert kit.judge(mine.claims, mine.runs()).verdict.to_dict() == {"It wins": "supported"}
    assert len(kit.Study("table2").claims) == 2 and len(kit.Study("recommended").claims) == 5


def test_the_released_own_experiment_is_planned(release, monkeypatch, capsys):
    monkeypatch.chdir(release)
    assert main(["run", "docs/examples/own_experiment.yaml", "--profile=smoke", "--dry-run"]) == 0
    assert "8 runs" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["own_loop.py", "own_pspd_loop.py"])
def test_released_examples_learn(release, name):
    assert runpy.run_path(str(release / "docs/examples" / name))["accuracy"] > 0.8
