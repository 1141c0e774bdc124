import html
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from cbmlib.kit.cli.listing import run_lines
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.regimes import REGISTRY, Regime
from cbmlib.kit.reporting import class_tables, tables
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.support.errors import UserError
from tests.helpers import write_classes
from tests.reporting.invented import AWKWARD, invented, record, records_for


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


def test_names_stay_text():
    table = Table("t", AWKWARD[0], AWKWARD[1], [AWKWARD[2]], [[name] for name in AWKWARD])
    rendered = MarkdownIt("commonmark").enable("table").render(table.markdown())
    for page in (rendered, table._repr_html_()):
        assert all(f"<td>{html.escape(name)}</td>" in page for name in AWKWARD)
    assert pd.read_csv(io.StringIO(table.csv()))["'=1+1"].tolist() == [n.replace("=", "'=") for n in AWKWARD]
    assert [line.strip() for line in table.text().splitlines()[4:-1]] == AWKWARD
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
    assert "left out: 1 with other data" in caption and "`make runs PROFILE=cpu`" in caption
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


def test_a_hidden_share_that_a_regime_does_not_report_is_unknown(monkeypatch):
    monkeypatch.setitem(
        REGISTRY, "silent", type("Silent", (Regime,), {"__module__": "mine", "label": "Silent"})
    )
    design = make_design("occlusion", make_request("cpu", regimes="conventional,cutout,silent"))
    histories = [[{}], [{"cutout.hidden_share": 0.2}], [{}]]
    records = [record(c, 0, 50, history=h) for c, h in zip(design.conditions, histories, strict=True)]
    table = tables.results_table(stored_results(design, records))
    assert [row[-1] for row in table.rows] == ["0.0", "20.0", "unknown"]
    assert r"& unknown \\" in table.latex() and np.isnan(table.frame.hidden_share[2])


def test_a_caption_counts_what_the_data_left_out_and_says_when_statistics_were_refreshed():
    def caption(settings, details):
        design = make_design("table2", make_request("cpu", settings=settings))
        records = records_for(design, {"conventional": [1], "cbm": [2]}, details=details)
        return tables.results_table(stored_results(design, records)).description

    text = caption("refresh_statistics=true", {"left_out": {"training copies of test pictures": 1200}})
    assert text.count("Left out of CIFAR-10: 1,200 training copies of test pictures.") == 1
    assert "measured anew on unmasked training images" in text
    assert "Left out" not in caption("", {}) and "anew" not in caption("", {})


def test_a_sweeps_caption_says_what_its_values_were_scored_on():
    def caption(scores, name="figure3", **request):
        return tables.results_table(invented(scores, name=name, **request)).caption

    assert "optimistic" in caption({"grid_2": [1], "grid_4": [2]})
    assert "optimistic" not in caption({"grid_4": [2]})
    on_validation = caption({}, "table2", sweep="cbm.grid=2,4", settings="evaluate_on=validation")
    assert "scored on validation data" in on_validation and "optimistic" not in on_validation

    request = make_request("cpu", regimes="cbm", sweep="cbm.grid=2,4", search=True)
    design = make_design("table2", replace(request, winners=("cbm cbm.grid=4",)))
    paused_winner = stored_results(design, [record(design.conditions[0], 0, [10, 20])])
    text = tables.results_table(paused_winner).caption
    assert "chosen on validation data" in text and "optimistic" not in text


def test_any_metric_has_its_paired_interval_and_is_named():
    design = make_design("table2", make_request("cpu", regimes="conventional,cbm"))
    conventional, cbm = design.conditions
    records = [record(conventional, seed, 50, metrics={"accuracy": 50, "ece": 10}) for seed in range(3)]
    records += [record(cbm, seed, 50, metrics={"accuracy": 50, "ece": 9 - seed}) for seed in range(3)]
    results = stored_results(design, records)
    margin = 4.302653 / 3**0.5  # Differences of -1, -2 and -3 have a deviation of 1.
    tests = tables.tests_table(results, metric="ECE")
    both = tables.differences_table(results, ["accuracy", "ece"])
    for row in (tests.frame.iloc[1], both.frame.iloc[1]):
        assert row.metric == "ece" and [row.low, row.high] == pytest.approx([-2 - margin, -2 + margin])
    assert "ECE" in tests.title and both.header[3:5] == ["Accuracy (%)", "ECE (%)"]
    with pytest.raises(UserError, match="acuracy"):
        tables.tests_table(results, metric="acuracy")


def test_training_time_is_compared_on_like_hardware_only():
    design = make_design("table2", make_request("cpu", regimes="conventional,cbs,cbm"))
    conventional, cbs, cbm = design.conditions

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
    table = tables.differences_table(stored_results(design, records))
    assert [row[-1] for row in table.rows] == ["–", "1.10"]


def test_unequal_classes_add_balanced_accuracy_and_the_class_tables_agree_with_sklearn(tmp_path):
    labels = (np.arange(400) < 45).astype(int)
    found = [
        np.where(np.isin(np.arange(400), range(40 - seed, 120)), 1 - labels, labels) for seed in range(3)
    ]
    folder = write_classes(tmp_path / "my scans", count=1)
    design = make_design("compare", make_request("cpu", data=folder, regimes="conventional,cbm"))
    scores = {"conventional": [labels * 0] * 3, "cbm": found}
    results = stored_results(
        design, records_for(design, scores, labels=labels, details={"class_counts": [7, 3]})
    )

    balanced = 100 * np.mean([balanced_accuracy_score(labels, answers) for answers in found])
    assert tables.results_table(results).frame.balanced_accuracy_mean.tolist() == pytest.approx(
        [50, balanced]
    )
    assert class_tables.classes_table(results).rows[1][1:] == ["class 1", "3", "45", "0.00", "86.67"]
    expected = np.mean([confusion_matrix(labels, answers) for answers in found], 0)
    rows = class_tables.confusion_table(results).rows[2:]
    assert np.array([row[3:] for row in rows], float) == pytest.approx(expected)


def test_a_value_that_diverged_in_a_search_is_shown_to_lose():
    request = make_request("cpu", regimes="conventional", sweep="learning_rate=0.05,1e6")
    design = make_design("table2", replace(request, is_trial=True))
    good, bad = design.conditions
    failure = record(bad, 0, None).model_copy(update={"error": "diverged: the loss is nan in epoch 1"})
    table = tables.results_table(stored_results(design, [record(good, 0, 50), failure]))
    assert [row[2] for row in table.rows] == ["50.00 (n=1)", "diverged"] and "so it loses" in table.caption
