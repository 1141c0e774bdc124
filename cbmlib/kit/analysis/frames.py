"""Runs as pandas DataFrames."""

from pathlib import Path
from typing import Any

import pandas as pd

from cbmlib.kit.analysis.run_names import run_names, settings_of
from cbmlib.kit.analysis.scores import score_of
from cbmlib.kit.analysis.timing import run_seconds
from cbmlib.kit.experiments.params import load_profile
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import project_folder


def load_runs(results: str | Path = "results", profile: str = "cpu", history: bool = False) -> pd.DataFrame:
    """Return a row for each stored run of a profile, with its metrics, settings and cost as columns.

    `regime` names the arm, with the settings that tell it from the arm's other runs.
    `status` is finished, paused or failed; only a finished run has metrics.
    With `history` there is a row for each epoch of each run, which holds that epoch's values in place of
    the final metrics. An epoch's value that has the name of a setting gets `_applied` after it.
    """
    folder = project_folder() / Path(results).expanduser()
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder; name the one that RESULTS named, such as results")
    if not (folder / profile).is_dir():
        profile = load_profile(profile).name
    store = Store(folder / profile / "runs")
    records = list((store.paused() | store.records()).values())

    rows = []
    for record, regime in zip(records, run_names([record.run for record in records], profile), strict=True):
        identity = _identity(record, regime)
        about = _about(record)
        for values in record.history if history else [record.metrics]:
            measured = {f"{name}_applied" if name in about else name: value for name, value in values.items()}
            rows.append(identity | measured | about)

    leading = ["key", "model", "dataset", "regime", "seed", "status"]
    if history:
        leading.append("epoch")
    if not rows:
        return pd.DataFrame(columns=[*leading, "accuracy"])
    frame = pd.DataFrame(rows)
    for record in records:
        leading += [metric for metric in record.metrics if metric in frame and metric not in leading]
    frame = frame[[*leading, *frame.columns.drop(leading)]]
    if history:
        frame = frame.astype({"epoch": int})
    return frame.sort_values(["model", "dataset", "regime", "seed", "key"], kind="stable", ignore_index=True)


def runs_frame(results: Results) -> pd.DataFrame:
    """Return a row for each run of an experiment that is finished, paused or failed."""
    rows = []
    for result in results.conditions:
        for seed, ended in result.runs.items():
            record = ended or result.paused.get(seed)
            if record:
                names = [*result.condition.pair, result.condition.arm.name, seed, _status(record)]
                values = [score_of(record, metric) for metric in results.metrics]
                rows.append([*names, len(record.history), *values, record.run.key])
    columns = ["model", "dataset", "arm", "seed", "status", "epochs_done", *results.metrics, "key"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(results.metrics, float))


def _status(record: Record) -> str:
    if record.is_finished:
        return "finished"
    return "paused" if record.error is None else "failed"


def _identity(record: Record, regime: str) -> dict[str, Any]:
    run = record.run
    return {
        "key": run.key,
        "model": run.recipe.model,
        "dataset": run.recipe.dataset,
        "regime": regime,
        "seed": run.seed,
        "status": _status(record),
    }


def _about(record: Record) -> dict[str, Any]:
    run = record.run
    return {
        "epochs_done": len(record.history),
        "regimes": "+".join(regime.name for regime in run.regimes),
        **settings_of(run),
        "data_hash": run.inputs.get("data", ""),
        "hardware": record.hardware,
        "threads": record.threads,
        "run_seconds": run_seconds(record),
        # A record holds 0 where these were not measured.
        "cpu_seconds_per_epoch": record.cpu_seconds_per_epoch or float("nan"),
        "peak_memory_mb": record.peak_memory_mb or float("nan"),
        "date": record.date,
        "error": record.error,
    }
