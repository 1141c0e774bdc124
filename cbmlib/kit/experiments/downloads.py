"""What a plan must download and store, and fetching that ahead of time."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from cbmlib.kit.data.catalog import Entry, find_folder, is_present
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.cost import expected_size
from cbmlib.kit.experiments.plan import PlannedRun
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.models.weights import NAME_ENCODER, find_weights, weights_download
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.errors import UserError, raise_problems


def downloads(condition: Condition, request: Request) -> dict[str, float]:
    """Return the megabytes of each thing that `condition` lacks; 0 for what must be fetched by hand."""
    entry, lacking = condition.dataset, {}
    if not is_present(entry, request.data_folder):
        by_hand = "" if entry.archives else f" (by hand, from kaggle.com/datasets/{entry.kaggle})"
        lacking[entry.label + by_hand] = sum(archive.megabytes for archive in entry.archives)
    for model, given in _pretrained(condition):
        try:
            if download := weights_download(model, request.weights_home, given):
                name, megabytes = download
                lacking[name] = megabytes
        except UserError:
            lacking[f"the weights of {model} (by hand)"] = 0
    return lacking


def disk_megabytes(condition: Condition, data: Path, samples: int) -> float:
    """Return the room that the decoded data takes, and a download with its unpacked copy."""
    entry, recipe = condition.dataset, condition.recipe
    sample_bytes = {
        "images": 3 * entry.stored_side(recipe.side) ** 2,
        "volumes": 4 * math.prod(recipe.volume_shape),
    }
    packed = 0 if is_present(entry, data) else sum(archive.megabytes for archive in entry.archives)
    return samples * sample_bytes.get(entry.kind, 0) / 1e6 + 2 * packed


def fetch(conditions: Sequence[Condition], request: Request) -> None:
    """Get all the data and weights of `conditions`, going on past what cannot be had."""
    folder, problems = request.weights_home, []
    for entry in dict.fromkeys(condition.dataset for condition in conditions):
        try:
            if entry.archives or entry.kaggle:
                say(f"{entry.label}: {find_folder(entry, request.data_folder)}")
        except UserError as error:
            problems.append(str(error))
    for model, given in dict.fromkeys(pair for condition in conditions for pair in _pretrained(condition)):
        try:
            say(f"{model}: {_weights_under(folder, model, given)}")
        except UserError as error:
            problems.append(str(error))
    raise_problems("not everything could be fetched", problems)
    if request.data_is_a_set:
        say(f"Copy your data to the other machine, and any weights in {folder} to the same place there.")
    else:
        say(f"Everything is in {folder}. Copy that folder to the other machine, and set DATA to it there.")


def _pretrained(condition: Condition) -> list[tuple[str, str | None]]:
    """Return each pretrained model that the condition needs, with the weights that the user names for it."""
    models = []
    if condition.recipe.pretrained:
        models.append((condition.recipe.model, condition.resources.weights))
    if any(
        REGISTRY[regime.name].similarity_source(regime.options) == "names" for regime in condition.regimes
    ):
        models.append((NAME_ENCODER, None))
    return models


def _weights_under(data: Path, model: str, given: str | None) -> Path:
    found = find_weights(model, data, given)
    if given or found.is_relative_to(data / "weights"):
        return found
    # Out of the hub's own cache, which stays on this machine.
    folder = data / "weights" / ("minilm" if model == NAME_ENCODER else model.removeprefix("timm/"))
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.copytree(found if found.is_dir() else found.parent, partial, dirs_exist_ok=True)
    return partial.rename(folder)


def _columns_table(plan: Sequence[PlannedRun], workers: int) -> str:
    columns = defaultdict(list)
    for run in plan:
        columns[run.column].append(run)
    rows = [
        {
            "Column, in order": column,
            "Runs": len(runs),
            "Finished": sum(run.state == "finished" for run in runs),
            "Hours": f"{sum(run.seconds_left for run in runs) / 3600 / workers:,.2f}",
            "Disk": _size(_disk(runs)),
            "Download": _size(sum(_downloads(runs).values())),
        }
        for column, runs in columns.items()
    ]
    return str(tabulate(rows, headers="keys", tablefmt="plain", disable_numparse=True))


def dry_run_lines(plan: Sequence[PlannedRun], workers: int) -> list[str]:
    """Return the hours, disk space and downloads of a plan."""
    lines = [
        _columns_table(plan, workers),
        f"Disk space: about {_size(_disk(plan))} for data, and a checkpoint for each unfinished run.",
    ]
    unsized = {run.condition.dataset.label: run for run in plan if not run.condition.dataset.size[1]}
    for label, run in unsized.items():
        if size := run.inputs.size(run.condition):
            lines.append(f"{label} has {size[0]:,} training and {size[1]:,} test samples, by its files.")
        else:
            assumed = expected_size(run.condition)[0]
            lines.append(f"{label} is not here, so it is taken to have {assumed:,} training samples.")
    if any(run.condition.dataset.path and run.state == "finished" for run in plan):
        lines.append(
            "Your files were not read, so the cached runs count only if their pictures are the same."
        )
    lacking = _downloads(plan)
    lines.append("Downloads:" if lacking else "Downloads: none")
    for name, megabytes in lacking.items():
        lines.append(f"  {name}: {_size(megabytes)}" if megabytes else f"  {name}")
    return [*lines, "This was a dry run: nothing was trained or downloaded."]


def _waiting(runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """Return one run of each condition that has training left."""
    return list({run.condition: run for run in runs if run.epochs_left}.values())


def _downloads(runs: Sequence[PlannedRun]) -> dict[str, float]:
    lacking: dict[str, float] = {}
    for run in _waiting(runs):
        lacking |= downloads(run.condition, run.inputs.request)
    return lacking


def _disk(runs: Sequence[PlannedRun]) -> float:
    room: dict[tuple[Entry, int], float] = {}  # A set is decoded once for each size.
    for run in _waiting(runs):
        condition, entry = run.condition, run.condition.dataset
        samples = sum(run.inputs.size(condition) or expected_size(condition))
        megabytes = disk_megabytes(condition, run.inputs.request.data_folder, samples)
        room[entry, entry.stored_side(condition.recipe.side)] = megabytes
    return sum(room.values())


def _size(megabytes: float) -> str:
    return f"{megabytes / 1000:,.1f} GB" if megabytes >= 1000 else f"{math.ceil(megabytes)} MB"
