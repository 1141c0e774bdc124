"""The recommended masker and Table 7's rate follow from the committed validation runs and the fixed rules."""

import json
from statistics import fmean

import yaml

from cbmlib import RECOMMENDED
from cbmlib.kit.store.folder import Store
from tests.helpers import ROOT, design_of

CANDIDATES = yaml.safe_load((ROOT / "params/candidates.yaml").read_text())
PAPERS_OPTIONS = {"period": 5, "grid": 4, "saliency": "grey", "replacement": False, "random_count": False}


def notebook_text(name):
    cells = json.loads((ROOT / f"notebooks/{name}.ipynb").read_text())["cells"]
    return "".join(line for cell in cells for line in cell["source"])


def test_the_notebook_shows_the_records_and_the_one_that_passes_is_recommended(committed):
    records = list(Store(committed.parent / "candidates/cpu/runs").finished().values())
    assert all(record.run.recipe.evaluate_on == "validation" and record.run.seed >= 100 for record in records)

    def means(options):
        runs = [
            r
            for r in records
            if [{k: s.all_options[k] for k in RECOMMENDED} for s in r.run.regimes] == options
        ]
        vessels = [r.metrics["auc"] for r in runs if r.run.recipe.dataset == "vessels"]
        heritage = [r.metrics["accuracy"] for r in runs if r.run.recipe.dataset == "architectural_heritage"]
        assert (len(vessels), len(heritage)) == (3, 2)
        return fmean(vessels), fmean(heritage)

    text = notebook_text("recommended")
    plain_auc, plain_accuracy = means([])
    assert f"| Conventional | {plain_auc:.2f} | {plain_accuracy:.2f} |" in text
    passing = []
    for arm in CANDIDATES["arms"].values():
        options = PAPERS_OPTIONS | CANDIDATES["cbm"] | arm["set"]["cbm"]
        auc, accuracy = means([options])
        passes = auc >= plain_auc - 2 and accuracy >= plain_accuracy - 1
        assert f"| {arm['label']} | {auc:.2f} | {accuracy:.2f} | {'yes' if passes else 'no'} |" in text
        if passes:
            passing.append(options)
    assert passing == [dict(RECOMMENDED)]


def test_table7_trains_at_the_best_of_the_rates_that_were_tried(committed):
    recipes = [condition.recipe for condition in design_of("table7", "cpu").conditions]
    records = Store(committed.parent / "candidates/cpu/runs").finished().values()
    trials = [r for r in records if r.run.recipe.model == recipes[0].model and not r.run.regimes]
    accuracies = {trial.run.recipe.learning_rate: trial.metrics["accuracy"] for trial in trials}
    best = max(accuracies, key=accuracies.get)
    assert min(accuracies) < best < max(accuracies)
    assert {recipe.learning_rate for recipe in recipes} == {best}
    for rate, accuracy in accuracies.items():
        assert f"| {rate:.5f} | {accuracy:.2f} |" in notebook_text("table7")
