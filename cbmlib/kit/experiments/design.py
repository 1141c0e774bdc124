"""An experiment's cells with every setting resolved. This needs no data."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from cbmlib.kit.data.catalog import CATALOG, Entry, find_entry, own_data
from cbmlib.kit.experiments.params import (
    Arm,
    Experiment,
    Rule,
    Tree,
    load_arms,
    load_experiments,
    load_recipes,
    merged,
)
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.models import LABELS, VOLUME_MODELS, check_model_name
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.record import RegimeSpec
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.tasks import KINDS, task_kind
from cbmlib.kit.training.classifying import Classification

_LISTINGS = (".csv", ".tsv", ".yaml", ".yml")


@dataclass(frozen=True, eq=False)
class Condition:
    """One model, data set and arm. It takes a run for each seed."""

    dataset: Entry
    arm: Arm
    recipe: Recipe
    resources: Resources
    regimes: tuple[RegimeSpec, ...]

    @property
    def pair(self) -> tuple[str, str]:
        return self.recipe.model, self.dataset.name

    @property
    def kind(self) -> Classification:
        return task_kind(self.recipe.model)

    @property
    def model_label(self) -> str:
        name = LABELS.get(self.recipe.model, self.recipe.model)
        return name if self.recipe.width == 1 else f"{name} (width {self.recipe.width:g})"


@dataclass(frozen=True)
class Design:
    experiment: Experiment
    request: Request
    cells: list[Condition]
    stands_in_for: dict[str, list[str]]  # the paper's models and data sets, by their substitute


def make_design(name: str, request: Request) -> Design:
    experiments = load_experiments()
    if name not in experiments:
        raise unknown("experiment", name, experiments)
    experiment, profile = experiments[name], request.profile
    stands_in_for: dict[str, list[str]] = {}

    def with_substitutes(names: tuple[str, ...]) -> list[str]:
        for wanted in names:
            if (substitute := profile.substitutes.get(wanted, wanted)) != wanted:
                stands_in_for.setdefault(substitute, []).append(wanted)
        return list(dict.fromkeys(profile.substitutes.get(wanted, wanted) for wanted in names))

    default_models = with_substitutes(experiment.models)
    default_datasets = profile.datasets.get(name) or with_substitutes(experiment.datasets)
    for model in request.models:
        if f"{model}_3d" not in VOLUME_MODELS:
            check_model_name(model)
    if request.datasets:
        datasets = list(dict.fromkeys(find_entry(item, request.data_folder) for item in request.datasets))
    elif request.data and (
        not experiment.datasets or request.data.is_file() or request.data.suffix in _LISTINGS
    ):
        datasets = [own_data(request.data)]
    elif default_datasets:
        datasets = [find_entry(item, request.data_folder) for item in default_datasets]
    else:
        raise UserError(f"{name} needs your data: set DATA to a folder of class folders")
    for model in request.models:
        if task_kind(model).name != (wanted := task_kind(experiment.models[0]).name):
            raise UserError(f"model '{model}' does not fit {name}, which is {wanted}; set MODELS to another")

    rules = (*load_recipes(), *profile.rules)
    arms = _arms(experiment, request.regimes)
    pairs = {
        (_model_for(model, data), data): None
        for model in request.models or default_models
        for data in datasets
    }
    cells = [
        resolve(model, dataset, arm, rules, request.settings) for model, dataset in pairs for arm in arms
    ]
    return Design(experiment, request, cells, stands_in_for)


def resolve(model: str, dataset: Entry, arm: Arm, rules: tuple[Rule, ...], settings: Tree) -> Condition:
    """Apply the rules in order, then the user's settings, then those that define the arm."""
    model_tags = [model]
    if model not in LABELS:
        # A timm name with a tag, such as resnet18.a1_in1k, names a set of weights.
        pretrained = Recipe.parse(
            {"pretrained": settings.get("pretrained", "." in model or "weights" in settings)}
        )
        model_tags = [model, "timm_pretrained" if pretrained.pretrained else "timm"]
    dataset_tags = [dataset.kind, dataset.name if dataset.name in CATALOG else "own"]
    tree = merged(
        [*(rule.set for rule in rules if rule.matches(model_tags, dataset_tags)), settings, arm.set]
    )

    def part(kind: type[Recipe | Resources]) -> dict[str, Any]:
        return {name: value for name, value in tree.items() if name in kind.model_fields}

    recipe = Recipe.parse(part(Recipe) | {"model": model, "dataset": dataset.name})
    resources = Resources.parse(part(Resources))
    _check_fit(recipe, resources, dataset)
    regimes = tuple(
        RegimeSpec(
            name=name,
            options=REGISTRY[name]
            .Options.parse(tree.get(name, {}) | REGISTRY[name].options_from(resources), prefix=f"{name}.")
            .model_dump(mode="json"),
        )
        for name in arm.regimes
    )
    return Condition(dataset, arm, recipe, resources, regimes)


