import errno
import json
import shutil

import numpy as np
import pytest

from cbmlib.kit.cli import rerun
from cbmlib.kit.executors.job import execute
from cbmlib.kit.executors.local import worker_environment
from cbmlib.kit.experiments.identity import run_of
from cbmlib.kit.store.folder import Store, read_record
from cbmlib.kit.store.record import pack
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.checkpoint import checkpoint_history
from tests.helpers import ROOT, design_of, jobs_of, missing, run_here, study, table_of

FIXTURES = ROOT / "tests" / "fixtures"
BINS = {"counts": [4], "confidence": [0.75], "accuracy": [0.5]}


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
    before, (_, job) = table_of(run_here(a_study)).csv(), jobs_of(a_study)
    record = a_study.store.folder / f"{job.run.key}.json"
    record.write_bytes(record.read_bytes()[:100])
    with pytest.warns(UserWarning, match="record .* is damaged"):
        assert missing(a_study) == [job]
    stop_after_one_epoch(job, a_study.store)
    checkpoint = a_study.store.checkpoint(job.run)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-500])
    with pytest.warns(UserWarning, match="checkpoint .* is damaged"):
        assert table_of(run_here(a_study)).csv() == before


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
    assert missing(study(tmp_path / "1", regimes="cbm", seeds="0,1")) == []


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
def test_a_rerun_lands_on_its_record(tmp_path, no_workers):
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
    stored = checkpoint_history(FIXTURES / "format1" / "checkpoint.pt")[0]
    assert a_study.results_so_far().records[0].history[0] == pytest.approx(stored)


def test_a_later_format_is_refused_and_not_overwritten(tmp_path):
    (tmp_path / "new.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="upgrade"):
        read_record(tmp_path / "new.json")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda values: values["metrics"].update(accuracy=90.48), "its predictions give 58.84"),
        (lambda values: values["metrics"].update(best_accuracy=90.48), "not that of its history"),
        (lambda values: values["metrics"].update(balanced_accuracy=990), "990.00 where its predictions"),
        (lambda values: values["metrics"].update(balanced_accuracy=70), "70.00 where its predictions"),
        (lambda values: values["metrics"].update(auc=990), "auc of 990 is impossible"),
        (lambda values: values["metrics"].update(nll=-1), "nll of -1 is impossible"),
        (lambda values: values["metrics"].update(validation_accuracy=101), "of 101 is impossible"),
        (lambda values: values["metrics"].update(top5=10), "top5 is below"),
        (lambda values: values["details"].update(confidence_bins=BINS), "its details give 25.000"),
        (lambda values: values["classes"].pop(), "beyond its 9 classes"),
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


def test_stored_sensitivity_is_worked_out_again_from_the_predictions(tmp_path):
    (path,) = (FIXTURES / "format1").glob("*.json")
    always_cancer = {
        "classes": ["cancer", "healthy"],
        "packed_predictions": pack(np.array([0, 0])),
        "packed_labels": pack(np.array([0, 1])),
        "history": [],
    }

    def read(**metrics):
        (tmp_path / path.name).write_text(
            json.dumps(json.loads(path.read_text()) | always_cancer | {"metrics": metrics})
        )
        return read_record(tmp_path / path.name)

    record = read(sensitivity=0, specificity=100)
    assert record.metrics == {"sensitivity": 100, "specificity": 0}
    assert record.with_classes(["benign", "malignant"]).metrics == {"sensitivity": 0, "specificity": 100}
    with pytest.warns(UserWarning, match="claims sensitivity 90.00"):
        assert read(sensitivity=90, specificity=100) is None


@pytest.mark.slow
def test_a_finished_run_is_trained_again_for_its_model_alone(tmp_path):
    a_study = study(tmp_path, regimes="cbm", settings="epochs=2 train_images=32")
    run_here(a_study)
    before = {path: path.read_bytes() for path in a_study.store.folder.rglob("*.json")}
    job = jobs_of(a_study)[0].model_copy(update={"model_only": True, "model_file": tmp_path / "kept"})
    assert execute(job, a_study.store) == ("trained", "") and job.model_file.exists()
    assert {path: path.read_bytes() for path in a_study.store.folder.rglob("*.json")} == before
    assert not a_study.store.checkpoints()


def test_every_committed_record_has_the_key_that_it_was_published_under():
    paths = list((ROOT / "results/cpu/runs").glob("*.json"))
    assert {read_record(path).run.key for path in paths} == {path.stem for path in paths}
    (condition,) = design_of("table2", "cpu", regimes="cbm").conditions
    assert run_of(condition, 0, "fp32", {"data": "6be351ba5ec370f17604"}).key == "44992a17053360d6414a"
    (condition,) = design_of(
        "table2", "paper", models="resnet18", datasets="cifar10", regimes="cbm"
    ).conditions
    assert run_of(condition, 0, "fp32", {"data": "6be351ba5ec370f17604"}).key == "71ee92212f355461f29f"
