"""Tables of settings, which need no runs: Table 1, an experiment's arms, a data split."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from cbmlib.kit.analysis.comparisons import pair_label
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design, make_design
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.reporting.captions import seeds_text, settings_text
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe

_OPTIMISERS = {"sgd": "SGD", "adamax": "Adamax", "adamw": "AdamW"}


def hyperparameter_table(request: Request) -> Table:
    """Return Table 1: the settings that CBM's runs resolve to in this profile."""
    request = replace(request, regimes=["cbm"], baseline=None)
    conditions = list(make_design("table2", request).conditions)
    if not request.models and not request.datasets:
        for name in ("table7", "table8", "table3"):
            with suppress(UserError):  # A setting such as `width` does not apply to every task.
                conditions += make_design(name, request).conditions
    by_pair = {condition.pair: _hyperparameters(condition) for condition in conditions}
    description = (
        f"Generated from params/ for profile {request.profile.name}. "
        "The rate falls tenfold at the start of each epoch listed."
    )
    header = list(by_pair[conditions[0].pair])
    rows = [list(map(str, values.values())) for values in by_pair.values()]
    return Table("table1", "Table 1: hyperparameters", description, header, rows)


def arms_table(design: Design) -> Table:
    """Return each arm's regimes and their options, for the first model and data set."""
    first = design.conditions[0]
    rows = [
        [condition.arm.name, condition.arm.label, _arm_settings(condition)]
        for condition in design.conditions
        if condition.pair == first.pair
    ]
    recipe = first.recipe
    description = (
        f"The first arm: {recipe.epochs} epochs of {_OPTIMISERS[recipe.optimizer]} "
        f"at rate {recipe.learning_rate:g}, batch {recipe.batch_size}; "
        f"seeds {seeds_text(first.seeds or design.request.seeds)}."
    )
    return Table("arms", f"Arms for {pair_label(first)}", description, ["Key", "Arm", "Settings"], rows)


def split_csv(dataset: Dataset, splits: Iterable[str] | None = None) -> str:
    """Return which file is in which split: in the data set's own, unless `splits` are given."""
    if splits is None:
        splits = dataset.splits
    rows = [
        [name, dataset.classes[label], str(split)]
        for name, label, split in zip(dataset.names, dataset.labels, splits, strict=True)
    ]
    return Table("split", "", "", ["file", "class", "split"], rows).csv()


def _arm_settings(condition: Condition) -> str:
    parts = [f"{regime.name}: {settings_text(regime.options)}" for regime in condition.regimes]
    of_recipe = {name: value for name, value in condition.arm.set.items() if name in Recipe.model_fields}
    if condition.recipe.augmentation != "none":
        of_recipe["augmentation"] = condition.recipe.augmentation
    parts += [settings_text(of_recipe), condition.idle]
    return "; ".join(part for part in parts if part) or "plain training"


def _hyperparameters(condition: Condition) -> dict[str, object]:
    recipe = condition.recipe
    masking = condition.regimes[0].options
    return {
        "Model": condition.model_label,
        "Data": condition.dataset.label,
        "Pretrained": "yes" if recipe.pretrained else "no",
        "Side": recipe.side,
        "Epochs": recipe.epochs,
        "Batch": recipe.batch_size,
        "Optimiser": _OPTIMISERS[recipe.optimizer],
        "Rate": f"{recipe.learning_rate:g}",
        "Rate drops": condition.kind.rate_text(recipe),
        "Weight decay": f"{recipe.weight_decay:g}",
        "Maximum ratio": masking["max_ratio"],
        "Schedule": masking["schedule"],
        "Grid": masking["grid"],
    }
