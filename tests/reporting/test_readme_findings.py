"""Every number in the README's results and limits comes from the committed records or from a plan."""

import json
import math
import re

import pandas as pd
import pytest
from cbmlib.kit.reporting.claims import NOT_THE_PAPERS

from cbmlib.kit.experiments import cost
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.params import load_arms
from cbmlib.kit.experiments.request import make_request
from tests.helpers import ROOT

README = (ROOT / "README.md").read_text().partition("## Results")[2].partition("## Manual")[0]
VERDICTS = re.findall(r"^\| (.+) \| \*\*(.+)\*\* \| (.+) \|$", README, re.MULTILINE)
PROSE = " ".join(README.split())
FIGURE = r"[+-][\d.]+ \[.+?\]|\d+ of \d+ seeds|n=\d+|above \d+\.\d+"
NAMES = r"`.+?`|\]\(.+?\)|ResNet-18|CIFAR-10|CvT-13|Food-101|Table \d|3-D|95% interval"


def records_of(table, committed):
    keys = " ".join(pd.read_csv(committed / f"{table}.csv").runs.dropna()).split()
    return [json.loads((committed / f"runs/{key}.json").read_text()) for key in keys]


def table2_rows(committed):
    for row in pd.read_csv(committed / "table2.csv").itertuples():
        measured = f"{row.mean:.2f} ± {row.std:.2f}"
        published = f"{row.published_mean:.2f} ± {row.published_std:.2f}"
        yield f"| {load_arms()[row.regime].label} | {measured} | {row.n} | {published} |"


def margin_of_the_main_result(committed):
    (row,) = pd.read_csv(committed / "table2_tests.csv").query("regime == 'cbm'").itertuples()
    yield f"widens the interval to [{row.overall_low:+.2f}, {row.overall_high:+.2f}]"


def other_occlusions(committed):
    tests = pd.read_csv(committed / "occlusion_tests.csv").query("baseline == 'conventional'")
    for row in tests.set_index("regime").loc[["random_erasing", "hide_and_seek", "gridmask"]].itertuples():
        interval = f"{row.difference:+.2f} [{row.low:+.2f}, {row.high:+.2f}]"
        yield f"| {load_arms()[row.Index].label} | {interval}, n={row.n} |"


def measured_protocol(committed):
    records = records_of("table2", committed)
    recipes = [record["run"]["recipe"] for record in records]
    ((width, images, epochs),) = {(r["width"], r["train_images"], r["epochs"]) for r in recipes}
    assert width == 0.25
    yield f"quarter-width network, {images:,} training images, {epochs} epochs"
    yield f"seeds counted from {min(record['run']['seed'] for record in records)}"
    minutes = [record["cpu_seconds_per_epoch"] * epochs / 60 for record in records]
    yield f"{math.floor(min(minutes))} to {math.ceil(max(minutes))} core-minutes"
    for table in "augmentation", "augmentation_long":
        (epochs,) = {record["run"]["recipe"]["epochs"] for record in records_of(table, committed)}
        yield f"at {epochs} epochs"


def paper_protocol(committed):
    cells = make_design("table2", make_request("paper")).conditions
    (cell,) = [c for c in cells if (*c.pair, c.arm.name) == ("resnet18", "cifar10", "cbm")]
    images = cost.expected_size(cell)[0]
    yield f"full width, {images:,} images, {cell.recipe.epochs} epochs, {len(cell.seeds)} seeds"
    runs = sum(len(c.seeds) for c in cells)
    hours = sum(cost.estimate(c, "cuda", []).seconds * len(c.seeds) for c in cells) / 3600
    speed = cost._FLOP_PER_SECOND["cuda"] / 1e12
    yield f"{runs} runs: about {round(hours, -1):.0f} GPU-hours at an assumed {speed:.0f} TFLOP"


def paused_pair(committed):
    paper = committed.parent / "paper"
    rows = pd.read_csv(paper / "table2.csv").dropna(subset="paused_runs").set_index("regime")
    (epoch,) = set(rows.paused_epoch.astype(int))
    scores = {}
    for regime, key in rows.paused_runs.items():
        record = json.loads((paper / f"runs/paused/{key}.json").read_text())
        run, history = record["run"], record["history"]
        assert len(history) == epoch and history[-1]["rate"] == run["recipe"]["learning_rate"]
        scores[regime] = history[-1]["accuracy"]
        yield f"paused at epoch {epoch} of {run['recipe']['epochs']}"
        yield f"in {run['precision']} on a {record['hardware'].split()[0]}"
    yield "conventional {conventional:.2f}, CBM {cbm:.2f}".format(**scores)


@pytest.fixture(scope="module")
def phrases(committed):
    sources = [table2_rows, margin_of_the_main_result, other_occlusions, measured_protocol]
    sources += [paper_protocol, paused_pair]
    return [phrase for source in sources for phrase in source(committed)]


def test_the_table_the_protocols_and_the_costs(phrases):
    assert [phrase for phrase in phrases if phrase not in PROSE] == []


def test_each_verdict_and_its_figures(committed):
    claims = pd.read_csv(committed / "claims.csv")
    claims = claims[claims.Verdict != "not run"]
    own = README.partition("| not the paper's claim |")[2]
    rows = [(text + f" {NOT_THE_PAPERS}" * (f"| {text} |" in own), verdict) for text, verdict, _ in VERDICTS]
    assert rows == list(zip(claims.Claim, claims.Verdict, strict=True))
    for claim, (*_, ours), measured in zip(claims.Claim, VERDICTS, claims.Measured, strict=True):
        # A claim of several comparisons has their figures in its table in the report.
        if measured.startswith("comparisons:"):
            page = (committed / "report.md").read_text().replace("\\", "")
            measured = page.partition(f"**{claim}: ")[2].partition("Measured in profile")[0]
        figures = re.findall(FIGURE, ours)
        assert figures and set(figures) <= set(re.findall(FIGURE, measured)), claim


def test_no_other_number_is_given(phrases):
    rest = PROSE
    for claim, _, ours in VERDICTS:
        rest = rest.replace(claim, "", 1).replace(ours, re.sub(FIGURE, "", ours), 1)
    for phrase in phrases:
        rest = rest.replace(phrase, "")
    assert re.findall(r".{0,30}\d.{0,30}", re.sub(NAMES, "", rest)) == []
