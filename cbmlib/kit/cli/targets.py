"""`cbm run`: a target's notebook, or every target under one plan."""

from dataclasses import dataclass, replace
from typing import Any

from cbmlib.kit.experiments.design import find_experiment, make_design, shipped_experiments
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.running import print_plan, train
from cbmlib.kit.experiments.study import Study
from cbmlib.kit.support.clock import is_past
from cbmlib.kit.support.errors import UserError, raise_problems, unknown
from cbmlib.kit.support.project import kit_file, kit_names
from cbmlib.kit.task_kinds import task_kind

_SECONDS_FOR_A_NOTEBOOK = 30


@dataclass(frozen=True)
class Launch:
    request: Request
    parameters: dict[str, Any]  # the same, as a notebook gets it
    clock_started: float | None = None  # of a time limit


def check_target(target: str, request: Request) -> None:
    targets = {*_notebooks(), *request.own.all_experiments(), "all"} - {"compare_search"}
    if target not in targets:
        raise unknown("target", target, targets)
    if request.search and (target == "all" or not _trains(target, request)):
        raise UserError("SEARCH (--search) applies to compare, or to one target with SWEEP; remove it")


def planned_studies(target: str, request: Request) -> list[Study]:
    """Return the studies of a command that does not train, and so needs no GPU."""
    request = replace(request, force=True)
    if target != "all":
        return [Study(target, request)] if _trains(target, request) else []
    studies, refusals = _studies_of_all(request)
    if refusals and not studies:
        raise next(iter(refusals.values()))
    return list(studies.values())


def run_one(target: str, launch: Launch) -> None:
    from cbmlib.kit.cli.headless import MakeIsGone, NotebookCrashed

    try:
        _execute(target, launch)
    except MakeIsGone:
        raise
    except (KeyboardInterrupt, NotebookCrashed):
        if _trains(target, launch.request):
            _write_as_far_as_it_got(target, launch.request)
        raise


def run_all(launch: Launch) -> None:
    """Train every experiment's runs under one plan. The notebooks then find them cached."""
    request = launch.request
    studies, refusals = _studies_of_all(request)
    if studies:
        try:
            print_plan(list(studies.values()))
            train(list(studies.values()))
        except KeyboardInterrupt:
            _write_report(request)
            raise
    problems = []
    for target in _targets_of_all(request):
        if request.deadline and is_past(request.deadline - _SECONDS_FOR_A_NOTEBOOK):
            print("\nThere is no time left for the other notebooks; the report has their tables.", flush=True)
            _write_report(request)
            break
        if _trains(target, request) and target not in studies and target not in refusals:
            continue
        print(f"\n== {target} ==", flush=True)
        try:
            if target in refusals:
                raise refusals[target]
            _execute(target, _for_its_task(target, launch))
        except UserError as error:
            print(f"error: {error}", flush=True)
            problems.append(f"{target}: {str(error).splitlines()[0]}")
    raise_problems("some targets failed", problems)


def _studies_of_all(request: Request) -> tuple[dict[str, Study], dict[str, UserError]]:
    """Return the studies that can be made, and the error of each other."""
    studies, refusals = {}, {}
    for target in _targets_of_all(request):
        if not _trains(target, request):
            continue
        try:
            studies[target] = Study(target, _for_its_task(target, Launch(request, {})).request)
        except UserError as error:
            # Flags that were meant for the classifiers do not fail pre-training.
            if not task_kind(find_experiment(target, request).models[0]).pretrains:
                refusals[target] = error
    return studies, refusals


def _execute(target: str, launch: Launch) -> None:
    from cbmlib.kit.cli.headless import execute_notebook

    request, parameters = launch.request, launch.parameters
    notebook, executed = target, request.output / f"{target}.ipynb"
    if _trains(target, request):
        # This refuses most mistakes before a kernel starts, and says where the files go.
        design = make_design(target, request)
        executed = design.request.output / f"{design.experiment.name}.ipynb"
        if target == "experiment" or target not in _notebooks():
            notebook = "experiment"
            parameters = parameters | {"name": design.experiment.name}
    execute_notebook(kit_file(f"notebooks/{notebook}.ipynb"), executed, parameters, launch.clock_started)


def _write_as_far_as_it_got(target: str, request: Request) -> None:
    """The kernel is gone, so the command makes the study anew from the store."""
    from cbmlib.kit.reporting.exhibits import main_table, write_exhibits

    last = Study(target, request).as_far_as_it_got()
    # A search's winners are shown even before they have an epoch, or its table would seem to be the result.
    for results in [last.search, last] if last.search else [last]:
        if results.is_begun or results.search:
            print(main_table(results).text(), flush=True)
            write_exhibits(results)


def _write_report(request: Request) -> None:
    from cbmlib.kit.analysis.gathering import gather
    from cbmlib.kit.notebooks import save_report

    save_report(request, gather(request))


def _trains(target: str, request: Request) -> bool:
    return target in {"experiment", *request.own.all_experiments(), *shipped_experiments()}


def _notebooks() -> list[str]:
    return [name for name in kit_names("notebooks", ".ipynb") if name != "explore_masks"]


def _targets_of_all(request: Request) -> list[str]:
    """Return the experiments that every profile offers and the notebooks that train nothing, in order."""
    experiments = request.own.all_experiments().values()
    names = [experiment.name for experiment in experiments if experiment.datasets and not experiment.profiles]
    names += [name for name in _notebooks() if not _trains(name, request)]
    return sorted(names, key=lambda name: (name == "report", not name.startswith("table"), name))


def _for_its_task(target: str, launch: Launch) -> Launch:
    """Under `all`, MODELS and DATASETS name classifiers and their data."""
    if _trains(target, launch.request):
        models = find_experiment(target, launch.request).models
        takes_them = task_kind(models[0]).name == "classification"
    else:
        takes_them = target != "report"
    if takes_them:
        return launch
    request = replace(launch.request, models=[], datasets=[])
    return replace(launch, request=request, parameters=launch.parameters | {"models": None, "datasets": None})
