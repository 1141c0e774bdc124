import re
import shutil
import subprocess

import pytest

from cbmlib.kit.reporting import plots, tables, verdicts
from cbmlib.kit.reporting.text_table import Table
from tests.reporting.invented import AWKWARD, invented

SCORES = {
    "conventional": [60, 61, 62, 63],
    "cbs": [50, 51.1, 52],
    "lscl": [70, 71.1, 72],
    "lerac": [62, 60, 63],
}


def test_the_best_is_bold_significance_is_marked_and_n_is_in_the_caption():
    source = tables.results_table(invented(SCORES)).latex()
    caption, body = source.split(r"\label{tab:table2}")
    assert "n=3 seeds (n=4 for Conventional)" in caption and "n=" not in body
    assert re.findall(r"\\textbf{(.*?) ", body) == ["71.03"]
    assert re.findall(r"(?m)^(\w+) .*\\(up|down)arrow", body) == [("CBS", "down"), ("LSCL", "up")]
    assert "arrow" not in tables.results_table(invented(SCORES, "demo")).latex()


def test_a_table_to_submit_has_a_short_caption_and_its_provenance_in_a_comment():
    lines = tables.results_table(invented(SCORES)).latex().splitlines()
    (caption,) = [line for line in lines if line.startswith(r"\caption")]
    comment = " ".join(line[2:] for line in lines if line.startswith("% "))
    assert len(re.findall(r"\.[ }]", caption)) == 2 and "ResNet-18" in caption and "30 epochs" in caption
    assert "Profile cpu" in comment and "on CPU in fp32" in comment and "CPU" not in caption


@pytest.mark.parametrize(
    ("profile", "settings", "asked", "printed"),
    [
        ("cpu", "", False, False),
        ("cpu", "", True, True),
        ("paper", "", False, True),
        ("paper", "epochs=20", False, False),
    ],
)
def test_published_figures_are_printed_under_the_papers_protocol_or_on_request(
    profile, settings, asked, printed
):
    table = tables.results_table(invented(SCORES, profile, settings=settings), with_published=asked)
    assert ("89.20" in table.latex()) == printed and "89.20" in table.markdown()


def test_each_baseline_of_the_arrows_is_named():
    scores = {"no_pretraining": [30, 31, 32], "mae": [40, 41.1, 42]}
    assert (
        "(No pre-training for MAE; MAE for CL-MAE"
        in tables.results_table(invented(scores, name="clmae")).latex()
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
@pytest.mark.parametrize("packages", ["", r"\usepackage{booktabs,graphicx}"])
def test_it_compiles_within_the_columns_of_an_article(tmp_path, packages):
    results = invented(SCORES)
    made = [Table("t", AWKWARD[0], AWKWARD[3], ["x"], [[name] for name in AWKWARD], provenance="a\n\\error")]
    made += [
        tables.results_table(results),
        tables.tests_table(results, holm=True),
        verdicts.claims_table(results),
        tables.differences_table(results),
    ]
    made += [tables.results_table(invented(SCORES, "paper", name)) for name in ("table2", "table3", "table8")]
    if packages:
        made.append(plots.differences_plot(results))
        made[-1].save(tmp_path)
        pdf = (tmp_path / "table2_differences.pdf").read_bytes()
        assert b"/MediaBox [ 0 0 237.6 " in pdf and b"/Subtype /Image" not in pdf
    body = "\n".join(item.latex() for item in made)
    (tmp_path / "all.tex").write_text(
        rf"\documentclass[twocolumn]{{article}}{packages}\begin{{document}}Text.{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-800:]
    overfull = [float(size) for size in re.findall(rb"Overfull \\hbox \(([\d.]+)pt", done.stdout)]
    assert not packages or max(overfull, default=0) < 10
