"""Tables of settings, which need no runs: Table 1, an experiment's arms, a data split."""

from contextlib import suppress
from dataclasses import replace

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design, make_design
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.reporting.captions import pair_label, seeds_text, settings_text
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe

_OPTIMISERS = {"sgd": "SGD", "adamax": "Adamax", "adamw": "AdamW"}


def hyperparameter_table(request: Request) -> Table:
    """Return Table 1: the settings that CBM's runs resolve to in this profile."""
    names = ["table2"] if request.models or request.datasets else ["table2", "table7", "table8", "table3"]
    first, *others = names
    request = replace(request, regimes=["cbm"], baseline=None)
    designs = [make_design(first, request)]
    for name in others:
        with suppress(UserError):  # A setting such as `width` does not apply to every task.
            designs.append(make_design(name, request))
    rows = {
        condition.pair: _hyperparameters(condition) for design in designs for condition in design.conditions
    }
    header = ["Model", "Data", "Pretrained", "Side", "Epochs", "Batch", "Optimiser", "Rate", "Rate drops"]
    header += ["Weight decay", "Maximum ratio", "Schedule", "Grid"]
    caption = (
        f"Generated from params/ for profile {request.profile.name}. "
        "The rate falls tenfold at the start of each epoch listed."
    )
    return Table("table1", "Table 1: hyperparameters", caption, header, list(rows.values()))


def arms_table(design: Design) -> Table:
    """Return each arm's regimes and their options, for the first model and data set."""
    first = design.conditions[0]
    rows = []
    for condition in design.conditions:
        if condition.pair == first.pair:
            parts = [f"{regime.name}: {settings_text(regime.options)}" for regime in condition.regimes]
            own = {name: value for name, value in condition.arm.set.items() if name in Recipe.model_fields}
            own |= (
                {"augmentation": condition.recipe.augmentation}
                if condition.recipe.augmentation != "none"
                else {}
            )
            parts += filter(None, [settings_text(own), condition.idle])
            rows.append([condition.arm.name, condition.arm.label, "; ".join(parts) or "plain training"])
    recipe = first.recipe
    caption = (
        f"The first arm: {recipe.epochs} epochs of {_OPTIMISERS[recipe.optimizer]} "
        f"at rate {recipe.learning_rate:g}, batch {recipe.batch_size}; "
        f"seeds {seeds_text(first.seeds or design.request.seeds)}."
    )
    return Table("arms", f"Arms for {pair_label(first)}", caption, ["Key", "Arm", "Settings"], rows)


def split_csv(dataset: Dataset) -> str:
    """Return which file is in which split."""
    rows = [
        [name, dataset.classes[label], str(split)]
        for name, label, split in zip(dataset.names, dataset.labels, dataset.splits, strict=True)
    ]
    return Table("split", "", "", ["file", "class", "split"], rows).csv()


def _hyperparameters(condition: Condition) -> list[str]:
    recipe, masking = condition.recipe, condition.regimes[0].options
    values = [
        condition.model_label,
        condition.dataset.label,
        "yes" if recipe.pretrained else "no",
        recipe.side,
        recipe.epochs,
    ]
    values += [
        recipe.batch_size,
        _OPTIMISERS[recipe.optimizer],
        f"{recipe.learning_rate:g}",
        condition.kind.rate_text(recipe),
    ]
    values += [f"{recipe.weight_decay:g}", masking["max_ratio"], masking["schedule"], masking["grid"]]
    return [str(value) for value in values]
