"""One model, data set and arm, with every setting resolved. This needs no data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from cbmlib.kit.classification.kind import Classification
from cbmlib.kit.data.catalog import CATALOG, Entry
from cbmlib.kit.experiments.params import Arm, Rule, Tree, dotted, merged
from cbmlib.kit.models import LABELS, VOLUME_MODELS
from cbmlib.kit.regimes import REGISTRY, Context, Regime, build_regime
from cbmlib.kit.store.record import RegimeSpec
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.task_kinds import task_kind


@dataclass(frozen=True, eq=False)
class Condition:
    """What one cell of a results table measures. It takes a run for each seed."""

    dataset: Entry
    arm: Arm
    recipe: Recipe
    resources: Resources
    regimes: tuple[RegimeSpec, ...]
    seeds: tuple[int, ...] = ()  # those that the command runs
    planned_seeds: tuple[int, ...] = ()  # those that a verdict needs, and the only ones that it uses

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

    @property
    def stand_in_context(self) -> Context:
        """What its regimes are told when they are tried without data."""
        recipe, kind = self.recipe, self.kind
        return Context(recipe, 2, 2, kind.shape(recipe), torch.device("cpu"), detection=kind.has_boxes)

    def build_regimes(self) -> list[Regime]:
        return [
            build_regime(regime.name, regime.all_options, self.stand_in_context) for regime in self.regimes
        ]

    @cached_property
    def idle(self) -> str:
        """Why a regime of the arm changes nothing in any epoch; empty if each of them acts."""
        reasons = {regime.label or regime.name: regime.idle_reason() for regime in self.build_regimes()}
        return "; ".join(f"{label} does not act: {reason}" for label, reason in reasons.items() if reason)

    def settings_in_effect(self) -> Tree:
        """Return each setting that bears on the runs, by dotted name."""
        recipe, regimes = self.recipe, [(REGISTRY[r.name], r.all_options) for r in self.regimes]
        bears = {
            "momentum": recipe.optimizer == "sgd" or self.kind.has_boxes or self.kind.pretrains,
            "side": self.dataset.kind != "volumes",
            "volume_shape": self.dataset.kind == "volumes",
            "volume_fit": self.dataset.kind == "volumes",
            "rate_drops": recipe.rate_schedule == "step",
            "normalisation": recipe.pretrained,
            "reference_epochs": bool(regimes) or self.kind.pretrains,
            "warmup_epochs": not any(kind.replaces_warmup for kind, _ in regimes),
            "similarity_file": any(kind.similarity_source(options) for kind, options in regimes),
        }
        bears |= dict.fromkeys(
            (n for n in Recipe.model_fields if n.startswith("probe_")), self.kind.pretrains
        )
        for kind, options in regimes:
            bears |= {f"{kind.name}.{name}": False for name in kind.unused_options(options)}
        values = dict(recipe) | dict(self.resources) | dotted({k.name: options for k, options in regimes})
        return {name: value for name, value in values.items() if bears.get(name, True)}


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
    usual = merged(rule.set for rule in rules if rule.matches(model_tags, dataset_tags))
    if native := dataset.native_shape:
        usual["volume_shape"] = list(map(min, native, usual.get("volume_shape", native)))
        usual["volume_fit"] = "resize"
    tree = merged([usual, settings, arm.set])

    def part(kind: type[Recipe | Resources]) -> dict[str, Any]:
        return {name: value for name, value in tree.items() if name in kind.model_fields}

    recipe = Recipe.parse(part(Recipe) | {"model": model, "dataset": dataset.name})
    resources = Resources.parse(part(Resources))
    _check_fit(recipe, resources, dataset, arm)
    regimes = []
    for name in arm.regimes:
        given = tree.get(name, {}) | REGISTRY[name].options_from(resources)
        options = REGISTRY[name].Options.parse(given, prefix=f"{name}.")
        regimes.append(RegimeSpec(name=name, options=options.model_dump(mode="json")))
    return Condition(dataset, arm, recipe, resources, tuple(regimes))


def _check_fit(recipe: Recipe, resources: Resources, dataset: Entry, arm: Arm) -> None:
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
    for name in arm.regimes:
        if REGISTRY[name].pretrains != kind.pretrains:
            raise UserError(f"regime '{name}' cannot apply to {kind.name}; remove it from REGIMES")
    if kind.pretrains and len(arm.regimes) > 1:
        raise UserError(f"REGIMES: '{arm.name}' joins two ways of pre-training; keep one")
    kind.check(recipe)
