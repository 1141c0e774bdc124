"""Keeping the answer on one data set from being replaced by, or mixed with, that on another."""

import csv
import re
from itertools import count
from pathlib import Path

from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.bars import say


def set_earlier_outputs_aside(folder: Path, name: str, fingerprints: set[str], searched: bool) -> None:
    """Move the files `name.*` and `name_*` into a folder of their own if they are of other data."""
    table, finished = folder / f"{name}.csv", Store(folder / "runs").finished()
    rows = list(csv.DictReader(table.read_text("utf-8", "replace").splitlines())) if table.exists() else []
    runs = [finished[key].run for row in rows for key in (row.get("runs") or "").split() if key in finished]
    if runs and not {run.inputs["data"] for run in runs} <= fingerprints:
        files, subject = [*folder.glob(f"{name}.*"), *folder.glob(f"{name}_*")], runs[0].recipe.dataset
    else:
        files, subject = [] if searched else list(folder.glob(f"{name}_search*")), "search"
    if files := [path for path in files if path.is_file()]:
        stem = f"{name}-{re.sub(r'[^A-Za-z0-9]+', '-', subject).strip('-')}"
        names = (folder / "earlier" / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
        target = next(path for path in names if not path.exists())
        target.mkdir(parents=True)
        for path in files:
            path.rename(target / path.name)
        say(f"The earlier {name} files ({subject}) are now in {target.relative_to(folder.parent.parent)}.")
