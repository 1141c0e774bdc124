import pandas as pd
import pytest

from tests.reporting.invented import store

pytestmark = pytest.mark.slow
SCORES = {"conventional": [60, 61, 62], "cbs": [50, 51.1, 52], "cbm": [62, 63.1, 64]}


@pytest.fixture
def few_notebooks(monkeypatch):
    monkeypatch.setattr("cbmlib.kit.report.targets_of_the_report", lambda request: ["table2", "table7"])


def test_the_report_has_whole_tables_and_the_users_own(command, few_notebooks, tmp_path):
    own = tmp_path / "mine.yaml"
    own.write_text(
        "experiment: {datasets: [cifar10], title: <b>Mine}\n"
        "arms:\n  fine: {regimes: [cbm], set: {cbm.grid: 8}}\n"
        "claims:\n  fine: {text: A fine grid helps, pairs: [[fine, conventional]]}"
    )
    store(tmp_path / "results", SCORES)
    store(tmp_path / "results", {"fine": [70, 71.1, 72]}, name="experiment", params=own)
    printed = command("run", "report", "--fresh", "--regimes=cbm", "--models=vit_mini", "--params=mine.yaml")
    assert printed.startswith("Profile: cpu")
    folder = tmp_path / "results/cpu"
    assert pd.read_csv(folder / "table2.csv").n.tolist() == [3, 3, 0, 0, 0, 3]
    verdicts = pd.read_csv(folder / "claims.csv").set_index("Claim").Verdict
    assert verdicts["A fine grid helps (not the paper's claim)"] == "supported"
    page = (folder / "report.html").read_text()
    assert "&lt;b&gt;Mine" in page and "3 of 10 seeds" in page and "make table7 PROFILE=cpu" in page
    assert "CBM helps a vision transformer" in page.partition("Nothing here tests")[2]


def test_the_users_own_arms_join_table2(command, few_notebooks, tmp_path):
    (tmp_path / "mine.yaml").write_text("arms:\n  fine: {regimes: [cbm], set: {cbm.grid: 8}}")
    command("run", "report", "--profile=cpu", "--params=mine.yaml")
    assert pd.read_csv(tmp_path / "results/cpu/table2.csv").regime.tolist()[-2:] == ["cbm", "fine"]


def test_with_no_profile_the_report_finds_the_one_that_has_runs(command, few_notebooks, tmp_path):
    assert command("run", "report").startswith("Profile: cpu (it has the committed runs")
    store(tmp_path / "results", {"conventional": range(5), "cbm": [2, 3.1, 4, 5, 6]}, "paper")
    assert command("run", "report").startswith("Profile: paper")
    assert "with ResNet-18, CIFAR-10: **supported**" in (tmp_path / "results/paper/report.md").read_text()
