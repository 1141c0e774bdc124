"""Sweeps, choices among their values, and a user's own experiment."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from cbmlib.kit import Study, UserError, make_request
from cbmlib.kit.experiments.choosing import winners
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.params import Experiment
from cbmlib.kit.store.record import Record, pack
from tests.helpers import ROOT, jobs_of, study, write_classes

FADE = ROOT / "docs/examples/fade.py"


def arms(**asked):
    return {
        c.arm.name: c.arm.baseline for c in make_design("table2", make_request("smoke", **asked)).conditions
    }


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
def test_an_experiments_sweep_builds_arms_of_the_setting_that_it_names(setting, regimes):
    sweep = {"setting": setting, "label": "Swept", "values": [2, 4]}
    experiment = Experiment(
        name="x", title="", models=["resnet18"], datasets=["digits"], arms=["conventional"], sweep=sweep
    )
    conditions = make_design(experiment, make_request("smoke")).conditions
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


def test_a_choice_says_when_values_tie_and_never_takes_an_idle_one(tmp_path, capsys):
    tried = study(tmp_path, regimes="cbm", sweep="cbm.max_ratio=0.01,0.3,0.4,0.5")
    for job, accuracy in zip(jobs_of(tried), (99, 50, 70, 70), strict=True):
        tried.store.save(Record(run=job.run, profile="smoke", metrics={"accuracy": accuracy}))
    assert [best.condition.arm.name for best in winners(tried.results())] == ["cbm cbm.max_ratio=0.4"]
    assert "2 settings tie" in capsys.readouterr().out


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
        tried.store.save(Record(run=job.run, profile="smoke", metrics=metrics, **packed))
    assert [best.condition.arm.name for best in winners(tried.results())] == [f"cbm cbm.max_ratio={ratio}"]


@pytest.mark.slow
@pytest.mark.long
def test_only_the_winner_meets_the_test_set(tmp_path):
    a_study = study(tmp_path, regimes="cbm", sweep="learning_rate=1e-9,0.05", search=True, jobs=1)
    assert [result.condition.recipe.learning_rate for result in a_study.run().conditions] == [0.05]
    scored = sorted(
        (r.run.recipe.evaluate_on, r.run.recipe.learning_rate) for r in a_study.store.finished().values()
    )
    assert scored == [("test", 0.05), ("validation", 1e-9), ("validation", 0.05)]


def test_an_experiment_of_ones_own_lives_in_one_file():
    own = Study("experiment", "smoke", params=ROOT / "docs/examples/own_experiment.yaml")
    assert [condition.arm.regimes for condition in own.design.conditions] == [
        (),
        ("cbm",),
        ("fade",),
        ("fade", "cbm"),
    ]
    assert own.request.own.claims["fading"].experiments == ("own_experiment",)


def test_a_notebooks_lists_have_stand_ins_and_its_text_has_none():
    def pairs(**names):
        return {
            condition.pair
            for condition in Study.in_notebook("table2", {"profile": "smoke"} | names).design.conditions
        }

    assert pairs(models=["cvt13"], datasets=["cifar10"], seeds=range(3)) == {("resnet18", "digits")}
    assert pairs(models="wide_resnet", datasets="cifar10") == {("wide_resnet", "cifar10")}


def test_a_notebook_is_told_of_its_own_parameters():
    error = UserError("set DATA to /my/DATA/x, or use PROFILE=cpu, FORCE=1 (--force) or SET")
    assert error._render_traceback_() == [
        'set `data` to /my/DATA/x, or use `profile = "cpu"`, `force = True` or `settings`'
    ]


def test_a_second_data_set_moves_the_first_ones_answer_aside(tmp_path, capsys):
    first = study(tmp_path, "compare", data=write_classes(tmp_path / "one"), regimes="cbm")
    run = jobs_of(first)[0].run
    first.store.save(Record(run=run, profile="smoke", metrics={"accuracy": 1}))
    (tmp_path / "smoke/compare.csv").write_text(f"runs\n{run.key}\n")
    (tmp_path / "smoke/compare_search.md").touch()
    study(tmp_path, "compare", data=write_classes(tmp_path / "two", count=5)).plan()
    assert sorted(path.name for path in tmp_path.glob("smoke/earlier/compare-one/*")) == [
        "compare.csv",
        "compare_search.md",
    ]
    assert "compare-one" in capsys.readouterr().out and not list(tmp_path.glob("smoke/compare*"))
