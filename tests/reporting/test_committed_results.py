import json
import shutil
from dataclasses import replace

import nbformat
import pytest

from cbmlib.kit.analysis.gathering import gather
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting.committed import committed as shown_unrun
from cbmlib.kit.reporting.report import write_report
from cbmlib.kit.reporting.stored_outputs import refresh_notebook
from cbmlib.kit.reporting.summary import summary
from tests.reporting.invented import store


@pytest.mark.slow
def test_committed_records_rebuild_the_committed_tables(committed, tmp_path):
    for profile in ("cpu", "paper"):
        shutil.copytree(committed.parent / profile / "runs", tmp_path / profile / "runs")
    shutil.copytree(committed / "robustness", tmp_path / "cpu" / "robustness")
    request = replace(make_request("cpu"), results=tmp_path, data=tmp_path / "none")
    page, _ = write_report(request, gather(request))
    rebuilt = [path for path in (tmp_path / "cpu").iterdir() if path.suffix in (".csv", ".md", ".tex")]
    assert (tmp_path / "cpu" / "table2.csv") in rebuilt
    for path in rebuilt:
        assert path.read_text() == (committed / path.name).read_text(), f"{path.name}: run `make results`"
    assert page.read_text().count("<img") == page.read_text().count('<img src="data:image/png') > 2
    if shutil.which("chromium"):
        width, height = size_on_a_phone(page)
        assert width == 390 and height < 8000


def size_on_a_phone(page):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 390, "height": 800})
        tab.goto(page.as_uri())
        return tab.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")


@pytest.mark.slow
def test_the_notebooks_summary_is_that_of_the_records(committed):
    stored = json.loads((committed.parent / "summary.json").read_text())
    texts = {name: [part for part in parts if "image/png" not in part] for name, parts in stored.items()}
    assert summary(committed.parent, pictures=False) == texts


def test_a_notebook_stores_the_verdict_picture_and_table_that_its_cell_shows(tmp_path, monkeypatch):
    store(tmp_path, {"conventional": [60, 61, 62], "pspd_soft": [62, 63.1, 64]}, name="pspd")
    outputs = summary(tmp_path)
    verdict, picture, table = outputs["pspd"]
    assert "supported (+2.03 [" in verdict["text/plain"] and "30 epochs" in table["text/markdown"]
    assert "adds them: " in verdict["text/plain"] and "PSPD hard" in verdict["text/plain"]
    assert "mAP\\@0.5" in outputs["table3"][1]["text/markdown"]
    assert 0 < len(picture["image/png"]) < 30_000
    assert "No run is committed" in outputs["table3"][0]["text/plain"] and len(outputs["table3"]) == 2

    cell = nbformat.v4.new_code_cell('from cbmlib import kit\nkit.committed("pspd")')
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "a.ipynb")
    refresh_notebook(tmp_path / "a.ipynb", outputs)
    (stored,) = nbformat.read(tmp_path / "a.ipynb", 4).cells

    (tmp_path / "summary.json").write_text(json.dumps(outputs))
    monkeypatch.setattr("cbmlib.kit.reporting.committed.SUMMARY", tmp_path / "summary.json")
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda output, raw: shown.append(output))
    shown_unrun("pspd")._ipython_display_()
    assert [output.data for output in stored.outputs] == shown == [verdict, picture, table]


def test_the_committed_results_stay_under_10_mb(committed):
    assert 0 < sum(path.stat().st_size for path in committed.rglob("*") if path.is_file()) < 10**7
