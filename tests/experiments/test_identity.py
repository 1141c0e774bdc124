"""A table shows exactly what was run."""

import pytest

from cbmlib import kit
from cbmlib.kit.store.record import Record, Run
from cbmlib.kit.support.settings import Recipe
from tests.helpers import design_of, jobs_of, missing, study, write_classes

MINE = """
from cbmlib.kit.regimes.cbm import CBM
import {helper}

class Mine(CBM):
    name = "{name}"
    label = "CBM"
"""


def pretend(a_study, accuracy):
    for job in jobs_of(a_study):
        a_study.store.save(
            Record(
                run=job.run, profile="smoke", date=f"2026-01-{accuracy:02}", metrics={"accuracy": accuracy}
            )
        )


@pytest.mark.parametrize("edited", ["mine", "helper"])
def test_an_edited_regime_is_another_run_for_the_command_and_the_report(tmp_path, edited):
    files = {"mine": tmp_path / "mine.py", "helper": tmp_path / f"aid_{edited}.py"}
    files["mine"].write_text(MINE.format(helper=files["helper"].stem, name=f"own_{edited}"))
    files["helper"].write_text("STRENGTH = 1\n")
    asked = {"regimes": f"cbm,{files['mine']}", "baseline": "cbm"}
    pretend(study(tmp_path, seeds="0,1", **asked), 10)
    files[edited].write_text(files[edited].read_text() + "STRENGTH = 22\n")
    again = study(tmp_path, **asked)
    assert [job.run.regimes[0].name for job in missing(again)] == [f"own_{edited}"]
    pretend(again, 20)
    report = study(tmp_path, train=False, **asked)
    assert report.runs().accuracy.iloc[-1] == again.runs().accuracy.iloc[-1] == 20
    assert report.results_so_far().left_out["other data, weights or regime files"] == 2
    assert set(kit.load_runs(tmp_path, "smoke").query("accuracy == 20").arm) >= {f"own_{edited}"}
    assert len({condition.arm.label for condition in again.design.conditions}) == 2


def test_left_out_runs_are_counted_by_what_differs(tmp_path):
    for asked in ({}, {"settings": "epochs=4"}, {"settings": "precision=bf16"}, {"seeds": "5"}):
        pretend(study(tmp_path, regimes="cbm", **asked), 1)
    assert study(tmp_path).results_so_far().left_out == {"other seeds": 1}
    assert study(tmp_path, settings="precision=bf16").results_so_far().left_out == {"another precision": 2}


def test_folders_of_one_name_get_a_column_each(tmp_path):
    for parent in "ab":
        write_classes(tmp_path / parent / "photos")
    conditions = study(tmp_path, data=tmp_path, datasets="a/photos,b/photos", regimes="cbm").design.conditions
    assert [condition.dataset.label for condition in conditions] == ["a/photos", "b/photos"] and conditions[
        0
    ].pair != conditions[1].pair


@pytest.mark.parametrize(
    ("regimes", "settings", "changed", "unused"),
    [
        ("constant", "cbm.schedule=log", {}, ["cbm.schedule"]),
        ("constant,cbm", "cbm.schedule=log", {"cbm.schedule": ["Constant masking"]}, []),
        ("cbs", "cbm.grid=2 epochs=3 volume_fit=pad", {}, ["cbm.grid", "volume_fit"]),
        ("cbm", "optimizer=adamw momentum=0.5", {"optimizer": []}, ["momentum"]),
        ("linear", "cbm.period=2", {}, ["cbm.period"]),
    ],
)
def test_only_a_setting_that_changes_a_run_is_called_changed(
    tmp_path, capsys, regimes, settings, changed, unused
):
    a_study = study(tmp_path, regimes=regimes, settings=settings)
    assert (a_study.design.changed_settings, a_study.design.unused_settings) == (changed, unused)
    a_study.plan()
    assert capsys.readouterr().out.count("is unused") == len(unused)


def test_an_arm_that_cannot_act_is_refused(command):
    flags = ["--profile=smoke", "--set=cbm.grid=2 cbm.max_ratio=0.2"]
    assert "CBM does not act" in command("run", "table2", *flags, status=1)


def test_a_narrowed_design_knows_it():
    assert design_of("table2", "paper").narrowed == []
    assert design_of("table2", "paper", regimes="cbm", seeds=0).narrowed == ["arms", "seeds"]


def test_a_later_setting_enters_the_key_only_away_from_its_implied_value():
    def run(recipe):
        return Run(recipe=recipe, regimes=(), seed=0, precision="fp32", inputs={})

    released = {name: value for name, value in dict(Recipe()).items() if name not in Recipe.IMPLIED}
    assert len(released) == 22 and run(released).key == run(Recipe(nesterov=False)).key
    assert run(Recipe(nesterov=True)).key != run(released).key
