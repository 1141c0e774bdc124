"""Which files are an experiment's, so that it neither replaces nor moves another's."""

import csv
import re
from itertools import count
from pathlib import Path

from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.bars import say

# What follows an experiment's name in the names of its files.
_OF_A_SEARCH = ("_search", "_search_sweep")
_OF_THE_RUNS = (
    *("", "_aims", "_answer", "_applied", "_arms", "_classes", "_confusion", "_curves", "_differences"),
    *("_reconstructions", "_reliability", "_split", "_sweep", "_tests"),
)


def share_a_file(first: str, second: str) -> bool:
    """Say whether experiments of these names could write the same file."""
    return bool(_stems(first) & _stems(second))


def set_earlier_outputs_aside(
    folder: Path, name: str, store: Store, fingerprints: set[str], searches: bool
) -> None:
    """Move an experiment's files into `earlier/` if they are of other data, or of a search not made now."""
    finished = store.finished()
    runs = [finished[key].run for key in _keys_in(folder / f"{name}.csv") if key in finished]
    if any(run.inputs["data"] not in fingerprints for run in runs):
        _move(folder, name, _stems(name), subject=runs[0].recipe.dataset)
    elif not searches:
        _move(folder, name, _stems(name, _OF_A_SEARCH), subject="search")


def _stems(name: str, endings: tuple[str, ...] = _OF_THE_RUNS + _OF_A_SEARCH) -> set[str]:
    return {name + ending for ending in endings}


def _keys_in(table: Path) -> list[str]:
    if not table.exists():
        return []
    rows = csv.DictReader(table.read_text("utf-8", "replace").splitlines())
    return " ".join(row.get("runs") or "" for row in rows).split()


def _move(folder: Path, name: str, stems: set[str], subject: str) -> None:
    files = [path for path in folder.glob("*") if path.stem in stems and path.is_file()]
    if not files:
        return
    plain_subject = re.sub(r"[^A-Za-z0-9]+", "-", subject).strip("-")
    target = folder / "earlier" / f"{name}-{plain_subject}"
    numbers = count(2)
    while target.exists():
        target = folder / "earlier" / f"{name}-{plain_subject}-{next(numbers)}"
    target.mkdir(parents=True)
    for path in files:
        path.rename(target / path.name)
    say(f"The earlier {name} files ({subject}) are now in {target.relative_to(folder.parent.parent)}.")
