"""One model, data set and arm, with every setting resolved. This needs no data."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cbmlib.kit.data.catalog import Entry
from cbmlib.kit.experiments.params import Arm, Rule, Tree, dotted, merged
from cbmlib.kit.models import LABELS, VOLUME_MODELS
from cbmlib.kit.regimes import REGISTRY, Regime, build_regime
from cbmlib.kit.store.record import RegimeSpec, Run
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.task_kinds import task_kind
from cbmlib.kit.training.kind import TaskKind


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
    any_precision: bool = False  # A run in another precision counts too, since the user has named none.

    @property
    def pair(self) -> tuple[str, str]:
        return self.recipe.model, self.dataset.name

    @property
    def kind(self) -> TaskKind:
        return task_kind(self.recipe.model)

    @property
    def is_frozen(self) -> bool:
        """Whether only the last layer is fitted, which makes it a baseline and no way of masking."""
        return self.recipe.fit_head == "only"

    @property
    def model_label(self) -> str:
        name = LABELS.get(self.recipe.model, self.recipe.model)
        return name if self.recipe.width == 1 else f"{name} (width {self.recipe.width:g})"

    @property
    def column(self) -> str:
        return f"{self.model_label}, {self.dataset.label}"

    def build_regimes(self) -> list[Regime]:
        """Build them without data, which shows options that do not fit."""
        context = self.kind.context(self.recipe)
        return [build_regime(regime.name, regime.all_options, context) for regime in self.regimes]

    @cached_property
    def idle(self) -> str:
        """Why a regime of the arm changes nothing in any epoch; empty if each of them acts."""
        reasons = {regime.label or regime.name: regime.idle_reason() for regime in self.build_regimes()}
        return "; ".join(f"{label} does not act: {reason}" for label, reason in reasons.items() if reason)

    def settings_in_effect(self) -> Tree:
        """Return each setting that bears on the runs, by dotted name."""
        values = dict(self.recipe) | dict(self.resources)
        without_effect = self.kind.settings_without_effect(self.recipe, bool(self.regimes))
        reads_similarity = False
        for spec in self.regimes:
            regime, options = REGISTRY[spec.name], spec.all_options
            values |= dotted({spec.name: options})
            without_effect.update(f"{spec.name}.{name}" for name in regime.unused_options(options))
            if regime.replaces_warmup:
                without_effect.add("warmup_epochs")
            if regime.similarity_source(options):
                reads_similarity = True
        if not reads_similarity:
            without_effect.add("similarity_file")
        return {name: value for name, value in values.items() if name not in without_effect}


def setup_of(item: Run | Condition) -> Hashable:
    """Return all of a run's identity but its seed, its precision and the hashes of its inputs."""
    return item.recipe, json.dumps([(regime.name, regime.options) for regime in item.regimes], sort_keys=True)


def resolve(model: str, dataset: Entry, arm: Arm, rules: tuple[Rule, ...], settings: Tree) -> Condition:
    """Apply the rules in order, then the user's settings, then those that define the arm."""
    dataset_tags = [dataset.kind, "own" if dataset.path else dataset.name]
    usual = merged(rule.set for rule in rules if rule.matches(model_tags(model, settings), dataset_tags))
    if native := dataset.native_shape:
        usual["volume_shape"] = list(map(min, native, usual.get("volume_shape", native)))
        usual["volume_fit"] = "resize"
    tree = merged([usual, settings, arm.set])

    def part(kind: type[Recipe | Resources]) -> dict[str, Any]:
        return {name: value for name, value in tree.items() if name in kind.model_fields}

    recipe = Recipe.parse(part(Recipe) | {"model": model, "dataset": dataset.name})
    resources = Resources.parse(part(Resources))
    _check_model_settings(recipe, resources)
    if recipe.evaluate_on == "validation" and "evaluate_on" in task_kind(model).unused_settings:
        raise UserError(
            f"{task_kind(model).name} has no validation scores, so a sweep would score every value on the "
            'test set; if nothing is to be chosen by it, add SET="evaluate_on=test"'
        )
    task_kind(model).check(recipe, arm.regimes)
    regimes = []
    for name in arm.regimes:
        given = tree.get(name, {}) | REGISTRY[name].options_from(resources)
        options = REGISTRY[name].Options.parse(given, prefix=f"{name}.")
        regimes.append(RegimeSpec(name=name, options=options.model_dump(mode="json")))
    return Condition(dataset, arm, recipe, resources, tuple(regimes))


def model_tags(model: str, settings: Tree) -> list[str]:
    """Return the names by which a rule can mean this model."""
    if model in LABELS:
        return [model]
    # A timm name with a tag, such as resnet18.a1_in1k, names a set of weights.
    names_weights = "." in model or "weights" in settings
    pretrained = Recipe.parse({"pretrained": settings.get("pretrained", names_weights)}).pretrained
    return [model, "timm_pretrained" if pretrained else "timm"]


def _check_model_settings(recipe: Recipe, resources: Resources) -> None:
    """Refuse settings that would otherwise be ignored without a word."""
    model = recipe.model
    scalable = model in ("resnet18", "wide_resnet", *VOLUME_MODELS)
    if recipe.width != 1 and not scalable:
        raise UserError(f"width does not apply to {model}; remove it")
    if recipe.pretrained and (scalable or model.endswith("_mini")):
        raise UserError(f"{model} has no pretrained weights; name a timm model, such as resnet18.a1_in1k")
    if (recipe.fit_head != "none" or recipe.freeze_statistics) and not recipe.pretrained:
        raise UserError(
            f"{model} trains from scratch, but the arm frozen, fit_head and freeze_statistics need "
            "a pretrained model; remove them, or set MODELS to one such as resnet18.a1_in1k"
        )
    if resources.weights and not recipe.pretrained:
        raise UserError(f"weights is set but {model} trains from scratch; remove it, or set pretrained=true")
