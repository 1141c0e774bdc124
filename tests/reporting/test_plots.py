import numpy as np
import pytest
from matplotlib.figure import Figure

from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.experiments.params import load_arms, load_experiments
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import applied_plots, class_plots, method_plots, plots, style, tables
from cbmlib.kit.reporting.galleries import pick_disagreements
from cbmlib.kit.reporting.photograph import read_photograph
from cbmlib.kit.support.errors import UserError
from tests.reporting.invented import invented, record


def test_figure6_shows_wins_and_losses():
    predictions = {"conventional": [0, 1, 0, 0], "cbs": [0, 0, 0, 2], "cbm": [0, 0, 1, 0]}
    groups = pick_disagreements(np.zeros(4), {name: np.array(row) for name, row in predictions.items()})
    assert [positions.tolist() for positions in groups.values()] == [[1], [2], [3]]


def test_a_sweep_of_several_settings_has_a_line_for_each_arm_and_other_value():
    sweep = "optimizer=sgd,adamw,adamax cbm.shift=true,false"
    names = [r.condition.arm.name for r in invented({}, regimes="conventional,cbm", sweep=sweep).conditions]
    results = invented({n: [i, i + 1] for i, n in enumerate(names)}, regimes="conventional,cbm", sweep=sweep)
    axis = Figure().subplots()
    plot = plots.sweep_plot(results, ax=axis)
    assert plot.figure is axis.figure and plot.name == "table2_sweep"
    assert [tick.get_text() for tick in axis.get_xticklabels()] == ["sgd", "adamw", "adamax"]
    assert {bars.get_label(): list(bars.lines[0].get_ydata()) for bars in axis.containers} == {
        "Conventional": [0.5, 1.5, 2.5],
        "CBM, cbm.shift=true": [3.5, 5.5, 7.5],
        "CBM, cbm.shift=false": [4.5, 6.5, 8.5],
    }
    assert tables.results_table(results).frame.optimizer[1] == "adamw"


def test_differences_are_drawn_against_the_named_baseline():
    results = invented({"conventional": [60, 61, 62], "cbm": [62, 63.1, 64]}, baseline="cbm", seeds="0-2")
    axis = Figure().subplots()
    plots.differences_plot(results, ax=axis)
    row = tables.tests_table(results).frame.iloc[0]
    assert row.baseline == "cbm" and row.difference == pytest.approx(-6.1 / 3)
    assert list(axis.lines[0].get_xdata()) == [row.low, row.high]
    assert axis.lines[2].get_xdata()[0] == pytest.approx(89.20 - 90.48)


@pytest.mark.parametrize(("cbs", "scale"), [(55, "linear"), (25, "symlog")])
def test_a_collapsed_arm_leaves_room_for_the_small_differences(cbs, scale):
    scores = {"conventional": [60, 61, 62], "cbs": [cbs, cbs + 1.5, cbs + 2], "cbm": [61, 62.1, 63]}
    axis = Figure().subplots()
    plots.differences_plot(invented(scores, seeds="0-2"), ax=axis)
    assert axis.get_xscale() == scale
    assert ("logarithmic beyond ±5" in axis.get_xlabel()) == (scale == "symlog")


def test_too_few_axes_are_refused():
    design = make_design("table2", make_request("demo"))
    results = stored_results(design, [record(condition, 0, 50) for condition in design.conditions])
    with pytest.raises(UserError, match="3 panels"):
        plots.learning_curves(results, ax=Figure().subplots())


def test_no_two_arms_of_a_plot_look_alike():
    for arms in [
        [*load_arms()][:30] + [f"mine{n}" for n in range(12)],
        *(e.arms for e in load_experiments().values()),
    ]:
        assert len({(s["color"], s["linestyle"]) for s in style.line_styles(arms).values()}) == len(arms)
    assert style.line_styles(["mine", "cbm"])["cbm"]["color"] == style.VERMILION


def test_the_differences_are_in_the_metrics_of_the_verdicts_and_name_them():
    design = make_design("vessels", make_request("cpu"))
    records = [
        record(condition, 0, 50, metrics={"accuracy": 50, "auc": auc, "balanced_accuracy": auc / 2})
        for condition, auc in zip(design.conditions, (90, 70), strict=False)
    ]
    plot = plots.differences_plot(stored_results(design, records))
    (axis,) = plot.figure.axes
    assert [line.get_xdata()[0] for line in axis.lines[:2]] == [-20, -10]
    headings = [text.get_text().replace("\n", " ") for text in axis.texts]
    assert "AUC against" in headings[0] and "balanced accuracy against" in headings[1]


def test_the_reliability_plot_pools_the_seeds_by_their_counts():
    design = make_design("table2", make_request("cpu", regimes="conventional,cbm"))
    seeds = [
        {"counts": [0, 10, 30], "confidence": [0, 0.5, 0.9], "accuracy": [0, 0.2, 0.8]},
        {"counts": [0, 30, 10], "confidence": [0, 0.6, 1.0], "accuracy": [0, 0.6, 0.4]},
    ]
    conventional, cbm = design.conditions
    records = [record(cbm, seed, 50, details={"confidence_bins": bins}) for seed, bins in enumerate(seeds)]
    plot = class_plots.reliability_plot(stored_results(design, [record(conventional, 0, 50), *records]))
    assert plot.figure.axes[0].lines[0].get_xydata() == pytest.approx(np.array([[57.5, 50], [92.5, 70]]))
    assert "hold no confidences: Conventional." in plot.caption and plot.png(20)


def test_released_runs_that_counted_patches_have_their_hidden_share_drawn():
    design = make_design("table4", make_request("cpu", regimes="linear,cbs"))
    linear, cbs = design.conditions
    history = [{"epoch": 1, "cbm.hidden_patches": 2}, {"epoch": 2, "cbm.hidden_patches": 4}]
    results = stored_results(design, [record(linear, 0, 50, history=history), record(cbs, 0, 50)])
    plot = applied_plots.applied_plot(results)
    assert list(plot.figure.axes[0].lines[0].get_ydata()) == [2 / 16, 4 / 16]
    assert "record none of these values: CBS." in plot.caption


def test_arms_that_share_a_colour_get_their_own_where_dashes_mean_something_else():
    styles = style.line_styles(["pspd", "pspd_noisy", "pspd_hard"], dashed=False)
    assert len({look["color"] for look in styles.values()}) == 3


def test_a_bad_value_for_a_figure_of_the_method_is_named():
    with pytest.raises(UserError, match="max_ratio"):
        method_plots.schedules_figure(max_ratio=50)
    with pytest.raises(UserError, match="grid"):
        method_plots.method_figure(read_photograph("Flower", 32), grid=0)
