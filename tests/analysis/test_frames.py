import pytest

from cbmlib.kit.analysis import frames
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.errors import UserError
from tests.reporting.invented import record, store


def test_load_runs_tells_arms_apart(tmp_path):
    store(
        tmp_path, {"conventional": [1, None], "constant": [2], "uniform": [[3, 4]], "cbm": [5]}, name="table5"
    )
    store(tmp_path, {"cbm_augmented": [6]}, name="augmentation")
    store(tmp_path, {"cbm": [7]}, settings="cbm.grid=8")
    runs = frames.load_runs(tmp_path, "cpu")
    assert runs[runs.status == "finished"].set_index("regime").accuracy.to_dict() == {
        "conventional": 1,
        "constant": 2,
        "cbm": 5,
        "cbm_augmented": 6,
        "cbm cbm.grid=8": 7,
    }
    assert runs.key.is_unique and sorted(runs.status)[0] == "failed" and runs["cbm.grid"].max() == 8
    epochs = frames.load_runs(tmp_path, history=True).query("regime == 'uniform'")
    assert epochs[["epoch", "accuracy", "status"]].to_numpy().tolist() == [[1, 3, "paused"], [2, 4, "paused"]]
    assert frames.load_runs(tmp_path, "paper").empty
    with pytest.raises(UserError, match="no such folder"):
        frames.load_runs(tmp_path / "resluts")


def test_load_runs_gives_time_and_memory_and_keeps_an_option_beside_its_applied_value(tmp_path):
    (gridmask,) = make_design("occlusion", make_request("cpu", regimes="gridmask")).conditions
    history = [{"epoch": n, "seconds": 2, "gridmask.probability": n / 100} for n in range(1, 31)]
    costs = {"cpu_seconds_per_epoch": 1.5, "peak_memory_mb": 900}
    Store(tmp_path / "cpu/runs").save(record(gridmask, 0, 50, history=history, **costs))
    (run,) = frames.load_runs(tmp_path).itertuples()
    assert (run.run_seconds, run.cpu_seconds_per_epoch, run.peak_memory_mb) == (60, 1.5, 900)
    epochs = frames.load_runs(tmp_path, history=True)
    assert set(epochs["gridmask.probability"]) == {gridmask.regimes[0].options["probability"]}
    assert epochs["gridmask.probability_applied"].tolist() == [n / 100 for n in range(1, 31)]
