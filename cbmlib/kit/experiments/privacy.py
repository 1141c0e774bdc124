"""Keeping what the user's own data produces out of git.

The records of the kit's data sets are meant to be committed, and lie in the same folder. So the profile's
folder gets a .gitignore of its own, which names the others and hides itself.
"""

from collections.abc import Iterable

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.store.folder import Store

_ALWAYS = ("/.gitignore", "/own/", "/earlier/", "/models/", "/tensorboard/", "/runs/work/")


def keep_out_of_git(design: Design, keys: Iterable[str]) -> None:
    """Ignore the tables of `design` and the records of `keys`, before any of them is written."""
    patterns = _record_patterns(keys)
    if not design.request.keeps_apart:
        name = design.experiment.name
        patterns += [f"/{name}.*", f"/{name}_*"]
    _ignore(design.request, patterns)


def keep_stored_runs_out_of_git(request: Request, store: Store) -> None:
    """Ignore the records on own data that an earlier release wrote, or that were copied in."""
    keys = [record.run.key for record in store.everything() if record.run.recipe.dataset not in CATALOG]
    if keys:
        _ignore(request, _record_patterns(keys))


def _record_patterns(keys: Iterable[str]) -> list[str]:
    return [f"{key}.json" for key in keys]  # in runs/ and in runs/paused/


def _ignore(request: Request, patterns: list[str]) -> None:
    path = request.profile_folder / ".gitignore"
    known = set(path.read_text("utf-8").splitlines()) if path.exists() else set()
    new = [pattern for pattern in dict.fromkeys([*_ALWAYS, *patterns]) if pattern not in known]
    if new:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:  # Appending loses nothing of another command's.
            file.write("\n" + "\n".join(new) + "\n")
