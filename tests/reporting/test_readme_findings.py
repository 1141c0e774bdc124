"""Every figure in the README comes from the committed records, a plan, or the manual's estimates."""

import json
import re

import pandas as pd

from tests.helpers import ROOT, design_of

README = (ROOT / "README.md").read_text()
CODE_AND_LINKS = r"(?s)```.*?```|`.+?`|<img .+?>|\]\(.+?\)|\n\d\. "
NAMES = r"ResNet-18|CIFAR-10|ECAI 2024|Table 2|Python 3.11.4 and about 7 GB"


def table2(committed):
    rows = pd.read_csv(committed / "table2.csv").set_index("regime")
    plain, cbm = rows.loc["conventional"], rows.loc["cbm"]
    assert plain["n"] == cbm["n"]
    yield f"scores {plain['mean']:.2f}% there and CBM {cbm['mean']:.2f}%, over {cbm['n']} seeds"
    yield f"published figures are {plain.published_mean:.2f}% and {cbm.published_mean:.2f}%"

    claims = pd.read_csv(committed / "claims.csv").set_index("Claim")
    assert claims.Measured["CBM beats conventional training"].endswith("includes zero")
    yield "That gain may be none"

    recipe = json.loads((committed / f"runs/{cbm.runs.split()[0]}.json").read_text())["run"]["recipe"]
    assert recipe["width"] == 0.25
    yield f"{recipe['train_images']:,} training images and {recipe['epochs']} epochs"


def all_images(committed):
    rows = pd.read_csv(committed / "full_cifar.csv").set_index("regime")
    plain, cbm, cutout = (rows.loc[f"{arm}_full"] for arm in ("conventional", "cbm", "cutout"))
    verdicts = pd.read_csv(committed / "claims.csv").set_index("Claim").Verdict
    assert verdicts["CBM beats conventional training on all of CIFAR-10"] == "supported" and plain.n == cbm.n
    yield f"{plain['mean']:.2f}% and {cbm['mean']:.2f}% over {cbm.n} seeds, and the gain holds"
    assert verdicts["CBM beats Cutout on all of CIFAR-10 (not the paper's claim)"] == "contradicted"
    yield f"Cutout still beats CBM there, with {cutout['mean']:.2f}% over {cutout.n} seeds"


def paper_size(committed):
    paper = committed.parent / "paper"
    rows = pd.read_csv(paper / "table2.csv").query("model == 'resnet18' and dataset == 'cifar10'")
    plain, cbm = (rows.set_index("regime").loc[arm] for arm in ("conventional", "cbm"))
    assert "H100" in plain.hardware and plain.hardware == cbm.hardware
    yield f"on an H100, conventional training scores {plain['mean']:.2f}% over {plain.n} seeds"
    yield f"CBM {cbm['mean']:.2f}% in {cbm.n} seed"

    for key in f"{plain.runs} {cbm.runs}".split():
        history = json.loads((paper / f"runs/{key}.json").read_text())["history"]
        assert round(sum(epoch["seconds"] for epoch in history) / 60) == 5
    yield "On the H100, the only GPU tried, a run takes about five minutes"


def advice(committed):
    for case, table, dataset, suffix, column in (
        ("no augmentation", "recommended", "cifar10", "", "mean"),
        ("crop and flip", "recommended", "cifar10", "_augmented_long", "mean"),
        ("a ResNet", "recommended", "architectural_heritage", "", "mean"),
        ("a vision transformer", "table7", "cifar10", "", "mean"),
        ("in AUC", "recommended", "vessels", "", "auc_mean"),
    ):
        rows = pd.read_csv(committed / f"{table}.csv").set_index(["dataset", "regime"]).loc[dataset]
        rows = rows.reindex([arm + suffix for arm in ("conventional", "cbm", "cutout", "recommended")])
        (seeds,) = set(rows.n[rows.n > 0])
        gains = rows[column].iloc[1:] - rows[column].iloc[0]
        cells = ["not run" if pd.isna(gain) else f"{gain:+.1f}" for gain in gains]
        yield " | ".join([case, f"{seeds:.0f}", *cells])

    verdicts = re.findall(r"\| (met|missed) ", (committed / "recommended_aims.md").read_text())
    assert sorted(verdicts) == ["met", "missed", "missed", "missed"]
    yield "misses three of its four aims"


def ratios(committed):
    rows = pd.read_csv(committed / "figure4.csv").set_index("regime")
    means = rows["mean"].drop("conventional").rename(lambda arm: arm.removeprefix("max_ratio_"))
    plain = [
        json.loads((committed / f"runs/{key}.json").read_text())["metrics"]["accuracy"]
        for key in rows.runs["conventional"].split()[: rows.n["max_ratio_0.4"]]
    ]
    gains = means - sum(plain) / len(plain)
    yield f"gone at {gains[gains <= 0].index[0]}, and from {gains[gains < -2].index[0]} it does harm"


def gpu_cost(committed):
    yield f"is {sum(len(condition.seeds) for condition in design_of('table2', 'paper').conditions)} runs"
    manual = (ROOT / "docs/performance.md").read_text()
    t4, rtx, h100 = (re.search(rf"\| {card}.*\| (\d+ hours) \|", manual)[1] for card in ("T4", "RTX", "H100"))
    yield f"{t4} on Colab's T4, {rtx} on an RTX 4090 and {h100} on an H100"


def test_each_figure_has_its_source(committed):
    prose = " ".join(re.sub(CODE_AND_LINKS, " ", README).split())
    for source in (advice, table2, all_images, paper_size, ratios, gpu_cost):
        for phrase in source(committed):
            assert phrase in prose
            prose = prose.replace(phrase, "")
    assert re.findall(r".{0,30}\d.{0,30}", re.sub(NAMES, "", prose)) == []
