import io
import math

import numpy as np
import pandas as pd
import pytest

from cbmlib.kit.analysis import claims, frames
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.experiments.params import load_experiments
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import applied_plots, exhibits, galleries, plots, tables, verdicts
from tests.reporting.invented import invented, record


def test_a_paused_cell_stands_beside_the_published_figure():
    results = invented({"conventional": [[50.0] * 64 + [88.94]], "cbm": [[52.0] * 60]}, "paper")
    table = tables.results_table(results)
    assert table.rows[0][2:4] == ["88.9 at epoch 65 of 200 (n=1)", "89.20 ± 0.43"]
    assert "at epoch 60, which both have reached: +2.00 points" in table.caption
    assert "Paused, with seed 0 on CPU" in table.caption and "after 60 to 65 of 200 epochs" in table.caption
    first = pd.read_csv(io.StringIO(table.csv())).iloc[0]
    assert (first.paused_epoch, first.paused_mean, first.paused_n, first.n) == (65, 88.94, 1, 0)
    assert math.isnan(first["mean"]) and first.status == "paused"
    assert r"\textbf" not in table.latex() and "88.9 (epoch 65)" in table.latex()
    assert [len(line.get_xdata()) for line in plots.learning_curves(results).figure.axes[0].lines] == [65, 60]


def test_paused_arms_are_compared_at_one_epoch_and_give_no_verdict():
    conventional = [[10, 20, 90], [10, 21, 90], [10, 22, 90]]
    results = invented({"conventional": conventional, "cbm": [[5, 30], [5, 31.1], [5, 32.2]]}, seeds="0-2")
    judgement = claims.judge([results])[0]
    assert judgement.verdict == "no verdict"
    assert verdicts.evidence(judgement).startswith(
        "+10.10"
    ) and "paused at epoch 2 of 30, n=3" in verdicts.evidence(judgement)
    assert "no verdict" in verdicts.conclusion(results)
    row = tables.tests_table(results).frame.iloc[-1]
    assert (row.n, row.paused_epoch, row.paused_difference) == (0, 2, pytest.approx(10.1))


def test_finished_runs_alone_make_the_mean():
    results = invented({"cbm": [60, [None, 30, 31], [None, 40], [None]], "cbs": [[None, None]]})
    table = tables.results_table(results)
    assert table.rows[-1][2] == "60.00 (n=1); 35.0 at epoch 2 of 30 (n=2)"
    assert table.rows[1][2] == "paused at epoch 2 of 30, not yet scored"
    assert frames.runs_frame(results).status.tolist() == ["paused", "finished", "paused", "paused", "paused"]
    assert all(item.png(20) for item in exhibits.exhibited_plots(results))


@pytest.mark.parametrize("name", load_experiments())
def test_every_exhibit_works_with_no_run(name):
    results = invented({}, "smoke", name)
    for table in exhibits.exhibited_tables(results):
        assert table.text() and table.latex() and table.html() and table.markdown() and table.csv()
    assert all(plot.figure.axes for plot in exhibits.exhibited_plots(results))
    assert "nothing to conclude" in verdicts.conclusion(results) and frames.runs_frame(results).empty


def test_empty_plots_render():
    results = invented({}, "smoke", "compare", sweep="cbm.grid=2,4")
    assert all(plot.png(20) for plot in [*exhibits.exhibited_plots(results), galleries.arms_figure("a", {})])


def test_pspd_shows_its_weight_functions_even_with_no_run():
    axis = applied_plots.pacing_plot(invented({}, "smoke", "pspd")).figure.axes[-1]
    hard, soft = (np.interp([0.25, 0.9, 1.2], *line.get_data()) for line in axis.lines)
    assert hard == pytest.approx([1, 1, 0]) and soft == pytest.approx([0.75, 0.1, 0], abs=1e-6)
    assert [text.get_text() for text in axis.artists[0].get_texts()] == ["Hard", "Soft"]


def test_of_paused_runs_in_two_precisions_the_report_shows_those_that_got_further():
    design = make_design(
        "table2", make_request("paper", models="resnet18", datasets="cifar10", regimes="cbm")
    )
    (cbm,) = design.conditions
    later = record(cbm, 0, [10.0] * 3, date="2026-02-01")
    further = record(cbm, 0, [20.0] * 12, date="2026-01-01")
    further = further.model_copy(update={"run": further.run.model_copy(update={"precision": "bf16"})})
    table = tables.results_table(stored_results(design, [later, further]))
    assert table.rows[0][2] == "20.0 at epoch 12 of 200 (n=1)"
