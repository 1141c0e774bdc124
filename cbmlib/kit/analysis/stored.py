"""Every stored run of a profile, with no experiment in mind. A record does not hold the name of its arm."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from cbmlib.kit.analysis.frames import by_epoch, row_of, settings_of, with_scores_first
from cbmlib.kit.data.catalog import CATALOG, Entry
from cbmlib.kit.experiments.arms import value_text
from cbmlib.kit.experiments.condition import resolve
from cbmlib.kit.experiments.identity import all_records
from cbmlib.kit.experiments.params import dotted, load_arms, load_profile, load_recipes
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import kit_names, users_path
from cbmlib.kit.task_kinds import task_kind

Texts = dict[str, str]  # settings by dotted name, each as text


def load_runs(
    results: str | Path = "results",
    profile: str = "cpu",
    history: bool = False,
    *,
    settings: bool = False,
    fresh: bool = False,
) -> pd.DataFrame:
    """Return a row for each run of a profile: those in `results`, and unless `fresh` the committed ones.

    `regime` names the arm, with the settings that tell it from the arm's other runs. Only a run whose
    `status` is finished has scores. With `history` there is a row for each epoch. With `settings`, each
    setting gets a column of its own.
    """
    folder = users_path(results)
    if not folder.is_dir() and results != "results":
        raise UserError(f"{folder}: no such folder; name the one that RESULTS named, such as results")
    if not (folder / profile).is_dir():
        profile = load_profile(profile).name
    stored = all_records(Store(folder / profile / "runs"), profile, fresh)
    records = list({record.run.key: record for record in stored}.values())
    rows = []
    for record, name in zip(records, _names(records, profile), strict=True):
        recipe = record.run.recipe
        identity = {"model": recipe.model, "dataset": recipe.dataset, "arm": name, "seed": record.run.seed}
        rows.append(identity | {"regime": name} | row_of(record) | {"settings": settings_of(record.run)})
    empty = pd.DataFrame(columns=["regime", *row_of(None), "settings"])
    runs = with_scores_first(pd.DataFrame(rows) if rows else empty, ["accuracy"])
    runs = runs.sort_values(["model", "dataset", "arm", "seed", "key"], ignore_index=True)
    if history:
        runs = by_epoch(runs)
    return runs.join(pd.DataFrame(list(runs.settings))) if settings else runs


def _names(records: list[Record], profile: str) -> list[str]:
    """Name each run by the kit's arm that fits it best, and by what tells it from that arm's other runs."""
    arms, rules = load_arms(), load_recipes()
    if profile in kit_names("params/profiles", ".yaml"):
        rules += load_profile(profile).rules

    @cache
    def usual_settings(model: str, dataset: str, regimes: tuple[str, ...]) -> dict[str, Texts]:
        data_kind: Any = task_kind(model).data_kind
        entry = CATALOG.get(dataset) or Entry(dataset, dataset, data_kind, path=Path(dataset))
        found = {}
        for arm in (arm for arm in arms.values() if arm.regimes == regimes):
            with suppress(UserError):  # The arm does not apply to this model.
                found[arm.name] = _texts(settings_of(resolve(model, entry, arm, rules, {})))
        return found

    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: record.date):
        run = record.run
        own, regimes = _texts(settings_of(run)), tuple(regime.name for regime in run.regimes)
        usual = usual_settings(run.recipe.model, run.recipe.dataset, regimes)
        fitting = [name for name in usual if not _differing(_texts(dotted(arms[name].set)), own)]
        arm = min(fitting, key=lambda name: len(_differing(own, usual[name])), default="+".join(regimes))
        own |= {f"{name}_hash": digest[:6] for name, digest in run.inputs.items()}
        groups[run.recipe.model, run.recipe.dataset, arm].append((run.key, own, usual.get(arm, {})))

    names = {}
    for (_, _, arm), members in groups.items():
        # The latest data, weights and regime files are the usual ones.
        latest = {name: text for name, text in members[-1][1].items() if name.endswith("_hash")}
        for key, own, as_usual in members:
            unusual = _differing(own, as_usual | latest).items()
            telling = [f"{n}={text}" for n, text in unusual if any(m[1].get(n) != text for m in members)]
            names[key] = f"{arm or 'conventional'} {', '.join(telling)}".strip()
    return [names[record.run.key] for record in records]


def _differing(settings: Texts, others: Texts) -> Texts:
    return {name: text for name, text in settings.items() if others.get(name) != text}


def _texts(settings: dict[str, Any]) -> Texts:
    return {name: value_text(value) for name, value in settings.items()}
