"""Where an experiment's files go, so that they replace no committed or other result, and leak no data."""

import csv
import re
from collections.abc import Collection, Iterable
from itertools import count
from pathlib import Path

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.files import digest_of
from cbmlib.kit.support.project import file_stems, is_run_by_hand, short_path

_NEVER_IN_GIT = ("/.gitignore", "/own/", "/earlier/", "/models/", "/tensorboard/", "/runs/work/")


def holds_committed_tables(request: Request) -> bool:
    """A clone's own results folder is the one with a README."""
    return request.profile.evidence and (request.results / "README.md").is_file()


def folder_apart(request: Request, name: str, variant: object) -> Path:
    """Return a folder for one variant of a target, which no other variant shares."""
    return request.profile_folder / "own" / f"{name}-{digest_of(repr(variant))[:6]}"


def output_folder(results: Results) -> Path:
    design, request = results.design, results.design.request
    experiment, folder = design.experiment, request.profile_folder
    if experiment.is_own or not experiment.datasets or not request.profile.evidence:
        return folder
    if design.on_own_data:
        return folder / "own"
    departs = design.narrowed or design.changes_the_protocol or request.baselines or is_run_by_hand()
    if holds_committed_tables(request) and (departs or not _only_adds_runs(results, folder)):
        arms = [(c.pair, c.arm.name, c.recipe, c.regimes, c.resources.precision) for c in design.conditions]
        seeds = [condition.seeds for condition in design.conditions]
        variant = (request.sweep, request.settings) if request.search else (arms, seeds)
        return folder_apart(request, experiment.name, (variant, request.baselines))
    return folder


def _only_adds_runs(results: Results, folder: Path) -> bool:
    """Say whether the table in `folder`, if any, has these very rows, and no run that they lack."""
    rows = [row for row in _rows(folder / f"{results.design.name}.csv") if row["profile"]]
    before = {(row["model"], row["dataset"], row["regime"]): set(row["runs"].split()) for row in rows}
    now = {
        (*result.condition.pair, result.condition.arm.name): {run.run.key for run in result.finished.values()}
        for result in results.conditions
    }
    return not before or (before.keys() == now.keys() and all(before[cell] <= now[cell] for cell in now))


def stored_keys(folder: Path, name: str) -> set[str]:
    """Return the keys of the runs in the table that an experiment last wrote."""
    return {key for row in _rows(folder / f"{name}.csv") for key in (row.get("runs") or "").split()}


def set_aside(folder: Path, name: str, subject: str, keeping: Collection[str] = ()) -> None:
    """Move an experiment's files, but for the stems in `keeping`, into a new folder under `earlier/`."""
    stems = file_stems(name) - set(keeping)
    files = [path for path in folder.glob("*") if path.stem in stems and path.is_file()]
    if not files:
        return
    base = f"{name}-{re.sub(r'[^A-Za-z0-9]+', '-', subject).strip('-')}"
    targets = (folder / "earlier" / (f"{base}-{number}" if number > 1 else base) for number in count(1))
    target = next(target for target in targets if not target.exists())
    target.mkdir(parents=True)
    for path in files:
        path.rename(target / path.name)
    say(f"The earlier {name} files ({subject}) are now in {short_path(target)}.")


def keep_out_of_git(request: Request, keys: Iterable[str], name: str | None = None) -> None:
    """Have git ignore these records of the user's own data, and the tables of the experiment `name`.

    The kit's own records lie in the same folder, and are meant to be committed. So the folder gets a
    .gitignore that names the others, and hides itself.
    """
    patterns = [*(f"{key}.json" for key in keys), *([f"/{name}.*", f"/{name}_*"] if name else [])]
    path = request.profile_folder / ".gitignore"
    known = set(path.read_text("utf-8").splitlines()) if path.exists() else set()
    new = [pattern for pattern in dict.fromkeys([*_NEVER_IN_GIT, *patterns]) if pattern not in known]
    if new:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:  # Appending loses nothing of another command's.
            file.write("\n" + "\n".join(new) + "\n")


def keep_stored_runs_out_of_git(request: Request) -> None:
    """Ignore the records on someone's own data that were merged or copied in."""
    records = Store(request.runs_folder).everything()
    if keys := [record.run.key for record in records if record.run.recipe.dataset not in CATALOG]:
        keep_out_of_git(request, keys)


def _rows(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text("utf-8", "replace").splitlines())) if table.exists() else []
