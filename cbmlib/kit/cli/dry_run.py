"""The plan by column, for a command that is to train and download nothing."""

import math
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from cbmlib.kit.data.catalog import Entry
from cbmlib.kit.experiments.downloads import disk_megabytes, downloads
from cbmlib.kit.experiments.study import Study, joint_plan, print_plan


def print_dry_run(studies: Sequence[Study]) -> None:
    (plan, workers), data = joint_plan(studies), studies[0].request.data_folder
    columns, rows = defaultdict(list), []
    lacking: dict[str, float] = {}
    disk: dict[tuple[Entry, int], float] = {}
    for run in plan:
        columns[run.column].append(run)
    for column, runs in columns.items():
        waiting = dict.fromkeys(run.condition for run in runs if run.epochs_left)
        needs = {name: size for condition in waiting for name, size in downloads(condition, data).items()}
        room = {(c.dataset, c.dataset.stored_side(c.recipe.side)): disk_megabytes(c, data) for c in waiting}
        rows.append(
            {
                "Column, in order": column,
                "Runs": len(runs),
                "Finished": sum(run.state == "finished" for run in runs),
                "Hours": f"{sum(run.seconds_left for run in runs) / 3600 / workers:,.2f}",
                "Disk": _size(sum(room.values())),
                "Download": _size(sum(needs.values())),
            }
        )
        lacking |= needs
        disk |= room
    print(pd.DataFrame(rows).to_string(index=False), end="\n\n")
    print_plan(studies)
    print(
        f"Disk space: about {_size(sum(disk.values()))} for data, and a checkpoint for each unfinished run."
    )
    if unsized := sorted({run.condition.dataset.label for run in plan if not run.condition.dataset.size[1]}):
        print(f"No data was read, so {', '.join(unsized)} is taken to have 10,000 training samples.")
    print("Downloads:" if lacking else "Downloads: none")
    for name, megabytes in lacking.items():
        print(f"  {name}" + (f": {_size(megabytes)}" if megabytes else ""))
    print("This was a dry run: nothing was trained or downloaded.")


def _size(megabytes: float) -> str:
    return f"{megabytes / 1000:,.1f} GB" if megabytes >= 1000 else f"{math.ceil(megabytes)} MB"
