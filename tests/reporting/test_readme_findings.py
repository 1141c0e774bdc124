"""Every figure in the README comes from the committed records or from a plan."""

import json
import re

import pandas as pd

from cbmlib.kit.experiments import cost
from tests.helpers import ROOT, design_of

README = (ROOT / "README.md").read_text()
CODE_AND_LINKS = r"(?s)```.*?```|`.+?`|<img .+?>|\]\(.+?\)"
NAMES = r"ResNet-18|CIFAR-10|ECAI 2024|95% interval|Python 3.11.4 and about 7 GB"


def table2(committed):
    rows = pd.read_csv(committed / "table2.csv").set_index("regime")
    plain, cbm = rows.loc["conventional"], rows.loc["cbm"]
    assert plain["n"] == cbm["n"]
    yield f"scores {plain['mean']:.2f}% there and CBM {cbm['mean']:.2f}%, over {cbm['n']} seeds"
    yield f"published figures are {plain.published_mean:.2f}% and {cbm.published_mean:.2f}%"

    (test,) = pd.read_csv(committed / "table2_tests.csv").query("regime == 'cbm'").itertuples()
    assert test.overall_low < 0 < test.low
    yield "That gain may be none"

    recipe = json.loads((committed / f"runs/{cbm.runs.split()[0]}.json").read_text())["run"]["recipe"]
    assert recipe["width"] == 0.25
    yield f"{recipe['train_images']:,} training images and {recipe['epochs']} epochs"


def advice(committed):
    rows = pd.read_csv(committed / "recommended.csv").set_index(["dataset", "regime"])

    def gain(dataset, arm, column="mean", baseline="conventional"):
        return f"{rows[column][dataset, arm] - rows[column][dataset, baseline]:+.1f}"

    cbm, ours, cutout = (gain("cifar10", arm) for arm in ("cbm", "recommended", "cutout"))
    yield f"by {cbm} points with CBM, {ours} with ours and {cutout} with plain Cutout"
    for dataset, column in (("architectural_heritage", "mean"), ("vessels", "auc_mean")):
        cbm, ours = (gain(dataset, arm, column) for arm in ("cbm", "recommended"))
        yield f"by {cbm} points with CBM and {ours} with ours"
    cbm, ours = (
        gain("cifar10", f"{arm}_augmented_long", baseline="conventional_augmented_long")
        for arm in ("cbm", "recommended")
    )
    yield f"crop and flip, it changes by {cbm} points with CBM and {ours} with ours"

    verdicts = pd.read_csv(committed / "recommended_aims.csv")["Verdict"]
    assert sorted(verdicts) == ["met", "missed", "missed", "missed"]
    yield "misses three of its four aims"


def transformer(committed):
    rows = pd.read_csv(committed / "table7_tests.csv").set_index("regime").loc[["cbm", "recommended"]]
    assert (rows.low < 0).all() and (rows.high > 0).all()
    cbm, ours = rows.difference
    yield f"by {cbm:+.1f} points with CBM and {ours:+.1f} with ours, which may both be luck"


def gpu_cost(committed):
    def hours(conditions):
        return sum(cost.estimate(c, "cuda", []).seconds * len(c.seeds) for c in conditions) / 3600

    conditions = design_of("table2", "paper").conditions
    column = [condition for condition in conditions if condition.pair == ("resnet18", "cifar10")]
    runs = sum(len(condition.seeds) for condition in conditions)
    yield f"{runs} runs, or an estimated {round(hours(conditions), -1):.0f} hours"
    yield f"of about {hours(column):.0f} hours"


def test_each_figure_has_its_source(committed):
    prose = " ".join(re.sub(CODE_AND_LINKS, "", README).split())
    for source in (advice, transformer, table2, gpu_cost):
        for phrase in source(committed):
            assert phrase in prose
            prose = prose.replace(phrase, "")
    assert re.findall(r".{0,30}\d.{0,30}", re.sub(NAMES, "", prose)) == []
