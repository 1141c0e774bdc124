import errno
import json
import shutil

import pytest

from cbmlib.kit import make_request
from cbmlib.kit.cli import rerun
from cbmlib.kit.executors.job import execute
from cbmlib.kit.executors.local import worker_environment
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import Basis, run_of
from cbmlib.kit.reporting.tables import results_table
from cbmlib.kit.store.folder import Store, read_record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.checkpoint import load_checkpoint
from tests.helpers import ROOT, jobs_of, run_here, study

FIXTURES = ROOT / "tests" / "fixtures"


def stop_after_one_epoch(job, store):
    def stop(epoch):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute(job, store, stop)


@pytest.mark.slow
def test_a_finished_run_is_not_retrained_and_leaves_no_checkpoint(tmp_path):
    a_study = study(tmp_path, regimes="cbm")
    assert [execute(jobs_of(a_study)[0], a_study.store)[0] for _ in range(2)] == ["trained", "cached"]
    assert not list(tmp_path.rglob("*.pt"))
    assert str(tmp_path) not in next(a_study.store.folder.glob("*.json")).read_text()


@pytest.mark.slow
def test_a_truncated_record_or_checkpoint_costs_only_its_run(tmp_path):
    a_study = study(tmp_path, regimes="conventional,cbm")
    before, (_, job) = results_table(run_here(a_study)).csv(), jobs_of(a_study)
    record = a_study.store.folder / f"{job.run.key}.json"
    record.write_bytes(record.read_bytes()[:100])
    with pytest.warns(UserWarning, match="record .* is damaged"):
        assert [missing for _, missing in a_study.missing()] == [job]
    stop_after_one_epoch(job, a_study.store)
    checkpoint = a_study.store.checkpoint(job.run)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-500])
    with pytest.warns(UserWarning, match="checkpoint .* is damaged"):
        assert results_table(run_here(a_study)).csv() == before


@pytest.mark.slow
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, monkeypatch):
    done = run_here(study(tmp_path, regimes="conventional")).records
    a_study = study(tmp_path, regimes="cbm")
    (job,) = jobs_of(a_study)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        status, message = execute(job, a_study.store)
    assert status == "disk_full" and "free some space" in message
    assert list(a_study.store.records().values()) == done and not list(tmp_path.rglob("*.partial"))
    epochs = []
    assert execute(job, a_study.store, epochs.append)[0] == "trained" and len(epochs) == 1


@pytest.mark.slow
def test_results_folders_merge_by_copying(tmp_path):
    for seed in "01":
        run_here(study(tmp_path / seed, regimes="cbm", seeds=seed))
    shutil.copytree(tmp_path / "0", tmp_path / "1", dirs_exist_ok=True)
    assert study(tmp_path / "1", regimes="cbm", seeds="0,1").missing() == []


def test_workers_take_the_visible_gpus_in_turn(tmp_path, monkeypatch):
    job = jobs_of(study(tmp_path))[0].model_copy(update={"device": "cuda"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert [worker_environment(job, slot)["CUDA_VISIBLE_DEVICES"] for slot in range(4)] == [
        "2",
        "5",
        "2",
        "5",
    ]


@pytest.mark.slow
def test_a_rerun_lands_on_its_record(tmp_path):
    a_study = study(tmp_path, regimes="lscl+cbm", settings="device=cpu")
    (record,) = run_here(a_study).records
    again = rerun.rerun(rerun.find_record(a_study.request, record.run.key[:6]), a_study.request)
    assert again.metrics == pytest.approx(record.metrics)
    assert "difference +0.000; 0 of 64 predictions differ" in rerun.describe_distance(record, again)


def test_a_format_1_record_opens_whole():
    (path,) = (FIXTURES / "format1").glob("*.json")
    record = read_record(path)
    assert record.run.key == path.stem and record.model_dump(mode="json") == json.loads(path.read_text())
    assert 100 * (record.predictions == record.labels).mean() == pytest.approx(record.metrics["accuracy"])


@pytest.mark.slow
def test_a_format_1_checkpoint_resumes_with_its_params_file(tmp_path):
    a_study = study(tmp_path, params=FIXTURES / "format1" / "params.yaml")
    (job,) = jobs_of(a_study)
    a_study.store.checkpoint(job.run).parent.mkdir(parents=True)
    shutil.copy(FIXTURES / "format1" / "checkpoint.pt", a_study.store.checkpoint(job.run))
    epochs = []
    assert execute(job, a_study.store, epochs.append)[0] == "trained"
    assert [epoch["epoch"] for epoch in epochs] == [2, 3]
    stored = load_checkpoint(FIXTURES / "format1" / "checkpoint.pt")["history"][0]
    assert a_study.results().records[0].history[0] == pytest.approx(stored)


def test_a_later_format_is_refused_and_not_overwritten(tmp_path):
    (tmp_path / "new.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="upgrade"):
        read_record(tmp_path / "new.json")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda values: values["metrics"].update(accuracy=90.48), "its predictions give 58.84"),
        (lambda values: values["metrics"].update(best_accuracy=90.48), "not that of its history"),
        (lambda values: values["history"].pop(), "does not end at epoch 30"),
        (lambda values: values["run"].update(seed=7), "its settings are those of run"),
    ],
)
def test_a_record_that_contradicts_itself_is_named_and_kept(tmp_path, edit, words):
    (path,) = (FIXTURES / "format1").glob("*.json")
    true, values = read_record(path), json.loads(path.read_text())
    edit(values)
    (tmp_path / path.name).write_text(json.dumps(values))
    store = Store(tmp_path)
    with pytest.warns(UserWarning, match=f"{path.stem}.*{words}"):
        assert not store.finished()
    store.save(true)
    assert json.loads(next(tmp_path.glob("work/set_aside/*.json")).read_text()) == values


def test_every_committed_record_has_the_key_that_it_was_published_under():
    paths = list((ROOT / "results/cpu/runs").glob("*.json"))
    assert {read_record(path).run.key for path in paths} == {path.stem for path in paths}
    (condition,) = make_design("table2", make_request("cpu", regimes="cbm")).conditions
    assert run_of(condition, 0, Basis("fp32", {"data": "6be351ba5ec370f17604"})).key == "44992a17053360d6414a"
    (condition,) = make_design(
        "table2", make_request("paper", models="resnet18", datasets="cifar10", regimes="cbm")
    ).conditions
    assert run_of(condition, 0, Basis("fp32", {"data": "6be351ba5ec370f17604"})).key == "71ee92212f355461f29f"
