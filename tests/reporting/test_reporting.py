import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats
from statsmodels.stats.contingency_tables import cochrans_q

from cbmlib.kit.cli.listing import run_lines
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import claims, report, tables
from cbmlib.kit.reporting.formats import Table
from cbmlib.kit.reporting.galleries import pick_disagreements
from cbmlib.kit.reporting.statistics import cochran_q, paired_difference
from cbmlib.kit.store.record import Record, Run
from tests.helpers import run_here, study

AWKWARD = ["a_b & 50%", "<b>", "=1+1", r"[x]|\input{y} $5 #1 ~^ *z*", "crème 猫"]


def invented(scores, profile="cpu", name="table2", data="x"):
    """Results with made-up accuracies by arm; None is a failed run."""
    design = make_design(name, make_request(profile))
    records = [
        Record(
            run=Run(
                recipe=cell.recipe, regimes=cell.regimes, seed=seed, precision="fp32", inputs={"data": data}
            ),
            profile=profile,
            **({"error": "diverged"} if score is None else {"metrics": {"accuracy": score}}),
        )
        for cell in design.cells
        for seed, score in enumerate(scores.get(cell.arm.name, []))
    ]
    return stored_results(design, records)


@pytest.mark.parametrize("classifiers", [2, 5])
def test_cochran_against_statsmodels(classifiers):
    correct = np.random.default_rng(0).random((300, classifiers)) < np.linspace(0.6, 0.7, classifiers)
    expected = cochrans_q(correct.astype(int))
    assert cochran_q(correct) == pytest.approx((expected.statistic, expected.pvalue))
    assert cochran_q(np.ones((5, classifiers), bool)) == (0, 1)


def test_paired_interval_against_scipy():
    difference = paired_difference({0: 60.1, 1: 61.0, 2: 60.2, 7: 99}, {2: 57.0, 1: 59.1, 0: 57.2})
    assert difference.interval == pytest.approx(
        stats.ttest_rel([60.1, 61.0, 60.2], [57.2, 59.1, 57.0]).confidence_interval()
    )
    assert "no interval" in paired_difference({0: 2}, {0: 1}).text()


@pytest.mark.parametrize(
    ("cbm", "profile", "verdict", "answer"),
    [
        ([62, 63.1, 64], "cpu", "supported", ": it helps"),
        ([58, 59.1, 60], "cpu", "contradicted", ": it hurts"),
        ([63, 60, 63], "cpu", "inconclusive", "cannot tell"),
        ([70], "cpu", "inconclusive", "no interval"),
        ([62, 63.01, None], "cpu", "inconclusive", "some runs failed"),
        ([], "cpu", "not run", "no answer"),
        ([62, 63.1, 64], "demo", "no verdict", "too short"),
    ],
)
def test_verdicts(cbm, profile, verdict, answer):
    results = invented({"conventional": [60, 61, 62], "cbm": cbm}, profile)
    assert claims.judge([results])[0].verdict == verdict and answer in claims.plain_answer(results)


def test_a_claim_is_not_supported_while_a_rival_is_missing():
    judgement = claims.judge([invented({"cbs": [50, 51, 52], "cbm": [62, 63.1, 64]})])[1]
    assert judgement.verdict == "inconclusive" and "3 missing" in judgement.evidence


@pytest.mark.parametrize(("grids", "verdict"), [([4], "not run"), ([4, 8], "inconclusive")])
def test_table2s_own_run_does_not_make_a_sweep(grids, verdict):
    scores = {"conventional": [60, 61, 62]} | {f"grid_{grid}": [62, 63.1, 64] for grid in grids}
    assert claims.judge([invented(scores, name="figure3")])[0].verdict == verdict


