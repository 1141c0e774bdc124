"""Naming stored runs by the kit's arms. A record holds its settings, but not the arm that asked for it."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from cbmlib.kit.data.catalog import CATALOG, Entry
from cbmlib.kit.experiments.arms import value_text
from cbmlib.kit.experiments.condition import resolve
from cbmlib.kit.experiments.identity import Basis, run_of
from cbmlib.kit.experiments.params import Arm, Rule, dotted, load_arms, load_profile, load_recipes
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.record import Run
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import kit_names
from cbmlib.kit.task_kinds import task_kind

Texts = dict[str, str]  # settings by dotted name, each as text


class _Group(NamedTuple):
    model: str
    dataset: str
    arm: str


def settings_of(run: Run) -> dict[str, Any]:
    """Return a run's settings by dotted name, but for its model and data set."""
    options = {r.name: r.all_options if r.name in REGISTRY else r.options for r in run.regimes}
    settings = dict(run.recipe) | dotted(options) | {"precision": run.precision}
    del settings["model"], settings["dataset"]
    # Tuples, unlike lists, can be grouped by.
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}


def run_names(runs: list[Run], profile: str) -> list[str]:
    """Name each run by the kit's arm that fits it, and by what tells it from that arm's other runs."""
    arms = load_arms()
    rules = load_recipes()
    if profile in kit_names("params/profiles", ".yaml"):
        rules += load_profile(profile).rules

    @cache
    def usual_settings(model: str, dataset: str, regimes: tuple[str, ...]) -> dict[str, Texts]:
        candidates = [arm for arm in arms.values() if arm.regimes == regimes]
        return _settings_by_arm(model, dataset, candidates, rules)

    described = []
    values_met: dict[tuple[_Group, str], set[str]] = defaultdict(set)
    for run in runs:
        regimes = tuple(regime.name for regime in run.regimes)
        hashes = {f"{name}_hash": digest[:6] for name, digest in run.inputs.items()}
        own = _texts(settings_of(run)) | hashes
        usual = usual_settings(run.recipe.model, run.recipe.dataset, regimes)
        arm = _nearest_arm(own, usual, arms)
        group = _Group(run.recipe.model, run.recipe.dataset, arm or "+".join(regimes) or "conventional")
        described.append((group, _differing(own, usual.get(arm, {}))))
        for setting, text in own.items():
            values_met[group, setting].add(text)

    names = []
    for group, unusual in described:
        telling = [f"{name}={text}" for name, text in unusual.items() if len(values_met[group, name]) > 1]
        names.append(f"{group.arm} {', '.join(telling)}".strip())
    return names


def _settings_by_arm(model: str, dataset: str, arms: list[Arm], rules: tuple[Rule, ...]) -> dict[str, Texts]:
    """Return the settings that each of `arms` has when the user changes none."""
    data_kind: Any = task_kind(model).data_kind
    entry = CATALOG.get(dataset) or Entry(dataset, dataset, data_kind)
    found = {}
    for arm in arms:
        with suppress(UserError):  # The arm does not apply to this model.
            condition = resolve(model, entry, arm, rules, {})
            basis = Basis("bf16" if condition.resources.precision == "bf16" else "fp32", {})
            found[arm.name] = _texts(settings_of(run_of(condition, 0, basis)))
    return found


def _nearest_arm(own: Texts, usual: dict[str, Texts], arms: dict[str, Arm]) -> str:
    """Of the arms whose defining settings the run has, return the first that differs least; else ""."""
    fitting = [name for name in usual if not _differing(_texts(dotted(arms[name].set)), own)]
    return min(fitting, key=lambda name: len(_differing(own, usual[name])), default="")


def _differing(settings: Texts, others: Texts) -> Texts:
    return {name: text for name, text in settings.items() if others.get(name) != text}


def _texts(settings: dict[str, Any]) -> Texts:
    return {name: value_text(value) for name, value in settings.items()}
