"""What a plan must download and store, and fetching that ahead of time."""

import math
import shutil
from collections.abc import Iterable
from pathlib import Path

from cbmlib.kit.data.catalog import find_folder, is_present
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.cost import expected_size
from cbmlib.kit.models.weights import NAME_ENCODER, find_weights, weights_download
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.errors import UserError, raise_problems


def downloads(condition: Condition, data: Path) -> dict[str, float]:
    """Return the megabytes of each thing that `condition` lacks; 0 for what must be fetched by hand."""
    entry, lacking = condition.dataset, {}
    if not is_present(entry, data):
        by_hand = "" if entry.archives else f" (by hand, from kaggle.com/datasets/{entry.kaggle})"
        lacking[entry.label + by_hand] = sum(archive.megabytes for archive in entry.archives)
    for model, given in _pretrained(condition):
        try:
            lacking.update(filter(None, [weights_download(model, data, given)]))
        except UserError:
            lacking[f"the weights of {model} (by hand)"] = 0
    return lacking


def disk_megabytes(condition: Condition, data: Path) -> float:
    """Return the room that the decoded data takes, and a download with its unpacked copy."""
    entry, recipe = condition.dataset, condition.recipe
    sample = {
        "images": 3 * entry.stored_side(recipe.side) ** 2,
        "volumes": 4 * math.prod(recipe.volume_shape),
    }
    packed = 0 if is_present(entry, data) else sum(archive.megabytes for archive in entry.archives)
    return sum(expected_size(condition)) * sample.get(entry.kind, 0) / 1e6 + 2 * packed


def fetch(conditions: Iterable[Condition], data: Path) -> None:
    """Put all the data and weights of `conditions` under `data`, going on past what cannot be had."""
    conditions, problems = list(conditions), []
    for entry in dict.fromkeys(
        condition.dataset
        for condition in conditions
        if condition.dataset.archives or condition.dataset.kaggle
    ):
        try:
            say(f"{entry.label}: {find_folder(entry, data)}")
        except UserError as error:
            problems.append(str(error))
    for model, given in dict.fromkeys(pair for condition in conditions for pair in _pretrained(condition)):
        try:
            say(f"{model}: {_weights_under(data, model, given)}")
        except UserError as error:
            problems.append(str(error))
    raise_problems("not everything could be fetched", problems)
    say(f"Everything is in {data}. Copy that folder to the other machine, and set DATA to it there.")


def _pretrained(condition: Condition) -> list[tuple[str, str | None]]:
    sources = [REGISTRY[regime.name].similarity_source(regime.options) for regime in condition.regimes]
    models = [(condition.recipe.model, condition.resources.weights)] if condition.recipe.pretrained else []
    return [*models, (NAME_ENCODER, None)] if "names" in sources else models


def _weights_under(data: Path, model: str, given: str | None) -> Path:
    found = find_weights(model, data, given)
    if given or found.is_relative_to(data / "weights"):
        return found
    # Out of the hub's own cache, which stays on this machine.
    folder = data / "weights" / ("minilm" if model == NAME_ENCODER else model.removeprefix("timm/"))
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.copytree(found if found.is_dir() else found.parent, partial, dirs_exist_ok=True)
    return partial.rename(folder)
