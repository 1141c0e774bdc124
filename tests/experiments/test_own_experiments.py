"""A user's own experiment: its names are checked, and its files are its own."""

import pytest

from cbmlib.kit import Study
from cbmlib.kit.store.record import Record
from tests.helpers import ROOT, jobs_of, study, write_classes

OWN = """
arms:
  Strong: {{regimes: [cbm], set: {{cbm.max_ratio: 0.6}}, baseline: {baseline}}}
experiment: {{datasets: [digits], arms: [conventional, cbm, strong], metrics: [{metric}]}}
claims:
  better: {{text: It is better, pairs: [[{first}, CBM]]}}
"""
RIGHT = {"baseline": "CBM", "metric": "AUC", "first": "Strong"}


def test_an_experiment_of_ones_own_lives_in_one_file():
    own = Study("experiment", "smoke", params=ROOT / "docs/examples/own_experiment.yaml")
    regimes = [condition.arm.regimes for condition in own.design.conditions]
    assert regimes == [(), ("cbm",), ("fade",), ("fade", "cbm")]
    assert own.request.own.claims["fading"].experiments == ("own_experiment",)


def test_letter_case_is_ignored(tmp_path):
    (tmp_path / "mine.yaml").write_text(OWN.format(**RIGHT))
    own = study(tmp_path, "experiment", params=tmp_path / "mine.yaml")
    assert own.design.experiment.metrics == ("auc",) and own.design.conditions[2].arm.baseline == "cbm"
    assert own.request.own.claims["better"].pairs == (("strong", "cbm"),)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"metric": "acuracy"}, "did you mean 'accuracy'"),
        ({"metric": "map50"}, "unknown metric 'map50'"),
        ({"baseline": "cmb"}, "did you mean 'cbm'"),
        ({"baseline": "cutout"}, "unknown baseline 'cutout'"),
        ({"first": "Stong"}, "did you mean 'strong'"),
    ],
)
def test_a_wrong_name_stops_the_command_before_training(command, tmp_path, wrong, words):
    (tmp_path / "mine.yaml").write_text(OWN.format(**RIGHT | wrong))
    assert words in command("run", "mine.yaml", "--profile=smoke", status=1)
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("grid_search", "grid_search"),
        ("2024.run", "2024_run"),
        ("report", "own_report"),
        ("table2_tests", "own_table2_tests"),
        ("compare", "own_compare"),
        ("mine_curves", "own_mine_curves"),
    ],
)
def test_a_files_name_never_takes_another_outputs(tmp_path, stem, name):
    (tmp_path / "smoke").mkdir()
    (tmp_path / "smoke/mine.ipynb").touch()
    (tmp_path / f"{stem}.yaml").write_text(OWN.format(**RIGHT))
    own = study(tmp_path, "experiment", params=tmp_path / f"{stem}.yaml")
    assert own.design.experiment.name == name and own.design.is_own and not own.design.is_search
    assert own.request.own.claims["better"].experiments == (name,)


def test_a_second_data_set_moves_aside_the_first_ones_files_and_no_others(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("experiment: {arms: [cbm]}")
    asked = {"name": "experiment", "params": tmp_path / "mine.yaml"}
    first = study(tmp_path, data=write_classes(tmp_path / "one"), **asked)
    run = jobs_of(first)[0].run
    first.store.save(Record(run=run, profile="smoke", metrics={"accuracy": 1}))
    for name in ("mine.csv", "mine_search.md", "mine_v2.csv"):
        (tmp_path / "smoke" / name).write_text(f"runs\n{run.key}\n")
    study(tmp_path, data=write_classes(tmp_path / "two", count=5), **asked).plan()
    assert {path.name for path in tmp_path.glob("smoke/earlier/mine-one/*")} == {"mine.csv", "mine_search.md"}
    assert [path.name for path in tmp_path.glob("smoke/mine*")] == ["mine_v2.csv"]
    assert "mine-one" in capsys.readouterr().out
