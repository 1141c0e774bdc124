import json
import shutil
from dataclasses import replace

import pytest

from cbmlib.kit.analysis.gathering import gather
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import report
from cbmlib.kit.reporting.summary import summary


@pytest.mark.slow
def test_committed_records_rebuild_the_committed_tables(committed, tmp_path):
    for profile in ("cpu", "paper"):
        shutil.copytree(committed.parent / profile / "runs", tmp_path / profile / "runs")
    request = replace(make_request("cpu"), results=tmp_path, data=tmp_path / "none")
    page, _ = report.write_report(request, gather(request))
    rebuilt = [path for path in (tmp_path / "cpu").iterdir() if path.suffix in (".csv", ".md", ".tex")]
    assert (tmp_path / "cpu" / "table2.csv") in rebuilt
    for path in rebuilt:
        assert path.read_text() == (committed / path.name).read_text(), f"{path.name}: run `make results`"
    assert page.read_text().count("<img") == page.read_text().count('<img src="data:image/png') > 2


@pytest.mark.slow
def test_the_notebooks_summary_is_that_of_the_records(committed):
    stored = json.loads((committed.parent / "summary.json").read_text())
    texts = {name: [part for part in parts if "image/png" not in part] for name, parts in stored.items()}
    assert summary(committed.parent, pictures=False) == texts


def test_the_committed_results_stay_under_10_mb(committed):
    assert 0 < sum(path.stat().st_size for path in committed.rglob("*") if path.is_file()) < 10**7
