import numpy as np
import pytest
from matplotlib.figure import Figure

from cbmlib import kit
from cbmlib.kit.analysis.frames import runs_frame
from cbmlib.kit.experiments.identity import match
from cbmlib.kit.reporting import style
from tests.helpers import design_of
from tests.reporting.invented import invented, record


def lines_of(figure):
    lines = [line for line in figure.axes[0].lines if not line.get_label().startswith("_")]
    return {line.get_label(): list(line.get_ydata()) for line in lines}


def test_a_sweep_of_several_settings_has_a_line_for_each_arm_and_other_value():
    asked = {"regimes": "conventional,cbm", "sweep": "optimizer=sgd,adamw,adamax cbm.shift=true,false"}
    names = [condition.arm.name for condition in design_of("table2", "cpu", **asked).conditions]
    figure = kit.plot_sweep(runs_frame(invented({name: [n, n + 1] for n, name in enumerate(names)}, **asked)))
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == ["sgd", "adamw", "adamax"]
    assert lines_of(figure) == {
        "conventional": [0.5, 1.5, 2.5],
        "cbm, cbm.shift=true": [3.5, 5.5, 7.5],
        "cbm, cbm.shift=false": [4.5, 6.5, 8.5],
    }


def test_differences_are_drawn_against_the_named_baseline_beside_the_published_gain():
    results = invented({"conventional": [60, 61, 62], "cbm": [62, 63.1, 64]}, baseline="cbm", seeds="0-2")
    gains, axis = kit.paired(runs_frame(results)), Figure().subplots()
    assert kit.plot_intervals(gains, ax=axis) is axis.figure
    interval, mean, published = (list(line.get_xdata()) for line in axis.lines[:3])
    assert interval == [gains.low.iloc[0], gains.high.iloc[0]] and mean == pytest.approx([-6.1 / 3])
    assert published == pytest.approx([89.20 - 90.48])


@pytest.mark.parametrize(("cbs", "scale"), [(55, "linear"), (25, "symlog")])
def test_a_collapsed_arm_leaves_room_for_the_small_differences(cbs, scale):
    scores = {"conventional": [60, 61, 62], "cbs": [cbs, cbs + 1.5, cbs + 2], "cbm": [61, 62.1, 63]}
    (axis,) = kit.plot_intervals(kit.paired(runs_frame(invented(scores)))).axes
    assert axis.get_xscale() == scale and ("logarithmic" in axis.get_xlabel()) == (scale == "symlog")


def test_curves_go_as_far_as_each_run_has_got():
    runs = runs_frame(invented({"conventional": [[50.0] * 65], "cbm": [[52.0] * 60]}, "paper"))
    assert lines_of(kit.plot_curves(runs)) == {"Conventional": [50] * 65, "CBM": [52] * 60}


def test_too_few_axes_are_refused():
    design = design_of("table2", "demo")
    runs = runs_frame(match(design, [record(condition, 0, 50) for condition in design.conditions]))
    with pytest.raises(kit.UserError, match="3 panels"):
        kit.plot_curves(runs, ax=Figure().subplots())


def test_no_two_arms_of_a_plot_look_alike_and_each_is_in_the_legend():
    arms = ["linear_repeat", "cbm", *(f"mine{n}" for n in range(40))]
    assert len({(look["color"], look["linestyle"]) for look in style.line_styles(arms).values()}) == len(arms)
    figure = kit.plot_curves(runs_frame(invented({"cbm": [1]})).assign(label="_ours"))
    assert figure.legends[0].get_texts()[0].get_text().endswith("_ours")


def test_the_reliability_plot_pools_the_seeds_by_their_counts():
    design = design_of("table2", "cpu", regimes="conventional,cbm")
    seeds = [
        {"counts": [0, 10, 30], "confidence": [0, 0.5, 0.9], "accuracy": [0, 0.2, 0.8]},
        {"counts": [0, 30, 10], "confidence": [0, 0.6, 1.0], "accuracy": [0, 0.6, 0.4]},
    ]
    conventional, cbm = design.conditions
    records = [record(cbm, seed, 50, details={"confidence_bins": bins}) for seed, bins in enumerate(seeds)]
    figure = kit.plot_reliability(runs_frame(match(design, [record(conventional, 0, 50), *records])))
    assert figure.axes[0].lines[0].get_xydata() == pytest.approx(np.array([[57.5, 50], [92.5, 70]]))


def test_runs_that_counted_patches_have_their_hidden_share_drawn():
    design = design_of("table4", "cpu", regimes="linear,cbs")
    linear, cbs = design.conditions
    history = [{"epoch": 1, "cbm.hidden_patches": 2}, {"epoch": 2, "cbm.hidden_patches": 4}]
    runs = runs_frame(match(design, [record(linear, 0, 50, history=history), record(cbs, 0, 50)]))
    assert lines_of(kit.plot_applied(runs)) == {"Linear": [2 / 16, 4 / 16]}
