"""A user's own experiment: its names are checked, and its files are its own."""

import pytest

from cbmlib.kit import Study
from tests.helpers import ROOT, study, write_classes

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
    assert [claim.text for claim in own.claims] == ["Fading adds to CBM's gain"]


def test_letter_case_is_ignored(tmp_path):
    (tmp_path / "mine.yaml").write_text(OWN.format(**RIGHT))
    own = study(tmp_path, "experiment", params=tmp_path / "mine.yaml")
    assert own.design.experiment.metrics == ("auc",) and own.design.conditions[2].arm.baseline == "cbm"
    assert own.claims[0].pairs == [("strong", "cbm")]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"metric": "acuracy"}, "did you mean 'accuracy'"),
        ({"metric": "map50"}, "unknown metric 'map50'"),
        ({"baseline": "cmb"}, "did you mean 'cbm'"),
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
    assert own.design.experiment.name == name and len(own.claims) == 1


@pytest.mark.slow
def test_two_answers_on_different_data_are_both_kept_whichever_ends_first(command, tmp_path):
    def asked(name, count):
        folder = write_classes(tmp_path / name, count=count)
        return study(
            tmp_path / "results", "compare", data=folder, regimes="conventional", settings="epochs=1"
        )

    studies, folder = [asked("one", 6), asked("two", 7)], tmp_path / "results/smoke"
    for each in studies:
        each.run()
    (folder / "compare_v2.csv").touch()
    for each in studies:
        runs = each.runs()
        each.save(runs, runs.groupby(["model", "dataset", "arm"])[[]].first(), answer=each.answer(runs))
    assert " one " in (folder / "earlier/compare-one/compare_answer.txt").read_text()
    assert " two " in (folder / "compare_answer.txt").read_text() and (folder / "compare_v2.csv").exists()
