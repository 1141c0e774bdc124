"""What a table lacks, and the commands that supply or show it."""

import os
import shlex
from pathlib import Path

from cbmlib.kit.data.catalog import Entry
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.support.project import project_folder


def short_path(path: Path) -> str:
    """Return `path` from the project's folder, if it lies within."""
    return str(path.relative_to(project_folder()) if path.is_relative_to(project_folder()) else path)


def make_command(target: str, request: Request, *variables: str) -> str:
    settings = (variable.partition("=") for variable in (*variables, f"PROFILE={request.profile.name}"))
    return " ".join(
        ["make", shlex.quote(target), *(f"{name}={shlex.quote(value)}" for name, _, value in settings)]
    )


def command_of(design: Design) -> str:
    """Return the command that runs an experiment."""
    experiment, request = design.experiment, design.request
    if experiment is request.own.experiment or not experiment.datasets:
        return "the same command"
    lists = (request.models, request.datasets, request.regimes, request.seeds_named)
    varied = any((request.settings, request.sweep, request.own.arms, *lists))
    return f"`{make_command(experiment.name, request)}`" + (" with the same options" if varied else "")


def how_to_get(entry: Entry) -> str:
    """Return the way to a data set that the kit cannot download."""
    address = f"https://www.kaggle.com/datasets/{entry.kaggle}"
    return f"{entry.label} is not run: download {address} by hand, and unpack it into data/{entry.name}."


def what_is_lacking(results: Results) -> list[str]:
    """Return a sentence on the runs that are not finished, and one on each input that they lack."""
    conditions = results.conditions
    lacking, total = (
        sum(len(r.runs) - len(r.finished) for r in conditions),
        sum(len(r.runs) for r in conditions),
    )
    notes = [
        f"{lacking} of {total} runs are not finished; {command_of(results.design)} goes on with them."
    ] * bool(lacking)
    for arms in results.by_pair().values():
        reasons = [result.unavailable for result in arms.values() if result.unavailable]
        notes += [reason.replace(f"{project_folder()}{os.sep}", "").rstrip(".") + "." for reason in reasons]
        entry = next(iter(arms.values())).condition.dataset
        begun = any(
            r.finished or r.paused or r.errors for r in conditions if r.condition.dataset.name == entry.name
        )
        notes += [how_to_get(entry)] if entry.kaggle and not reasons and not begun else []
    return list(dict.fromkeys(notes))


def what_is_left_out(results: Results) -> list[str]:
    if not results.left_out:
        return []
    profile = results.design.request.profile.name
    counts = ", ".join(f"{count} with {cause}" for cause, count in results.left_out.items())
    return [
        f"Stored runs left out: {counts}; `cbm runs --profile {profile}` "
        f'and `load_runs(profile="{profile}")` list them.'
    ]