def test_measured_failed_missing_and_published_are_kept_apart():
    table = tables.results_table(invented({"conventional": [60, 61, 65], "cbs": [None], "cbm": [70, None]}))
    assert [row[2] for row in table.rows] == [
        "62.00 ± 2.65 (n=3)",
        "failed",
        *["missing"] * 3,
        "70.00 (n=1, 1 failed)",
    ]
    assert table.header[3] == "CIFAR-10, published" and table.rows[-1][3] == "90.48 ± 0.12"
    assert table.caption.count("Not run here") == 1 and "CvT-13, CIFAR-100" in table.caption
    assert table.frame.published_mean[0] == 89.20 and np.isnan(table.frame["mean"][2])


def test_a_substitute_is_named_and_owns_no_published_figure():
    table = tables.results_table(invented({}, name="table6"))
    assert "ResNet-18 from scratch stands in for CvT-13" in table.caption
    assert table.header[-1] == "Published for another setting"
    assert table.rows[1][-1] == "74.94 ± 0.52 (CvT-13, CIFAR-100)" and np.isnan(table.frame.published_mean[1])
    assert "quoted, not run" in tables.results_table(invented({}, "paper", "table8")).markdown()


def test_runs_on_different_data_are_never_mixed():
    old, new = invented({"cbm": [1], "cbs": [1]}, data="old"), invented({"cbm": [2, 2, 2]}, data="new")
    assert stored_results(new.design, old.records + new.records).records == new.records


def test_the_list_of_runs_tells_arms_apart():
    records = invented({"constant": [1], "uniform": [2], "cbm": [3]}, name="table5").records
    records += invented({"conventional_augmented": [4]}, name="augmentation").records
    assert [line.partition("  ")[2] for line in run_lines(records)] == [
        "accuracy 4.000  resnet18 cifar10 conventional seed 0 (augmentation=crop_flip)",
        "accuracy 1.000  resnet18 cifar10 cbm seed 0 (constant)",
        "accuracy 3.000  resnet18 cifar10 cbm seed 0 (linear_repeat)",
        "accuracy 2.000  resnet18 cifar10 cbm seed 0 (linear_repeat, cbm.saliency=uniform)",
    ]


def test_figure6_shows_wins_and_losses():
    predictions = {"conventional": [0, 1, 0, 0], "cbs": [0, 0, 0, 2], "cbm": [0, 0, 1, 0]}
    groups = pick_disagreements(np.zeros(4), {name: np.array(row) for name, row in predictions.items()})
    assert [positions.tolist() for positions in groups.values()] == [[1], [2], [3]]


def test_names_stay_text():
    import html

    table = Table("t", AWKWARD[0], AWKWARD[1], [AWKWARD[2]], [[name] for name in AWKWARD])
    rendered = MarkdownIt("commonmark").enable("table").render(table.markdown())
    for page in (rendered, table._repr_html_()):
        assert all(f"<td>{html.escape(name)}</td>" in page for name in AWKWARD)
    assert pd.read_csv(io.StringIO(table.csv()))["'=1+1"].tolist() == [n.replace("=", "'=") for n in AWKWARD]
    assert r"a\_b \& 50\%" in table.latex() and r"\input" not in table.latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{booktabs,graphicx}"])
def test_latex_compiles(tmp_path, preamble):
    made = [Table("t", AWKWARD[0], AWKWARD[3], ["x"], [[name] for name in AWKWARD])]
    for name in ("table2", "table3", "table8"):
        results = invented({"cbm": [1, 2]}, "paper", name)
        made += [tables.results_table(results), tables.tests_table(results)]
    body = "\n".join(table.latex() for table in made)
    (tmp_path / "all.tex").write_text(
        rf"\documentclass{{article}}{preamble}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-800:]


def test_the_report_finds_extra_models_and_seeds_without_data(tmp_path):
    run_here(study(tmp_path, models="wide_resnet", regimes="cbm", seeds="7"))
    shutil.rmtree(tmp_path / "cache")
    table2 = report.gather(make_request("smoke", results=tmp_path))[0]
    assert [record.run.title for record in table2.records] == ["wide_resnet digits cbm seed 7"]