def _check_fit(recipe: Recipe, resources: Resources, dataset: Entry) -> None:
    """Refuse settings that would otherwise be ignored without a word."""
    model, scalable = recipe.model, recipe.model in ("resnet18", "wide_resnet", *VOLUME_MODELS)
    kind = task_kind(model)
    if recipe.augmentation not in kind.augmentations:
        choices = " or ".join(kind.augmentations)
        raise UserError(
            f"augmentation '{recipe.augmentation}' does not apply to {dataset.label}; use {choices}"
        )
    if recipe.width != 1 and not scalable:
        raise UserError(f"width does not apply to {model}; remove it")
    if recipe.pretrained and (scalable or model.endswith("_mini")):
        raise UserError(f"{model} has no pretrained weights; name a timm model, such as resnet18.a1_in1k")
    if resources.weights and not recipe.pretrained:
        raise UserError(f"weights is set but {model} trains from scratch; remove it, or set pretrained=true")
    for name in kind.unused_settings:
        if getattr(recipe, name) != Recipe.model_fields[name].default:
            raise UserError(f"{name} does not apply to {kind.name}; remove it")
    kind.check(recipe)


def _model_for(model: str, dataset: Entry) -> str:
    if dataset.kind == "volumes" and f"{model}_3d" in VOLUME_MODELS:
        return f"{model}_3d"
    if task_kind(model).data_kind != dataset.kind:
        fitting = next(kind for kind in KINDS if kind.data_kind == dataset.kind)
        models = ", ".join(fitting.models) or "resnet18 or any timm name"
        raise UserError(
            f"model '{model}' does not fit {dataset.label}, which is for {fitting.name}; "
            f"set MODELS to {models} in a target of that task"
        )
    return model


def _arms(experiment: Experiment, asked: list[str]) -> list[Arm]:
    known, own = load_arms(), list(experiment.arms)
    if sweep := experiment.sweep:
        for value in sweep.values:
            name = f"{sweep.setting.rpartition('.')[2]}_{value:g}"
            settings = merged([sweep.set, {sweep.setting: value}])
            known[name] = Arm(
                name=name, label=f"{sweep.label} {value:g}", regimes=("cbm",), set=settings, sweep_value=value
            )
            own.append(name)
    for values in product(*experiment.search.values()) if experiment.search else ():
        point = dict(zip(experiment.search, values, strict=True))
        name = ", ".join(f"{setting} {value:g}" for setting, value in point.items())
        known[name] = Arm(
            name=name, label=name, regimes=("cbm",), set=merged([point, {"evaluate_on": "validation"}])
        )
        own.append(name)
    arms = [known.get(name) or _combined_arm(name, known) for name in asked or own]
    for arm in arms:
        for regime in arm.regimes:
            if regime not in REGISTRY:
                raise unknown("regime", regime, REGISTRY, f"arm '{arm.name}'")
        if len(set(arm.regimes)) < len(arm.regimes):
            raise UserError(f"REGIMES: '{arm.name}' applies one regime twice; keep one")
    return arms


def _combined_arm(name: str, known: dict[str, Arm]) -> Arm:
    parts = []
    for part in name.split("+"):
        if part not in known and part not in REGISTRY:
            raise unknown("regime", part, {*known, *REGISTRY}, "REGIMES")
        parts.append(known.get(part) or Arm(name=part, label=REGISTRY[part].label or part, regimes=(part,)))
    return Arm(
        name=name,
        label=" + ".join(part.label for part in parts),
        regimes=tuple(regime for part in parts for regime in part.regimes),
        set=merged(part.set for part in parts),
    )
