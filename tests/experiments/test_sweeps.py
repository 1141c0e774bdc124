"""Sweeps, and choices among their values."""

import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from cbmlib.kit import UserError
from cbmlib.kit.executors.job import execute
from cbmlib.kit.experiments.search import winners
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record, pack
from tests.helpers import ROOT, design_of, jobs_of, study

FADE = ROOT / "docs/examples/fade.py"


def arms(**asked):
    return {c.arm.name: c.arm.baseline for c in design_of("table2", "smoke", **asked).conditions}


def test_a_sweep_multiplies_only_the_arms_that_it_affects():
    assert arms(regimes="conventional,cbm,constant", sweep="cbm.schedule=log,linear epochs=2,3") == {
        "conventional epochs=2": "conventional epochs=2",
        "conventional epochs=3": "conventional epochs=3",
        **{
            f"cbm cbm.schedule={s}, epochs={e}": f"conventional epochs={e}"
            for s in ("log", "linear")
            for e in "23"
        },
        **{f"constant epochs={e}": f"conventional epochs={e}" for e in "23"},
    }
    assert arms(regimes=f"cbm,{FADE}", sweep={"fade.strongest": [0.1, 0.2]}, baseline="cbm") == dict.fromkeys(
        ["cbm", "fade fade.strongest=0.1", "fade fade.strongest=0.2"], "cbm"
    )


@pytest.mark.parametrize(
    ("setting", "regimes"), [("lerac.epochs", [(), ("lerac",), ("lerac",)]), ("epochs", [(), ()])]
)
def test_an_experiments_sweep_builds_arms_of_the_setting_that_it_names(tmp_path, setting, regimes):
    sweep = f"{{setting: {setting}, label: Swept, values: [2, 4]}}"
    (tmp_path / "own.yaml").write_text(f"experiment: {{datasets: [digits], sweep: {sweep}}}")
    conditions = design_of("experiment", "smoke", params=tmp_path / "own.yaml").conditions
    assert [condition.arm.regimes for condition in conditions] == regimes
    assert [condition.settings_in_effect()[setting] for condition in conditions[-2:]] == [2, 4]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"sweep": "cbm.gird=2,4"}, "cbm.grid"),
        ({"sweep": "cbm.grid=2,x"}, "SWEEP"),
        ({"sweep": "pspd.gamma=0,1"}, "affects none"),
        ({"sweep": {"epochs": range(1, 10**9)}}, "limit"),
        ({"baseline": "cmb"}, "'cbm'"),
        ({"regimes": "cmb"}, "'cbm'"),
        ({"seeds": range(10**9)}, "limit"),
        ({"seeds": "0-999999999"}, "limit"),
        ({"settings": "epochs=1000000000"}, "100000"),
        ({"settings": "side=100000"}, "4096"),
        ({"hours": "2h"}, "HOURS"),
        ({"until_epoch": 0}, "UNTIL_EPOCH"),
    ],
)
def test_refused(asked, words):
    with pytest.raises(UserError, match=words):
        arms(**asked)


def test_a_choice_says_when_values_tie_and_never_takes_an_idle_one(tmp_path):
    tried = study(tmp_path, regimes="cbm", sweep="cbm.max_ratio=0.01,0.3,0.4,0.5")
    for job, accuracy in zip(jobs_of(tried), (99, 50, 70, 70), strict=True):
        tried.store.save(Record(run=job.run, profile="smoke", metrics={"accuracy": accuracy}))
    assert "2 settings tie" in winners(tried.results_so_far())["cbm cbm.max_ratio=0.4"]


