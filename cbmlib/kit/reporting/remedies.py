"""What a table lacks, and the commands that supply or show it."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from cbmlib.kit.data.catalog import Entry
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.kept_models import model_fault
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.project import SHIPPED, project_folder
from cbmlib.kit.support.settings import Resources

_MOST_MODELS_NAMED = 10


def short_path(path: Path) -> str:
    """Return `path` from the project's folder, if it lies within."""
    return str(path.relative_to(project_folder()) if path.is_relative_to(project_folder()) else path)


def make_command(target: str, request: Request) -> str:
    """Return a target's command for a caption, which names no path of this machine."""
    if (SHIPPED / "Makefile").is_file():
        return shlex.join(["make", target, f"PROFILE={request.profile.name}"])
    words = ["runs"] if target == "runs" else ["run", target]
    return shlex.join(["cbm", *words, "--profile", request.profile.name])


def cbm_program() -> str:
    """Return what starts this installation's `cbm` in the user's shell. After make, it is not on the PATH."""
    script = Path(sys.executable).with_name("cbm")
    if not script.is_file():
        return shlex.join([sys.executable, "-m", "cbmlib.kit.cli"])
    return "cbm" if shutil.which("cbm") == str(script) else shlex.quote(str(script))


def predict_command(request: Request, result: ConditionResult, record: Record) -> str:
    """Return a command that works in any folder."""
    words = ["predict", str(request.model_file(record.run.key))]
    for file in _regime_files(request, result.condition):
        words += ["--regime-file", file]
    return f"{cbm_program()} {shlex.join([*words, str(result.sample or 'FILE_OR_FOLDER')])}"


def rerun_command(request: Request, condition: Condition, record: Record) -> str:
    """Return a command that trains a stored run again and keeps its model. It works in any folder."""
    words = ["rerun", record.run.key, "--keep-models", f"--profile={request.profile.name}"]
    words += [f"--results={request.results}", f"--data={condition.dataset.path or request.data_folder}"]
    if files := _regime_files(request, condition):
        words.append(f"--regimes={','.join(files)}")
    # The record holds the recipe, but not how its inputs were found and read.
    for name, value in request.settings.items():
        if name in Resources.model_fields:
            words.append(f"--set={name}={json.dumps(value, ensure_ascii=False)}")
    return f"{cbm_program()} {shlex.join(words)}"


def command_of(design: Design) -> str:
    """Return the command that runs an experiment."""
    request = design.request
    if design.is_own or design.is_search or design.on_own_data or not design.experiment.datasets:
        return "the same command"
    command = f"`{make_command(design.experiment.name, request)}`"
    lists = (request.models, request.datasets, request.regimes, request.seeds_named)
    is_varied = any((request.settings, request.sweep, request.own.arms, *lists))
    return f"{command} with the same options" if is_varied else command


def how_to_get(entry: Entry) -> str:
    """Return the way to a data set that the kit cannot download."""
    address = f"https://www.kaggle.com/datasets/{entry.kaggle}"
    return f"{entry.label} is not run: download {address} by hand, and unpack it into data/{entry.name}."


def what_is_lacking(results: Results) -> list[str]:
    """Return a sentence on the unfinished runs, and one on each arm that diverged or lacks an input."""
    conditions, notes = results.conditions, []
    total = sum(len(result.runs) for result in conditions)
    lacking = sum(len(result.runs) - len(result.finished) for result in conditions if not result.diverged)
    if lacking:
        notes.append(
            f"{lacking} of {total} runs are not finished; {command_of(results.design)} goes on with them."
        )
    begun = {r.condition.dataset.name for r in conditions if r.finished or r.paused or r.errors}
    unavailable = {result.condition.dataset.name for result in conditions if result.unavailable}
    for result in conditions:
        entry = result.condition.dataset
        if result.diverged:
            outcome = ", so it loses" if results.design.is_search else ""
            notes.append(
                f"{result.condition.arm.label} diverged (its loss or output was not finite){outcome}."
            )
        if result.unavailable:
            notes.append(result.unavailable.replace(f"{project_folder()}{os.sep}", "").rstrip(".") + ".")
        elif entry.kaggle and entry.name not in begun and entry.name not in unavailable:
            notes.append(how_to_get(entry))
    return list(dict.fromkeys(notes))


def what_is_left_out(results: Results) -> list[str]:
    if not results.left_out:
        return []
    request = results.design.request
    counts = ", ".join(f"{count} with {cause}" for cause, count in results.left_out.items())
    return [
        f"Stored runs left out: {counts}; `{make_command('runs', request)}` "
        f'and `load_runs(profile="{request.profile.name}")` list them.'
    ]


def lacking_models(results: Results) -> list[str]:
    """Name each finished run that has no whole model, with the command that gets it."""
    request, lacking = results.design.request, []
    for result in results.conditions:
        for seed, record in result.finished.items():
            if fault := model_fault(request, record):
                command = rerun_command(request, result.condition, record)
                lacking.append(
                    f"  {result.condition.arm.label}, seed {seed}: its model {fault}\n    {command}"
                )
    if not lacking:
        return []
    lines = [
        f"{len(lacking)} of {len(results.records)} finished runs lack their model. These train it again:"
    ]
    lines += lacking[:_MOST_MODELS_NAMED]
    if len(lacking) > _MOST_MODELS_NAMED:
        lines.append(f"  and {len(lacking) - _MOST_MODELS_NAMED} more, which are named once these are there")
    return lines


def _regime_files(request: Request, condition: Condition) -> list[str]:
    return [str(request.regime_files[name]) for name in condition.arm.regimes if name in request.regime_files]
