"""Runs as one DataFrame, which is all that passes from training to the tables and plots."""

import math
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from cbmlib.kit.analysis.metrics import METRICS, sample_weights
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.params import dotted
from cbmlib.kit.experiments.results import Results, status_of
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.record import Record, RegimeSpec, Run

COLUMN = ["model", "dataset"]  # of the paper's Table 2
CELL = [*COLUMN, "arm"]

Row = dict[str, Any]

# What a record tells of its run, with the value for a run that is not begun.
_NOT_BEGUN: Row = {
    "key": "",
    "epochs_done": 0,
    **dict.fromkeys(["hidden_share", "samples", "steps"], math.nan),
    **dict.fromkeys(["run_seconds", "cpu_seconds_per_epoch", "peak_memory_mb", "threads"], math.nan),
    **dict.fromkeys(["hardware", "precision", "torch", "date", "data_hash", "error"], ""),
    "history": (),
    "details": {},
    "classes": (),
    "predictions": np.zeros(0, int),
    "labels": np.zeros(0, int),
}


def runs_frame(results: Results) -> pd.DataFrame:
    """Return a row for each arm and seed of an experiment. Only a finished run has scores."""
    design, rows = results.design, []
    for result in results.conditions:
        condition, arm = result.condition, result.condition.arm
        baselines = dict.fromkeys([arm.baseline, *design.request.baselines[1:]])
        about = {
            "label": arm.label,
            "model_label": condition.model_label,
            "data_label": condition.dataset.label,
            "baselines": tuple(name for name in baselines if name != arm.name),
            "planned_seeds": condition.planned_seeds,
            "profile": design.request.profile.name,
            "is_evidence": design.request.profile.evidence,
            "is_own_data": condition.dataset.path is not None,
            "published_as": arm.published_as or arm.name,
            "stands_in_for": tuple(design.stands_in_for.get(condition.recipe.model, ())),
            "swept_from": arm.swept_from or "",
            "sweep_point": arm.sweep_point,
            "settings": settings_of(condition),
        }
        for seed, record in result.runs.items():
            identity = dict(zip(CELL, (*condition.pair, arm.name), strict=True)) | {"seed": seed}
            rows.append(identity | row_of(record) | about)
    first = design.conditions[0].kind.metric
    return with_scores_first(pd.DataFrame(rows), [*design.experiment.metrics, first, f"best_{first}"])


def with_scores_first(frame: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """Put what names a run first, then its scores. Each of `metrics` gets a column, if an empty one."""
    leading = list(dict.fromkeys([*CELL, "seed", "status", *metrics, *(m for m in METRICS if m in frame)]))
    return frame.reindex(columns=[*leading, *(name for name in frame.columns if name not in leading)])


def by_epoch(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each epoch of each run, with that epoch's values in place of the final scores.

    A value that has the name of a setting gets `_applied` after it.
    """
    names = [name for name in (*CELL, "regime", "seed", "status", "key", "label", "settings") if name in runs]
    rows = []
    for run in runs.to_dict("records"):
        for epoch in run["history"]:
            values = {f"{n}_applied" if n in run["settings"] else n: value for n, value in epoch.items()}
            rows.append({name: run[name] for name in names} | values)
    columns = dict.fromkeys([*names, "epoch", "accuracy", *(name for row in rows for name in row)])
    return pd.DataFrame(rows, columns=list(columns)).astype({"epoch": int, "accuracy": float})


def settings_of(item: Run | Condition) -> Row:
    """Return the settings by dotted name, but for the model and the data set."""
    options = {r.name: r.all_options if r.name in REGISTRY else r.options for r in item.regimes}
    settings = dict(item.recipe) | dotted(options) | {"regimes": "+".join(options)}
    del settings["model"], settings["dataset"]
    # Tuples, unlike lists, can be grouped by.
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}


def row_of(record: Record | None) -> Row:
    """Return what a record of any format tells. What an earlier one lacks is worked out here, once."""
    row: Row = {"status": status_of(record)} | _NOT_BEGUN
    if record is None:
        return row
    history = [epoch | _hidden_shares(record, epoch) for epoch in record.history]
    row |= {
        "key": record.run.key,
        "epochs_done": len(history),
        "run_seconds": sum(epoch.get("seconds", math.nan) for epoch in history) or math.nan,
        # A record holds 0 where these were not measured.
        "cpu_seconds_per_epoch": record.cpu_seconds_per_epoch or math.nan,
        "peak_memory_mb": record.peak_memory_mb or math.nan,
        "threads": record.threads,
        "hardware": record.hardware,
        "precision": " and then ".join(record.precisions),
        "torch": record.versions.get("torch", ""),
        "date": record.date,
        "data_hash": record.run.inputs.get("data", ""),
        "error": record.error or "",
        "history": history,
        "details": record.details,
        "classes": tuple(record.classes),
        "predictions": record.predictions,
        "labels": record.labels,
    }
    if not record.is_finished:
        return row
    if (weights := sample_weights(row["labels"], "balanced_accuracy")) is not None:
        row["balanced_accuracy"] = float(np.mean(weights * (row["predictions"] == row["labels"])))
    return row | record.metrics | (_usage(record, history) if history else {})


def _usage(record: Record, history: list[dict[str, float]]) -> Row:
    # Where a history does not say, every sample was used, and a last batch of one joined the one before.
    samples = record.details.get("train_samples", math.nan)
    steps = np.ceil((samples - 1) / record.run.recipe.batch_size)
    hidden = []
    for epoch in history:
        visible = [1 - _hidden_share(regime, epoch) for regime in record.run.regimes]
        hidden.append(1 - math.prod(visible))
    return {
        "hidden_share": fmean(hidden),
        "samples": sum(epoch.get("samples", samples) for epoch in history),
        "steps": sum(epoch.get("steps", steps) for epoch in history),
    }


def _hidden_share(regime: RegimeSpec, epoch: dict[str, float]) -> float:
    """The kit's regimes report what they hide. Of a user's regime, silence does not mean nothing."""
    hides_nothing = _is_the_kits(regime) and f"{regime.name}.hidden_patches" not in epoch
    return epoch.get(f"{regime.name}.hidden_share", 0 if hides_nothing else math.nan)


def _hidden_shares(record: Record, epoch: dict[str, float]) -> dict[str, float]:
    """Return the hidden share of each regime whose record counts only its patches."""
    shares = {}
    for regime in filter(_is_the_kits, record.run.regimes):
        name, grid = f"{regime.name}.hidden_share", regime.options.get("grid")
        hidden = epoch.get(f"{regime.name}.hidden_patches")
        if name not in epoch and hidden is not None and grid and not regime.options.get("replacement"):
            axes = 3 if record.run.recipe.model.endswith("_3d") else 2
            shares[name] = hidden / (grid**axes if isinstance(grid, int) else math.prod(grid))
    return shares


def _is_the_kits(regime: RegimeSpec) -> bool:
    return regime.name in REGISTRY and REGISTRY[regime.name].__module__.startswith("cbmlib.")
