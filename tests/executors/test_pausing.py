"""Time limits, pauses and status, and a GPU that is crowded or unusable."""

import shutil
import subprocess
import time

import pandas as pd
import pytest
import torch

from cbmlib.kit import UserError
from cbmlib.kit.cli import arguments as cli
from cbmlib.kit.executors import hardware
from cbmlib.kit.executors.local import run_locally
from cbmlib.kit.executors.progress import Expected, Progress
from cbmlib.kit.experiments.status import saved_intents, status_lines
from cbmlib.kit.support.clock import OutOfTime, until
from tests.helpers import (
    CBM,
    ROOT,
    jobs_of,
    run_here,
    study,
    untimed,
    wait_until,
)

PAIR = {"regimes": "conventional,cbm"}


@pytest.mark.slow
def test_paused_and_resumed_equals_unbroken(tmp_path):
    unbroken = run_here(study(tmp_path / "unbroken", **PAIR)).records
    paused = study(tmp_path, until_epoch=1, **PAIR)
    paused.run()
    assert paused.runs().status.tolist() == ["paused"] * 2 and not paused.store.records()
    assert paused.runs(history=True).accuracy.tolist() == [
        record.history[0]["accuracy"] for record in unbroken
    ]
    lines = status_lines(paused.store, saved_intents(paused.store), paused.store.everything())
    assert lines[0].startswith("table2: 0 finished, 0 running, 2 paused, 0 failed, 0 missing; about")
    resumed = run_here(study(tmp_path, **PAIR)).records
    assert [(r.metrics, untimed(r.history)) for r in resumed] == [
        (r.metrics, untimed(r.history)) for r in unbroken
    ]
    assert not paused.store.paused()


@pytest.mark.slow
def test_a_paused_record_without_its_checkpoint_says_so_and_labels_nothing(tmp_path, capsys):
    further = study(tmp_path, regimes="cbm", until_epoch=2)
    run_here(further)
    shutil.rmtree(further.store.work)
    (record,) = further.store.folder.glob("paused/*.json")
    record.write_text(record.read_text().replace('"hardware":"', '"hardware":"Another '))
    again = study(tmp_path, regimes="cbm", until_epoch=1)
    again.plan()
    assert "1 paused without a checkpoint here" in capsys.readouterr().out
    run_here(again)
    (finished,) = run_here(study(tmp_path, regimes="cbm")).records
    assert "Another" not in finished.hardware


@pytest.mark.slow
def test_a_run_begun_in_one_precision_goes_on_on_a_gpu_where_another_is_usual(tmp_path, monkeypatch):
    (begun,) = jobs_of(paused := study(tmp_path, regimes="cbm", settings="precision=bf16", until_epoch=1))
    run_here(paused)
    assert [job.run.precision for job in jobs_of(study(tmp_path, regimes="cbm"))] == ["fp32"]
    monkeypatch.setattr("cbmlib.kit.experiments.inputs.Inputs.device", lambda *_: "cuda")
    assert [job.run.key for job in jobs_of(study(tmp_path, regimes="cbm"))] == [begun.run.key]


def test_a_released_checkpoint_shows_as_paused(tmp_path):
    fixtures = ROOT / "tests/fixtures/format1"
    first = study(tmp_path, params=fixtures / "params.yaml")
    checkpoint = first.store.checkpoint(jobs_of(first)[0].run)
    checkpoint.parent.mkdir(parents=True)
    shutil.copy(fixtures / "checkpoint.pt", checkpoint)
    assert first.runs()[["status", "epochs_done"]].to_numpy().tolist() == [["paused", 1]]


@pytest.mark.slow
def test_a_time_limit_ends_a_command_within_an_epoch_while_status_watches(tmp_path, capsys):
    (tmp_path / "stall.py").write_text(
        "import time\nfrom cbmlib.kit import Regime\n\nclass Stall(Regime):\n    name = 'stall'\n"
        "    def set_epoch(self, epoch):\n"
        "        time.sleep(600 * (epoch == 2 and self.context.samples == 160))\n"
    )
    flags, limit = (
        ["--profile=smoke", "--regimes=stall.py", "--baseline=stall.py", "--seeds=0", "--hours=0.0125"],
        45,
    )
    started = time.monotonic()
    process = subprocess.Popen(
        [*CBM, "run", "table2", *flags], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )
    wait_until(lambda: list(tmp_path.glob("results/smoke/runs/paused/*.json")), limit)
    assert cli.main(["status", f"--results={tmp_path / 'results'}"]) == 0
    assert "0 finished, 1 running" in capsys.readouterr().out
    output = process.communicate()[0]
    assert process.returncode == 0 and time.monotonic() - started < limit + 15
    assert "at epoch 2 of 3 (n=1)" in output and (tmp_path / "results/smoke/table2_curves.png").exists()
    assert pd.read_csv(tmp_path / "results/smoke/table2.csv")[["n", "paused_epoch"]].values.tolist() == [
        [0, 2]
    ]


