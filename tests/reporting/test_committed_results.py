"""What is committed follows from the committed records, and holds every released number and verdict."""

import re
import shutil

import matplotlib
import pandas as pd
import pytest

from cbmlib.kit.report import run_cells
from tests.helpers import ROOT, unpacked

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """The report in an empty results folder, which finds the committed runs by itself."""
    results = tmp_path_factory.mktemp("results")
    with matplotlib.rc_context():
        run_cells(ROOT / "notebooks/report.ipynb", {"profile": "cpu", "results": results})
    return results / "cpu"


def test_the_records_rebuild_the_committed_tables(committed, rebuilt):
    kept = [path for path in committed.iterdir() if path.suffix in (".csv", ".md")]
    assert committed / "table2.csv" in kept
    for path in kept:
        assert path.read_text() == (rebuilt / path.name).read_text(), f"{path.name}: run `make results`"
    pictures = re.findall(r"\(<?(\w+\.png)>?\)", (committed / "report.md").read_text())
    assert len(pictures) > 10 and all((committed / name).is_file() for name in pictures)


def test_no_released_number_or_verdict_has_moved(rebuilt, tmp_path):
    released, compared = unpacked("f51848c", tmp_path) / "results/cpu", 0
    for path in released.glob("*.csv"):
        then = pd.read_csv(path)
        if "regime" not in then:
            continue
        keys = [
            name for name in ("model", "dataset", "regime", "baseline", "metric", "shift") if name in then
        ]
        then = then.query("n > 0").set_index(keys).select_dtypes("number")
        now = pd.read_csv(rebuilt / path.name).set_index(keys).loc[then.index]
        if path.name[:7] in ("figure3", "figure4", "figure5"):  # Their points now have three seeds each.
            then, now = (frame.query("regime == 'conventional'") for frame in (then, now))
        # Holm's correction grows with the runs of a table, and a baseline can gain a run to be timed beside.
        columns = then.columns.drop(["p_holm", "relative_time"], errors="ignore")
        for column in (name for name in columns if then[name].notna().any()):
            known = then[column].notna()
            assert now[column][known].tolist() == pytest.approx(then[column][known].tolist()), (
                path.name,
                column,
            )
            compared += known.sum()
    assert compared > 1500
    then, now = (
        pd.read_csv(folder / "claims.csv").set_index("Claim").Verdict for folder in (released, rebuilt)
    )
    decided = then[then != "not run"]
    assert now[decided.index].to_dict() == decided.to_dict()
    aims = [pd.read_csv(folder / "recommended_aims.csv").Verdict.tolist() for folder in (released, rebuilt)]
    assert aims[0] == aims[1]


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
def test_the_report_is_one_file_that_fits_a_phone(rebuilt):
    from playwright.sync_api import sync_playwright

    page = (rebuilt / "report.html").read_text()
    assert page.count("<img") == page.count('<img src="data:image/png') > 10
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 390, "height": 800})
        tab.goto((rebuilt / "report.html").as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") == 390


def test_the_committed_results_stay_small(committed):
    assert 0 < sum(path.stat().st_size for path in committed.rglob("*") if path.is_file()) < 10**7
    assert len(list(committed.iterdir())) < 80