@pytest.mark.parametrize(("counts", "ratio"), [((9, 1), 0.5), ((5, 5), 0.3)])
def test_a_choice_rests_on_balanced_accuracy_where_classes_are_unequal(tmp_path, counts, ratio):
    tried, labels = study(tmp_path, regimes="cbm", sweep="cbm.max_ratio=0.3,0.5"), np.repeat([0, 1], counts)
    # One mistake in the last class, against two in the first.
    for job, mistaken in zip(jobs_of(tried), ([9], [0, 1]), strict=True):
        answers = np.where(np.isin(range(10), mistaken), 1 - labels, labels)
        metrics = {
            "accuracy": 100 * accuracy_score(labels, answers),
            "balanced_accuracy": 100 * balanced_accuracy_score(labels, answers),
        }
        packed = {"packed_labels": pack(labels), "packed_predictions": pack(answers)}
        tried.store.save(Record(run=job.run, profile="smoke", metrics=metrics, classes=["a", "b"], **packed))
    assert list(winners(tried.results_so_far())) == [f"cbm cbm.max_ratio={ratio}"]


def scored(tmp_path):
    runs = [record.run for record in Store(tmp_path / "results/smoke/runs").finished().values()]
    return sorted((run.recipe.evaluate_on, run.recipe.learning_rate) for run in runs)


SWEEP = ["run", "table2", "--profile=smoke", "--regimes=cbm", "--seeds=0"]


@pytest.mark.slow
def test_only_the_winner_meets_the_test_set_and_a_diverged_value_loses(command, tmp_path):
    command(*SWEEP, "--sweep=learning_rate=1e-9,0.05")
    assert scored(tmp_path) == [("validation", 1e-9), ("validation", 0.05)]
    command(*SWEEP, "--sweep=learning_rate=1e30,1e-9,0.05", "--search")
    assert scored(tmp_path) == [("test", 0.05), ("validation", 1e-9), ("validation", 0.05)]
    assert "not finite), so it loses" in (tmp_path / "results/smoke/table2_search.md").read_text()
    assert "diverged" in command(*SWEEP, "--sweep=learning_rate=1e30,1e31", "--search", status=1)


@pytest.mark.slow
def test_ctrl_c_while_the_winner_trains_leaves_both_tables(command, tmp_path, monkeypatch):
    def stop_the_winner(jobs, store, workers, progress):
        for job in jobs:
            if job.run.recipe.evaluate_on == "test":
                execute(job.model_copy(update={"until_epoch": 1}), store)
                raise KeyboardInterrupt
            execute(job, store)
        return {}

    monkeypatch.setattr("cbmlib.kit.experiments.running.run_locally", stop_the_winner)
    monkeypatch.setattr("os._exit", sys.exit)
    with pytest.raises(SystemExit):
        command(*SWEEP, "--sweep=learning_rate=1e-9,0.05", "--search")
    folder = tmp_path / "results/smoke"
    assert pd.read_csv(folder / "table2_search.csv").n.tolist() == [1, 1]
    table = pd.read_csv(folder / "table2.csv")
    assert table[["regime", "paused_epoch"]].values.tolist() == [["cbm learning_rate=0.05", 1]]
    assert "optimistic" not in (folder / "table2.md").read_text()


def test_a_search_never_chooses_on_the_test_set(tmp_path):
    (tmp_path / "own.yaml").write_text("arms:\n  mine: {regimes: [cbm], set: {evaluate_on: test}}")
    for asked in ({"regimes": "mine"}, {"regimes": "cbm", "settings": "evaluate_on=test"}):
        with pytest.raises(UserError, match="would choose on the test set"):
            study(tmp_path, params=tmp_path / "own.yaml", sweep="cbm.grid=2,4", search=True, **asked)


def test_only_the_papers_figures_sweep_on_the_test_set(tmp_path):
    def splits(name, **asked):
        return {c.recipe.evaluate_on for c in design_of(name, "smoke", **asked).conditions}

    own = tmp_path / "own.yaml"
    own.write_text(
        "experiment: {datasets: [digits], sweep: {setting: cbm.grid, label: Grid, values: [2, 4]}}"
    )
    assert splits("figure3") == {"test"}
    assert splits("table2", sweep="cbm.grid=2,4") == splits("experiment", params=own) == {"validation"}
    with pytest.raises(UserError, match="no validation scores"):
        splits("table3", sweep="cbm.grid=2,4")