def test_the_limit_interrupts_the_preparation_of_data():
    with pytest.raises(OutOfTime), until(time.time() + 0.05):
        time.sleep(30)


def test_the_time_left_follows_measured_epochs(tmp_path):
    job = jobs_of(study(tmp_path, regimes="cbm"))[0]
    progress = Progress(2, {job.title: Expected("a", 3, 10), "next": Expected("b", 3, 100)})
    assert progress.seconds_left() == 330
    progress.epoch(job, {"epoch": 1, "loss": 1, "seconds": 2})
    assert progress.seconds_left() == pytest.approx((20 + 300) / 5)


def test_a_cheap_arm_does_not_set_the_pace_of_a_dear_one(tmp_path):
    cheap, dear = jobs_of(study(tmp_path, regimes="conventional,cbm"))
    expected = {cheap.title: Expected("a", 1, 10, "cheap"), dear.title: Expected("a", 3, 10, "dear")}
    progress = Progress(2, expected)
    progress.epoch(cheap, {"epoch": 1, "seconds": 1})
    progress.epoch(dear, {"epoch": 1, "seconds": 30})
    assert progress.seconds_left() == 2 * 30


@pytest.mark.slow
@pytest.mark.long
def test_a_crowded_gpu_and_a_spoilt_process_cost_no_run(tmp_path, capsys):
    (tmp_path / "mishaps.py").write_text(f"""
import os, pathlib, time
from cbmlib.kit import Regime
from cbmlib.kit.training.interface import SpoiltProcessError

class Mishaps(Regime):
    name = "mishaps"

    def attach(self, model):
        if self.context.samples < 160:
            return
        errors = [RuntimeError("device is busy or unavailable"), SpoiltProcessError("x")]
        for number, error in enumerate(errors):
            try:
                pathlib.Path({str(tmp_path)!r}, str(number)).mkdir()
            except FileExistsError:
                continue
            raise error
""")
    # With less than one full batch, nothing is compiled.
    a_study = study(
        tmp_path, regimes=tmp_path / "mishaps.py", seeds="0,1", settings="compile=true batch_size=200"
    )
    assert run_locally(jobs_of(a_study), a_study.store, 2) == {} and len(a_study.store.finished()) == 2
    output = capsys.readouterr().out
    assert "a worker fewer" in output and "eagerly in a fresh process" in output


@pytest.fixture
def fresh_gpu_check():
    hardware.gpu_problem.cache_clear()
    yield
    hardware.gpu_problem.cache_clear()


def test_a_gpu_without_kernels_is_named(tmp_path, monkeypatch, fresh_gpu_check):
    answers = {"is_available": True, "device_count": 1, "get_device_capability": (6, 1)}
    answers |= {"get_device_name": "GTX 1080", "get_arch_list": ["sm_75", "sm_90a", "compute_120"]}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(UserError, match="no kernels for the GTX 1080 .*cu126"):
        study(tmp_path)
    assert study(tmp_path, settings="device=cpu").design.conditions


def test_an_old_driver_does_not_silently_give_the_demo(tmp_path, monkeypatch, capsys, fresh_gpu_check):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 535.104.05'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert cli.main(["run", "table2", f"--results={tmp_path}"]) == 1
    assert "Tesla T4 has driver 535.104.05" in capsys.readouterr().err


@pytest.mark.slow
def test_tensorboard_sees_each_epoch_once_across_a_pause(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run_here(study(tmp_path, regimes="cbm", settings="tensorboard=true", until_epoch=1))
    (record,) = run_here(study(tmp_path, regimes="cbm", settings="tensorboard=true")).records
    drawn = EventAccumulator(str(next(tmp_path.glob("smoke/tensorboard/*")))).Reload().Scalars("loss")
    assert [point.value for point in drawn] == pytest.approx([epoch["loss"] for epoch in record.history])
