"""Made-up records, and what the kit makes of them."""

import numpy as np

from cbmlib import kit
from cbmlib.kit.analysis.frames import runs_frame
from cbmlib.kit.experiments.identity import match, run_of
from cbmlib.kit.reporting.captions import provenance
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import PausedRecord, Record, pack
from tests.helpers import design_of

AWKWARD = ["a_b & 50%", "<b>", "=1+1", r"[x]|\input{y} $5 #1 ~^ *z*", "crème 猫"]


def record(condition, seed, score, data="x", labels=None, precision="fp32", **fields):
    """`score` is an accuracy, an array of predictions, a list of epochs' scores (paused) or None (failed)."""
    fields = {
        "run": run_of(condition, seed, precision, {"data": data}),
        "profile": "any",
        "hardware": "CPU",
    } | fields
    if score is None:
        return Record(error="out of memory", **fields)
    if isinstance(score, list):
        history = [{"epoch": n + 1} | ({"accuracy": s} if s else {}) for n, s in enumerate(score)]
        return PausedRecord(history=history, **fields)
    if isinstance(score, np.ndarray):
        fields = {"classes": [f"class {n}" for n in range(labels.max() + 1)]} | fields
        fields |= {"packed_predictions": pack(score), "packed_labels": pack(labels)}
        score = 100 * float((score == labels).mean())
    history = [{"epoch": condition.recipe.epochs, "accuracy": score}]
    return Record(**{"history": history, "metrics": {"accuracy": score}} | fields)


def records_for(design, scores, **fields):
    return [
        record(condition, seed, score, **fields)
        for condition in design.conditions
        if condition.pair == design.conditions[0].pair
        for seed, score in enumerate(scores.get(condition.arm.name, []))
    ]


def invented(scores, profile="cpu", name="table2", data="x", labels=None, **request):
    """Return results with `scores` by arm and seed, on the first model and data set."""
    design = design_of(name, profile, **request)
    return match(design, records_for(design, scores, data=data, labels=labels))


def store(folder, scores, profile="cpu", name="table2", **request):
    """Save such records in the results folder `folder`."""
    for made in records_for(design_of(name, profile, **request), scores):
        Store(folder / profile / "runs").save(made)


def verdicts_of(results):
    return kit.judge(results.design.experiment.claims, runs_frame(results))


def caption_of(results):
    return provenance(results, runs_frame(results))
