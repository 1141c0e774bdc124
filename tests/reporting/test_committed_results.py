import json
import re
import shutil
import subprocess
from dataclasses import replace

import pandas as pd
import pytest

from cbmlib.kit.experiments.params import load_arms
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import report
from cbmlib.kit.reporting.committed import summary
from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a clone")


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    # From git's index, because a user's own runs rewrite the working copies.
    copy = tmp_path_factory.mktemp("git")
    tracked = subprocess.check_output(["git", "ls-files", "results"], cwd=ROOT, text=True).split()
    subprocess.run(["git", "checkout-index", f"--prefix={copy}/", *tracked], cwd=ROOT, check=True)
    return copy / "results" / "cpu"


@pytest.fixture(scope="module")
def readme():
    return (ROOT / "README.md").read_text()


@pytest.mark.slow
def test_committed_records_rebuild_the_committed_tables(committed, tmp_path):
    for profile in ("cpu", "paper"):
        shutil.copytree(committed.parent / profile / "runs", tmp_path / profile / "runs")
    request = replace(make_request("cpu"), results=tmp_path, data=tmp_path / "none")
    page, _ = report.write_report(request, report.gather(request))
    rebuilt = [path for path in (tmp_path / "cpu").iterdir() if path.suffix in (".csv", ".md", ".tex")]
    assert (tmp_path / "cpu" / "table2.csv") in rebuilt
    for path in rebuilt:
        assert path.read_text() == (committed / path.name).read_text(), f"{path.name}: run `make results`"
    assert page.read_text().count("<img") == page.read_text().count('<img src="data:image/png') > 2


@pytest.mark.slow
def test_the_notebooks_summary_is_that_of_the_records(committed):
    assert summary(committed.parent) == json.loads((committed.parent / "summary.json").read_text())


def test_the_committed_results_stay_under_10_mb(committed):
    assert 0 < sum(path.stat().st_size for path in committed.rglob("*") if path.is_file()) < 10**7


def test_the_readme_shows_the_committed_table2(committed, readme):
    table = pd.read_csv(committed / "table2.csv")
    assert len(table) == 6
    for row in table.itertuples():
        measured = f"{row.mean:.2f} ± {row.std:.2f}"
        published = f"{row.published_mean:.2f} ± {row.published_std:.2f}"
        assert f"| {load_arms()[row.regime].label} | {measured} | {row.n} | {published} |" in readme


def test_the_readme_gives_the_committed_verdicts(committed, readme):
    claims = pd.read_csv(committed / "claims.csv")
    stated = re.findall(r"^\| (.+) \| \*\*(.+)\*\* \| (.+) \|$", readme, re.MULTILINE)
    claims = claims[claims.Verdict != "not run"]
    assert [row[:2] for row in stated] == list(zip(claims.Claim, claims.Verdict, strict=True))
    for (claim, _, ours), measured in zip(stated, claims.Measured, strict=True):
        # A claim of several comparisons has their figures in its table in the report.
        if measured.startswith("comparisons:"):
            page = (committed / "report.md").read_text().replace("\\", "")
            measured = page.partition(f"**{claim}: ")[2].partition("Measured in profile")[0]
        figures = re.findall(r"[+-][\d.]+ \[.+?\]|\d+ of \d+ seeds|n=\d+|above [\d.]+", ours)
        assert figures and not [figure for figure in figures if figure not in measured], claim


def test_the_readme_describes_the_protocol_of_the_committed_runs(committed, readme):
    keys = " ".join(pd.read_csv(committed / "table2.csv").runs).split()
    recipes = [json.loads((committed / f"runs/{key}.json").read_text())["run"]["recipe"] for key in keys]
    ((width, images, epochs),) = {(r["width"], r["train_images"], r["epochs"]) for r in recipes}
    assert width == 0.25 and f"quarter-width network, {images:,} training images, {epochs} epochs" in readme
