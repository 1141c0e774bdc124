import html
import io
import math

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from cbmlib import kit
from cbmlib.kit.analysis.frames import runs_frame
from cbmlib.kit.experiments.identity import match
from cbmlib.kit.regimes import REGISTRY, Regime
from cbmlib.kit.reporting import tables
from cbmlib.kit.reporting.files import Table
from tests.helpers import design_of, table_of, write_classes
from tests.reporting.invented import AWKWARD, caption_of, invented, record, records_for


def cells(results):
    return table_of(results).shown["CIFAR-10, measured"].tolist()


def test_measured_failed_missing_and_published_are_kept_apart():
    results = invented({"conventional": [60, 61, 65], "cbs": [None], "cbm": [70, None]})
    assert cells(results) == ["62.00 ± 2.65 (n=3)", "failed", *["not run"] * 3, "70.00 (n=1, 1 failed)"]
    table = table_of(results)
    assert table.shown["CIFAR-10, published"].iloc[-1] == "90.48 ± 0.12"
    assert table.numbers.published_mean[0] == 89.20 and np.isnan(table.numbers["mean"][2])
    assert "Not run here: Wide-ResNet, CvT-13, CIFAR-100" in caption_of(results)


def test_the_saved_table_is_the_one_that_the_notebook_made():
    results = invented({"conventional": [60, 61, 65]})
    runs = runs_frame(results)
    medians = runs.groupby(["model", "dataset", "arm"]).accuracy.agg(mean="median")
    table = tables.results_table(runs, medians, ["accuracy"], "", results.design)
    assert table.numbers["mean"][0] == 61 and "CIFAR-10, published" not in table.shown


def test_a_paused_cell_stands_beside_the_published_figure():
    results = invented({"conventional": [[50.0] * 64 + [88.94]], "cbm": [[52.0] * 60]}, "paper")
    table = table_of(results)
    assert table.shown.iloc[0].tolist()[2:4] == ["88.9 at epoch 65 of 200 (n=1)", "89.20 ± 0.43"]
    first = pd.read_csv(io.StringIO(table.csv())).iloc[0]
    assert (first.paused_epoch, first.paused_mean, first.paused_n, first.n) == (65, 88.94, 1, 0)
    assert math.isnan(first["mean"]) and first.status == "paused" and r"\textbf" not in table.latex("t")
    assert "2 paused run(s) have no checkpoint here" in caption_of(results)
    row = tables.tests_table(runs_frame(results), "accuracy").numbers.query("regime == 'cbm'").iloc[0]
    assert (row.n, row.paused_epoch, row.paused_difference) == (0, 60, 2) and math.isnan(row.difference)


def test_finished_runs_alone_make_the_mean():
    found = cells(invented({"cbm": [60, [None, 30, 31], [None, 40], [None]], "cbs": [[None, None]]}))
    assert (found[1], found[-1]) == ("paused", "60.00 (n=1); 35.0 at epoch 2 of 30 (n=2)")


def test_runs_on_different_data_are_never_mixed():
    old, new = invented({"cbm": [1], "cbs": [1]}, data="old"), invented({"cbm": [2, 2, 2]}, data="new")
    mixed = match(new.design, old.records + new.records)
    assert mixed.records == new.records and "left out: 2 with other data" in caption_of(mixed)


def test_precisions_stand_in_one_table_with_each_seed_once():
    asked = {"models": "resnet18", "datasets": "cifar10", "regimes": "cbm"}
    design = design_of("table2", "paper", **asked)
    runs = [(0, 90, "bf16"), (1, 91, "fp16"), (1, 95, "bf16"), (2, 92, "fp16"), (2, [99.0], "fp32")]
    records = [record(design.conditions[0], seed, score, precision=how) for seed, score, how in runs]
    for order in (records, records[::-1]):
        results = match(design, order)
        assert runs_frame(results).accuracy.dropna().tolist() == [90, 95, 92]
    assert "mixed precisions: 2 run(s) in bf16, 1 run(s) in fp16" in caption_of(results)
    named = match(design_of("table2", "paper", settings="precision=fp16", **asked), records)
    assert runs_frame(named).accuracy.dropna().tolist() == [91, 92]


