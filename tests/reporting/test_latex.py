import re
import shutil
import subprocess

import pandas as pd
import pytest

from cbmlib.kit.analysis.frames import runs_frame
from cbmlib.kit.reporting import tables
from cbmlib.kit.reporting.files import Table
from tests.helpers import table_of
from tests.reporting.invented import AWKWARD, invented, verdicts_of

SCORES = {"conventional": [60, 61, 62], "cbs": [50, 51.1, 52], "lscl": [70, 71.1, 72], "lerac": [62, 60, 63]}


def test_the_best_is_bold_significance_is_marked_and_the_caption_gives_the_scale():
    source = table_of(invented(SCORES)).latex("table2", "Measured on a CPU.")
    caption, body = source.split(r"\label{tab:table2}")
    assert "n=3 seeds" in caption and "30 epochs" in caption and "n=" not in body
    assert source.startswith("% Measured on a CPU.\n") and re.findall(r"\\textbf{(.*?) ", body) == ["71.03"]
    assert re.findall(r"(?m)^(\w+) .*\\(up|down)arrow", body) == [("CBS", "down"), ("LSCL", "up")]
    assert "arrow" not in table_of(invented(SCORES, "demo")).latex("t").partition(r"\label")[2]


@pytest.mark.parametrize(
    ("profile", "settings", "printed"),
    [("cpu", "", False), ("paper", "", True), ("paper", "epochs=20", False)],
)
def test_published_figures_are_printed_only_under_the_papers_protocol(profile, settings, printed):
    table = table_of(invented(SCORES, profile, settings=settings))
    assert ("89.20" in table.latex("t")) == printed and "89.20" in table.markdown()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
@pytest.mark.parametrize("packages", ["", r"\usepackage{booktabs,graphicx}"])
def test_it_compiles_within_the_columns_of_an_article(tmp_path, packages):
    results = invented(SCORES)
    made = [
        Table(AWKWARD[0], AWKWARD[3], pd.DataFrame({"x": AWKWARD})),
        table_of(results),
        tables.tests_table(runs_frame(results), "accuracy"),
        tables.differences_table(runs_frame(results), ["accuracy"]),
        tables.verdicts_table(verdicts_of(results), "Claims", ""),
        *(table_of(invented(SCORES, "paper", name)) for name in ("table2", "table3", "table8")),
    ]
    body = "\n".join(table.latex(f"t{number}", "a\n\\error") for number, table in enumerate(made))
    (tmp_path / "all.tex").write_text(
        rf"\documentclass[twocolumn]{{article}}{packages}\begin{{document}}Text.{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-800:]
    overfull = [float(size) for size in re.findall(rb"Overfull \\hbox \(([\d.]+)pt", done.stdout)]
    assert not packages or max(overfull, default=0) < 10
