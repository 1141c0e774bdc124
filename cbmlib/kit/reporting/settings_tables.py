"""Tables of settings, which need no runs: Table 1, an experiment's arms, a data split."""

from dataclasses import replace

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.experiments.design import Condition, Design, make_design
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.reporting.captions import pair_label, settings_text
from cbmlib.kit.reporting.formats import Table

_OPTIMISERS = {"sgd": "SGD", "adamax": "Adamax", "adamw": "AdamW"}


def hyperparameter_table(request: Request) -> Table:
    """Return Table 1: the settings that CBM's runs resolve to in this profile."""
    names = ["table2"] if request.models or request.datasets else ["table2", "table7", "table8", "table3"]
    designs = [make_design(name, replace(request, regimes=["cbm"])) for name in names]
    rows = {cell.pair: _hyperparameters(cell) for design in designs for cell in design.cells}
    header = ["Model", "Data", "Pretrained", "Side", "Epochs", "Batch", "Optimiser", "Rate", "Rate drops"]
    header += ["Weight decay", "Maximum ratio", "Schedule", "Grid"]
    caption = (
        f"Generated from params/ for profile {request.profile.name}. "
        "The rate falls tenfold at the start of each epoch listed."
    )
    return Table("table1", "Table 1: hyperparameters", caption, header, list(rows.values()))


def arms_table(design: Design) -> Table:
    """Return each arm's regimes and their options, for the first model and data set."""
    first = design.cells[0]
    rows = []
    for cell in design.cells:
        if cell.pair == first.pair:
            parts = [f"{regime.name}: {settings_text(regime.options)}" for regime in cell.regimes]
            parts += [f"augmentation={cell.recipe.augmentation}"] * (cell.recipe.augmentation != "none")
            rows.append([cell.arm.name, cell.arm.label, "; ".join(parts) or "plain training"])
    recipe = first.recipe
    caption = (
        f"{recipe.epochs} epochs of {_OPTIMISERS[recipe.optimizer]} at rate {recipe.learning_rate:g}, "
        f"batch {recipe.batch_size}; seeds {', '.join(map(str, design.request.seeds))}."
    )
    return Table("arms", f"Arms for {pair_label(first)}", caption, ["Key", "Arm", "Settings"], rows)


def split_csv(dataset: Dataset) -> str:
    """Return which file is in which split."""
    rows = [
        [name, dataset.classes[label], str(split)]
        for name, label, split in zip(dataset.names, dataset.labels, dataset.splits, strict=True)
    ]
    return Table("split", "", "", ["file", "class", "split"], rows).csv()


def _hyperparameters(cell: Condition) -> list[str]:
    recipe, masking = cell.recipe, cell.regimes[0].options
    values = [
        cell.model_label,
        cell.dataset.label,
        "yes" if recipe.pretrained else "no",
        recipe.side,
        recipe.epochs,
    ]
    values += [
        recipe.batch_size,
        _OPTIMISERS[recipe.optimizer],
        f"{recipe.learning_rate:g}",
        cell.kind.rate_text(recipe),
    ]
    values += [f"{recipe.weight_decay:g}", masking["max_ratio"], masking["schedule"], masking["grid"]]
    return [str(value) for value in values]