def test_names_stay_text():
    table = Table(AWKWARD[0], AWKWARD[1], pd.DataFrame({AWKWARD[2]: AWKWARD}))
    page = MarkdownIt("commonmark").enable("table").render(table.markdown())
    assert all(f"<td>{html.escape(name)}</td>" in page for name in AWKWARD)
    assert pd.read_csv(io.StringIO(table.csv()))["'=1+1"].tolist() == [n.replace("=", "'=") for n in AWKWARD]
    assert [line.strip() for line in table.text().splitlines()[4:-1]] == AWKWARD
    assert r"a\_b \& 50\%" in table.latex("t") and r"\input" not in table.latex("t")


def test_a_stand_in_never_stands_beside_another_models_figure():
    table6 = invented({}, name="table6")
    assert "ResNet-18 from scratch stands in for CvT-13" in caption_of(table6)
    assert "74.94" not in table_of(table6).text() and "publish" not in table_of(invented({}, "demo")).text()
    assert table_of(invented({}, name="table7")).numbers.published_mean.isna().all()


def test_a_caption_says_how_the_runs_depart_from_the_experiment():
    def caption(**request):
        return caption_of(invented({"cbm": [1], "constant": [2]}, **request))

    assert "narrowed" not in caption() and "some of the experiment's arms" in caption(regimes="cbm")
    assert "Changed" not in caption(regimes="constant", settings="cbm.schedule=log")
    both = caption(regimes="constant,cbm", settings="cbm.schedule=log pspd.gamma=2")
    assert "Changed settings: cbm.schedule=log (overridden by Constant masking)." in both
    assert "CBM does not act" in caption(settings="cbm.grid=2 cbm.max_ratio=0.2")
    assert "measured anew" in caption(settings="refresh_statistics=true") and "anew" not in caption()


def test_a_caption_counts_what_is_lacking_left_out_or_on_mixed_hardware():
    design = design_of("table2", "cpu")
    first, last = design.conditions[0], design.conditions[-1]
    details = {"left_out": {"training copies of test pictures": 1200}}
    records = [record(first, 0, 50, details=details), record(last, 0, 51, hardware="GPU", details=details)]
    caption = caption_of(match(design, records))
    assert "other hardware: CBM." in caption and "30 of 32 runs are not finished" in caption
    assert caption.count("Left out of CIFAR-10: 1,200 training copies of test pictures.") == 1


def test_a_caption_gives_one_count_of_copies_where_machines_differ():
    design = design_of("table2", "cpu")
    found = [{}, {"data_notes": ["234 have copies"]}, {"data_notes": ["235 have copies"]}]
    records = [record(design.conditions[0], seed, 50, details=some) for seed, some in enumerate(found)]
    caption = caption_of(match(design, records))
    assert "In CIFAR-10, 234 have copies." in caption and "235" not in caption


def test_a_sweeps_caption_says_what_its_values_were_scored_on():
    assert "optimistic" in caption_of(invented({"grid_2": [1], "grid_4": [2]}, name="figure3"))
    assert "optimistic" not in caption_of(invented({"grid_4": [2]}, name="figure3"))
    assert "scored on validation data" in caption_of(invented({}, sweep="cbm.grid=2,4"))


def test_what_a_run_used_is_worked_out_for_every_format_and_unknown_for_a_silent_regime(monkeypatch):
    monkeypatch.setitem(REGISTRY, "silent", type("Silent", (Regime,), {"__module__": "mine", "label": "S"}))
    histories = {
        "conventional": [{}, {}],
        "cbm": [{"cbm.hidden_patches": n} for n in (2, 4)],
        "cutout": [{"cutout.hidden_share": share} for share in (0.2, 0.22)],
        "spl": [{"samples": 60, "steps": 1}] * 2,
        "silent": [{}, {}],
    }
    design = design_of("occlusion", "cpu", regimes=list(histories), seeds=0)
    details = {"train_samples": 129}
    results = match(
        design, [record(c, 0, 50, history=histories[c.arm.name], details=details) for c in design.conditions]
    )
    runs = runs_frame(results)
    assert runs.samples.tolist() == [258, 258, 258, 120, 258] and runs.steps.tolist() == [4, 4, 4, 2, 4]
    hidden = runs.groupby(["model", "dataset", "arm"])[["hidden_share"]].mean()
    shown = tables.results_table(runs, hidden, ["accuracy"], "", design).shown
    assert shown["Pixels hidden (%)"].tolist() == ["0.0", "18.8", "21.0", "0.0", "unknown"]


