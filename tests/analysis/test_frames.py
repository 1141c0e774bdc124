import pytest

from cbmlib import kit
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.errors import UserError
from tests.helpers import design_of
from tests.reporting.invented import record, store


def test_load_runs_tells_arms_apart(tmp_path):
    store(
        tmp_path, {"conventional": [1, None], "constant": [2], "uniform": [[3, 4]], "cbm": [5]}, name="table5"
    )
    store(tmp_path, {"cbm_augmented": [6]}, name="augmentation")
    store(tmp_path, {"cbm": [7]}, settings="cbm.grid=8")
    runs = kit.load_runs(tmp_path, "cpu", settings=True, fresh=True)
    assert runs[runs.status == "finished"].set_index("regime").accuracy.to_dict() == {
        "conventional": 1,
        "constant": 2,
        "cbm": 5,
        "cbm_augmented": 6,
        "cbm cbm.grid=8": 7,
    }
    assert runs.key.is_unique and sorted(runs.status)[0] == "failed" and runs["cbm.grid"].max() == 8
    epochs = kit.load_runs(tmp_path, history=True, settings=True, fresh=True).query("regime == 'uniform'")
    assert epochs[["epoch", "accuracy", "status"]].to_numpy().tolist() == [[1, 3, "paused"], [2, 4, "paused"]]
    assert kit.load_runs(tmp_path, "paper", fresh=True).empty
    with pytest.raises(UserError, match="no such folder"):
        kit.load_runs(tmp_path / "resluts")


def test_load_runs_gives_time_and_memory_and_keeps_an_option_beside_its_applied_value(tmp_path):
    (gridmask,) = design_of("occlusion", "cpu", regimes="gridmask").conditions
    history = [{"epoch": n, "seconds": 2, "gridmask.probability": n / 100} for n in range(1, 31)]
    costs = {"cpu_seconds_per_epoch": 1.5, "peak_memory_mb": 900}
    Store(tmp_path / "cpu/runs").save(record(gridmask, 0, 50, history=history, **costs))
    (run,) = kit.load_runs(tmp_path, fresh=True).itertuples()
    assert (run.run_seconds, run.cpu_seconds_per_epoch, run.peak_memory_mb) == (60, 1.5, 900)
    epochs = kit.load_runs(tmp_path, history=True, settings=True, fresh=True)
    assert set(epochs["gridmask.probability"]) == {gridmask.regimes[0].options["probability"]}
    assert epochs["gridmask.probability_applied"].tolist() == [n / 100 for n in range(1, 31)]


def test_the_committed_runs_come_in_few_columns_with_their_predictions():
    runs = kit.load_runs().query("arm == 'cbm' and dataset == 'cifar10' and model == 'resnet18'")
    assert len(runs.columns) < 50 and len(runs) == 10
    assert [100 * (run.predictions == run.labels).mean() for run in runs.itertuples()] == pytest.approx(
        runs.accuracy.tolist()
    )
