"""The files in `params/`, read and checked."""

import copy
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import NonNegativeInt

from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import kit_file, kit_names
from cbmlib.kit.support.settings import Recipe, Resources, Settings
from cbmlib.kit.support.text import read_yaml

Tree = dict[str, Any]
Section = TypeVar("Section", bound=Settings)


class Rule(Settings):
    """Settings for the models and data sets named; naming none means all."""

    models: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    set: Tree

    def matches(self, model_tags: list[str], dataset_tags: list[str]) -> bool:
        fits_model = not self.models or any(name.lower() in model_tags for name in self.models)
        fits_data = not self.datasets or any(name.lower() in dataset_tags for name in self.datasets)
        return fits_model and fits_data


class Arm(Settings):
    """One way of training: `regimes` (names or .py files) in order, and the settings in `set`.

    It is tested against the arm called `baseline`.
    """

    name: str
    label: str
    regimes: tuple[str, ...] = ()
    set: Tree = {}
    baseline: str = "conventional"
    published_as: str | None = None
    swept_from: str | None = None  # the arm of which this is one point
    sweep_point: Tree = {}  # its value of each swept setting, by dotted name

    def __init__(self, name: str, **fields: Any) -> None:
        if isinstance(regimes := fields.get("regimes"), list):  # A class stands for its name.
            fields["regimes"] = [getattr(regime, "name", regime) for regime in regimes]
        super().__init__(**{"name": name, "label": name} | fields)


class PlannedSeeds(Settings):
    datasets: tuple[str, ...]
    arms: tuple[str, ...]
    seeds: tuple[NonNegativeInt, ...]
    models: tuple[str, ...] = ()  # naming none means all

    def covers(self, model: str, dataset: str, arm: str) -> bool:
        asked = (model, self.models or [model]), (dataset, self.datasets), (arm, self.arms)
        return all(name.lower() in map(str.lower, names) for name, names in asked)


class Profile(Settings):
    name: str
    note: str
    evidence: bool
    seeds: tuple[NonNegativeInt, ...]
    needs_gpu: bool = False
    substitutes: dict[str, str] = {}
    datasets: dict[str, tuple[str, ...]] = {}
    rules: tuple[Rule, ...] = ()
    models: dict[str, tuple[str, ...]] = {}  # like `datasets`: by experiment, in place of its own


def read_params(path: Path) -> Tree:
    """Return a file of `params/`, parsed once for each content: a report asks for them hundreds of times."""
    return copy.deepcopy(_parsed(path, path.read_bytes()))


@lru_cache(maxsize=64)
def _parsed(path: Path, content: bytes) -> Tree:
    return read_yaml(path)


def load_profile(name: str) -> Profile:
    name, names = name.strip().lower(), kit_names("params/profiles", ".yaml")
    if name not in names:
        raise unknown("profile", name, names)
    path = kit_file(f"params/profiles/{name}.yaml")
    values = read_params(path)
    return Profile.parse(values | {"name": name, "rules": _rules(values, str(path))}, str(path))


def load_recipes() -> tuple[Rule, ...]:
    path = kit_file("params/recipes.yaml")
    return _recipes(path, path.read_bytes())


@lru_cache(maxsize=4)
def _recipes(path: Path, content: bytes) -> tuple[Rule, ...]:
    values = read_params(path)
    if others := values.keys() - {"rules"}:
        raise unknown("section", others.pop(), ["rules"], str(path))
    return _rules(values, str(path))


def load_arms() -> dict[str, Arm]:
    path = kit_file("params/arms.yaml")
    return dict(_arms(path, path.read_bytes()))


@lru_cache(maxsize=4)
def _arms(path: Path, content: bytes) -> dict[str, Arm]:
    return parse_named(Arm, read_params(path), str(path))


def parse_named(kind: type[Section], sections: object, where: str) -> dict[str, Section]:
    parsed = {}
    for name, values in _section(sections, f"each {kind.__name__.lower()}", where).items():
        named = {"name": str(name)} | _section(values, name, where)
        parsed[str(name)] = kind.parse(named, f"{where}, {name}")
    return parsed


def load_planned_seeds(profile: str) -> list[PlannedSeeds]:
    path = kit_file("params/plan.yaml")
    plans, profiles = read_params(path), kit_names("params/profiles", ".yaml")
    for name in plans:
        if name not in profiles:
            raise unknown("profile", name, profiles, str(path))
    return [PlannedSeeds.parse(line, str(path)) for line in _items(plans, profile, str(path))]


def dotted(tree: Mapping[str, Any]) -> Tree:
    """Return `tree` with its sections turned into names such as `cbm.grid`."""
    flat: Tree = {}
    for name, value in nested(tree).items():
        if isinstance(value, dict):
            flat |= {f"{name}.{option}": inner for option, inner in value.items()}
        else:
            flat[name] = value
    return flat


def nested(values: Mapping[str, Any], where: str = "") -> Tree:
    """Return `values` with dotted names such as `cbm.grid` turned into sections."""
    tree: Tree = {}
    for key, value in values.items():
        head, _, tail = str(key).strip().lower().partition(".")
        if not tail and not isinstance(value, Mapping):
            tree[head] = value
            continue
        section = _section(tree.setdefault(head, {}), head, where)
        options = {tail: value} if tail else value
        for name, inner in options.items():
            if str(name).lower() in section:
                raise UserError(f"{where}: '{head}.{name}' is given twice; keep one")
            section[str(name).lower()] = inner
    return tree


def merged(trees: Iterable[Mapping[str, Any]]) -> Tree:
    """Lay trees of settings over each other; a later one wins."""
    total: Tree = {}
    for tree in trees:
        for name, value in nested(tree).items():
            if isinstance(value, dict):
                total[name] = total.get(name, {}) | value
            else:
                total[name] = value
    return total


def check_tree(values: Mapping[str, Any], where: str) -> Tree:
    """Refuse an unknown or ill-typed setting, naming `where` it stands."""
    tree = nested(values, where)
    for name, value in tree.items():
        if name in REGISTRY:
            REGISTRY[name].Options.parse(_section(value, name, where), where, f"{name}.")
        elif name in ("model", "dataset"):
            raise unknown("setting", name, ["models", "datasets"], where)
        elif name in Recipe.model_fields:
            Recipe.parse({name: value}, where)
        elif name in Resources.model_fields:
            Resources.parse({name: value}, where)
        else:
            shown = f"{name}.{next(iter(value))}" if isinstance(value, dict) and value else name
            raise unknown("setting", shown, setting_names(), where)
    return tree


def setting_names() -> list[str]:
    options = [f"{name}.{field}" for name, kind in REGISTRY.items() for field in kind.Options.model_fields]
    fields = [*Recipe.model_fields, *Resources.model_fields]
    return [*(name for name in fields if name not in ("model", "dataset")), *options]


def _items(values: Tree, name: str, where: str) -> list[Tree]:
    listed = values.get(name) or []
    if not isinstance(listed, list):
        raise UserError(f"{where}: {name} should be a list, each item starting with '-'")
    return [_section(item, f"each item of {name}", where) for item in listed]


def _rules(values: Tree, where: str) -> tuple[Rule, ...]:
    rules = tuple(Rule.parse(rule, where) for rule in _items(values, "rules", where))
    for rule in rules:
        check_tree(rule.set, where)
    return rules


def _section(value: object, name: str, where: str) -> Tree:
    if not isinstance(value, dict):
        raise UserError(f"{where}: {name} should hold lines of the form 'name: value', got {value!r}")
    return value