def test_any_metric_has_its_paired_interval():
    design = design_of("table2", "cpu", regimes="conventional,cbm")
    conventional, cbm = design.conditions
    records = [record(conventional, seed, 50, metrics={"accuracy": 50, "ece": 10}) for seed in range(3)]
    records += [record(cbm, seed, 50, metrics={"accuracy": 50, "ece": 9 - seed}) for seed in range(3)]
    runs = runs_frame(match(design, records))
    margin = 4.302653 / 3**0.5  # Differences of -1, -2 and -3 have a deviation of 1.
    both = tables.differences_table(runs, ["accuracy", "ece"])
    for row in (kit.paired(runs, metric="ece").iloc[0], both.numbers.iloc[1]):
        assert row.metric == "ece" and [row.low, row.high] == pytest.approx([-2 - margin, -2 + margin])
    with pytest.raises(kit.UserError, match="did you mean 'accuracy'"):
        kit.paired(runs, metric="acuracy")


def test_no_interval_reaches_beyond_what_a_percentage_can_differ_by():
    gain = kit.paired(runs_frame(invented({"conventional": [30, 70], "cbm": [50, 50]}))).iloc[-1]
    assert (gain.low, gain.high) == (-100, 100)


def test_two_baselines_share_one_table_and_an_arm_always_has_one():
    def pairs(**request):
        return [pair[2:] for pair in kit.paired(runs_frame(invented({}, name="occlusion", **request))).index]

    assert pairs(regimes="cbm,cutout") == [("cutout", "cbm")]
    both = pairs(regimes="cbm,cutout,gridmask", baseline="cbm,cutout")
    assert {("gridmask", "cbm"), ("gridmask", "cutout")} <= set(both)


def test_training_time_is_compared_on_like_hardware_only():
    design = design_of("table2", "cpu", regimes="conventional,cbs,cbm,lerac")
    conventional, cbs, cbm, lerac = design.conditions

    def timed(condition, seed, hardware, seconds, date="2026-01-01T10:00"):
        return record(
            condition, seed, 50, hardware=f"CPU {hardware}", cpu_seconds_per_epoch=seconds, date=date
        )

    records = [
        timed(conventional, 0, "slow", 20),
        timed(conventional, 1, "fast", 10),
        timed(cbs, 0, "new", 5),
    ]
    records += [timed(cbm, 0, "fast", 11), timed(cbm, 1, "slow", 22), timed(cbm, 2, "new", 99)]
    records.append(timed(cbs, 1, "fast", 5, "2026-01-02T10:00"))  # The machine had other work the day before.
    records += [timed(conventional, 2, "tiny", 0.3), timed(lerac, 2, "tiny", 0.1)]  # Mostly warming up.
    table = tables.differences_table(runs_frame(match(design, records)), ["accuracy"])
    assert table.shown["Time (×)"].tolist() == ["–", "1.10", "–"]


def test_balanced_accuracy_and_the_class_tables_agree_with_sklearn(tmp_path):
    labels = (np.arange(400) < 45).astype(int)
    found = [
        np.where(np.isin(np.arange(400), range(40 - seed, 120)), 1 - labels, labels) for seed in range(3)
    ]
    folder = write_classes(tmp_path / "my scans", count=1)
    design = design_of("compare", "cpu", data=folder, regimes="conventional,cbm")
    scores = {"conventional": [labels * 0] * 3, "cbm": found}
    runs = runs_frame(
        match(design, records_for(design, scores, labels=labels, details={"class_counts": [7, 3]}))
    )
    assert runs.balanced_accuracy.tolist()[3:] == pytest.approx(
        [100 * balanced_accuracy_score(labels, a) for a in found]
    )
    assert kit.class_scores(runs).round(2).iloc[1].tolist()[1:] == ["class 1", 3, 45, 0, 86.67]
    counts = (
        kit.confusions(runs)
        .query("regime == 'cbm'")
        .pivot(index="true", columns="predicted", values="samples")
    )
    assert counts.to_numpy() == pytest.approx(
        np.mean([confusion_matrix(labels, answers) for answers in found], 0)
    )
