"""Runs as pandas DataFrames."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from cbmlib.kit.analysis.scores import score_of
from cbmlib.kit.data.catalog import CATALOG, Entry
from cbmlib.kit.experiments.arms import value_text
from cbmlib.kit.experiments.condition import resolve
from cbmlib.kit.experiments.identity import Basis, run_of
from cbmlib.kit.experiments.params import dotted, load_arms, load_profile, load_recipes
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record, Run
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import kit_names, project_folder
from cbmlib.kit.task_kinds import task_kind

_LEADING = ["key", "model", "dataset", "regime", "seed", "status"]


def load_runs(results: str | Path = "results", profile: str = "cpu", history: bool = False) -> pd.DataFrame:
    """Return a row for each stored run of a profile, with its metrics and settings as columns.

    `regime` names the arm, with the settings that tell it from the arm's other runs.
    `status` is finished, paused or failed; only a finished run has metrics.
    With `history` there is a row for each epoch of each run,
    which holds that epoch's values in place of the final metrics.
    """
    folder = project_folder() / Path(results).expanduser()
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder; name the one that RESULTS named, such as results")
    name = profile if (folder / profile).is_dir() else load_profile(profile).name
    store = Store(folder / name / "runs")
    records = list((store.paused() | store.records()).values())
    rows = []
    for record, regime in zip(records, _arm_names([record.run for record in records], name), strict=True):
        run = record.run
        row: dict[str, Any] = {
            "key": run.key,
            "model": run.recipe.model,
            "dataset": run.recipe.dataset,
            "regime": regime,
        }
        row |= {"seed": run.seed, "status": _status(record)}
        about = {"epochs_done": len(record.history), "regimes": "+".join(r.name for r in run.regimes)}
        about |= _settings(run) | {"data_hash": run.inputs.get("data", "")}
        about |= {"hardware": record.hardware, "date": record.date, "error": record.error}
        for values in record.history if history else [record.metrics]:
            rows.append(row | values | {name: value for name, value in about.items() if name not in values})
    frame = pd.DataFrame(rows, columns=None if rows else [*_LEADING, *["epoch"] * history, "accuracy"])
    metrics = dict.fromkeys(name for record in records for name in record.metrics if name in frame)
    frame = frame[list(dict.fromkeys([*_LEADING, *["epoch"] * history, *metrics, *frame.columns]))]
    frame = frame.astype({"epoch": int}) if history else frame
    return frame.sort_values(["model", "dataset", "regime", "seed", "key"], kind="stable", ignore_index=True)


def runs_frame(results: Results) -> pd.DataFrame:
    """Return a row for each run of an experiment that is finished, paused or failed."""
    rows = [
        [*result.condition.pair, result.condition.arm.name, seed, _status(record), len(record.history)]
        + [score_of(record, metric) for metric in results.metrics]
        + [record.run.key]
        for result in results.conditions
        for seed, ended in result.runs.items()
        if (record := ended or result.paused.get(seed))
    ]
    columns = ["model", "dataset", "arm", "seed", "status", "epochs_done", *results.metrics, "key"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(results.metrics, float))


def _status(record: Record) -> str:
    return "finished" if record.is_finished else "paused" if record.error is None else "failed"


def _settings(run: Run) -> dict[str, Any]:
    options = dotted({r.name: r.all_options if r.name in REGISTRY else r.options for r in run.regimes})
    # Tuples, unlike lists, can be grouped by.
    values = {n: tuple(v) if isinstance(v, list) else v for n, v in (dict(run.recipe) | options).items()}
    return {name: value for name, value in values.items() if name not in _LEADING} | {
        "precision": run.precision
    }


def _arm_names(runs: list[Run], profile: str) -> list[str]:
    """Name each run by the kit's arm that fits it, and by what tells it from that arm's other runs."""
    known = profile in kit_names("params/profiles", ".yaml")
    arms, rules = load_arms().values(), (*load_recipes(), *(load_profile(profile).rules if known else ()))

    @cache
    def usual_settings(model: str, dataset: str, regimes: tuple[str, ...]) -> dict[str, dict[str, str]]:
        kind: Any = task_kind(model).data_kind
        entry, found = CATALOG.get(dataset) or Entry(dataset, dataset, kind), {}
        for arm in (arm for arm in arms if arm.regimes == regimes):
            with suppress(UserError):  # The arm does not apply to this model.
                condition = resolve(model, entry, arm, rules, {})
                basis = Basis("bf16" if condition.resources.precision == "bf16" else "fp32", {})
                found[arm.name] = _texts(_settings(run_of(condition, 0, basis)))
        return found

    defining, described = {arm.name: _texts(dotted(arm.set)) for arm in arms}, []
    values: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for run in runs:
        regimes = tuple(regime.name for regime in run.regimes)
        own = _texts(_settings(run)) | {f"{name}_hash": digest[:6] for name, digest in run.inputs.items()}
        usual = usual_settings(run.recipe.model, run.recipe.dataset, regimes)
        fitting = [name for name in usual if defining[name].items() <= own.items()]
        # Of arms that differ only by name, such as cbm and linear_repeat, the first.
        name = min(fitting, key=lambda name: len(own.items() - usual[name].items()), default="")
        group = run.recipe.model, run.recipe.dataset, name or "+".join(regimes) or "conventional"
        described.append((group, {n: text for n, text in own.items() if usual.get(name, {}).get(n) != text}))
        for setting, text in own.items():
            values[(*group, setting)].add(text)
    names = []
    for group, unusual in described:
        telling = [
            f"{setting}={text}" for setting, text in unusual.items() if len(values[(*group, setting)]) > 1
        ]
        names.append(f"{group[2]} {', '.join(telling)}".strip())
    return names


def _texts(settings: dict[str, Any]) -> dict[str, str]:
    return {name: value_text(value) for name, value in settings.items()}
