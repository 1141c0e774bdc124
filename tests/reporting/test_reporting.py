import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from cbmlib.kit.cli.listing import run_lines
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.experiments.params import load_arms, load_experiments
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import plots, style, tables
from cbmlib.kit.reporting.galleries import pick_disagreements
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.support.errors import UserError
from tests.reporting.invented import AWKWARD, invented, record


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


def test_a_stand_in_never_stands_beside_a_figure_for_other_data():
    table = tables.results_table(invented({}, name="table6"))
    assert "ResNet-18 from scratch stands in for CvT-13" in table.caption
    assert "74.94" not in table.text() and np.isnan(table.frame.published_mean[1])
    assert "publish" not in tables.results_table(invented({}, "demo")).text().lower()
    table = tables.results_table(invented({}, name="table7"))
    assert (
        table.rows[1][-1] == "95.32 ± 0.21 (ViT-B/16, CIFAR-10)" and table.frame.published_mean.isna().all()
    )


@pytest.mark.parametrize("profile", ["smoke", "cpu", "paper"])
def test_table8_always_has_the_papers_figures_beside_the_quoted_ones(profile):
    table = tables.results_table(invented({"cbm": [90, 91]}, profile, "table8"))
    lines = table.text().splitlines()
    for data, ours, theirs in [
        ("Heritage", 97.15, 86.8),
        ("Sea Animals", 89.91, 67.9),
        ("Balls", 95.44, 65.8),
    ]:
        assert sum(data in line and "CvT-13" in line and f"{ours} ±" in line for line in lines[:-1]) == 1
        assert (
            sum(data in line and "quoted, not run" in line and f"{theirs}" in line for line in lines[:-1])
            == 1
        )
    assert table.caption.count("kaggle.com/datasets/vencerlanz09") == 1
    if profile == "cpu":
        assert (
            "resnet18.a1_in1k, pretrained, stands in for CvT-13" in table.caption
            and "64 px copy" in table.caption
        )


def test_rows_and_columns_are_keyed_by_identity():
    results = invented({"cbs": [1], "cbm": [2]})
    same = [
        replace(r, condition=replace(r.condition, arm=r.condition.arm.model_copy(update={"label": "X"})))
        for r in results.conditions
    ]
    table = tables.results_table(replace(results, conditions=same))
    assert [row[2] for row in table.rows if "n=" in row[2]] == ["1.00 (n=1)", "2.00 (n=1)"]


def test_a_caption_says_how_the_runs_depart_from_the_experiment():
    def caption(**request):
        return tables.results_table(invented({"cbm": [1], "constant": [2]}, **request)).caption

    assert "narrowed" not in caption() and "narrowed to some of the experiment's arms" in caption(
        regimes="cbm"
    )
    assert "Changed" not in caption(regimes="constant", settings="cbm.schedule=log")
    both = caption(regimes="constant,cbm", settings="cbm.schedule=log pspd.gamma=2")
    assert "Changed settings: cbm.schedule=log (overridden by Constant masking)." in both
    assert "CBM does not act" in caption(settings="cbm.grid=2 cbm.max_ratio=0.2")


def test_a_caption_counts_what_is_left_out_lacking_or_on_mixed_hardware():
    design = make_design("table2", make_request("cpu"))
    first, last = design.conditions[0], design.conditions[-1]
    records = [record(first, 0, 50), record(last, 0, 51, hardware="GPU"), record(last, 1, 52, data="other")]
    results = stored_results(design, [record(first, 1, 50), *records])
    results.conditions[1] = replace(results.conditions[1], unavailable="No similarity file; give one")
    caption = tables.results_table(results).caption
    assert "left out: 1 with other data" in caption and "`cbm runs --profile cpu`" in caption
    assert "other hardware: CBM." in caption and "No similarity file; give one." in caption
    assert "29 of 32 runs are not finished; `make table2 PROFILE=cpu`" in caption


def test_pixels_hidden_and_samples_used_are_columns_where_they_differ():
    def rows(name, histories):
        design = make_design(name, make_request("cpu"))
        records = [
            record(condition, 0, 50, history=histories[condition.arm.name], details={"train_samples": 129})
            for condition in design.conditions
            if condition.arm.name in histories
        ]
        table = tables.results_table(stored_results(design, records))
        return table.header[4:], [row[4:] for row in table.rows if row[2] != "missing"]

    old, new = [{"cbm.hidden_patches": n} for n in (2, 4)], [{"cutout.hidden_share": x} for x in (0.2, 0.22)]
    shares = rows("occlusion", {"conventional": [{}, {}], "cbm": old, "cutout": new})
    assert shares == (["Pixels hidden (%)"], [["0.0"], ["18.8"], ["21.0"]])
    used = rows("curricula", {"conventional": [{}, {}], "spl": [{"samples": 60, "steps": 1}] * 2})
    assert used == (["Samples used", "Steps"], [["258", "4"], ["120", "2"]])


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
    table = tables.results_table(results)
    assert "Every value was scored on the test set" in table.caption and table.frame.optimizer[1] == "adamw"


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
