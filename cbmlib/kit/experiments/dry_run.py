"""The plan by column, for a command that is to train and download nothing."""

import math
from collections import defaultdict
from collections.abc import Sequence

from tabulate import tabulate

from cbmlib.kit.data.catalog import Entry
from cbmlib.kit.experiments.cost import expected_size
from cbmlib.kit.experiments.downloads import disk_megabytes, downloads
from cbmlib.kit.experiments.plan import PlannedRun


def columns_table(plan: Sequence[PlannedRun], workers: int) -> str:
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


def needs_lines(plan: Sequence[PlannedRun]) -> list[str]:
    lines = [f"Disk space: about {_size(_disk(plan))} for data, and a checkpoint for each unfinished run."]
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
