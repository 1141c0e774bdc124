"""`cbm run`: a target's notebook, or every target under one plan."""

from dataclasses import replace
from typing import Any

from cbmlib.kit.experiments.design import find_experiment
from cbmlib.kit.experiments.params import read_params
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.study import Study, print_plan, train
from cbmlib.kit.support.clock import is_past
from cbmlib.kit.support.errors import UserError, raise_problems, unknown
from cbmlib.kit.support.project import SHIPPED, kit_file, kit_names
from cbmlib.kit.task_kinds import task_kind

# Of a time limit, what is kept for writing one table, and for writing all of them.
SECONDS_TO_WRITE = {"one": 4, "all": 25}
_SECONDS_FOR_A_NOTEBOOK = 30


def check_target(target: str, request: Request) -> None:
    targets = {*_notebooks(), *request.own.all_experiments(), "all"} - {"compare_search"}
    if target not in targets:
        raise unknown("target", target, targets)


def studies_of(target: str, request: Request) -> dict[str, Study | UserError]:
    """Return the study of each target that trains. Under `all`, one that cannot be made gives its error."""
    experiments = request.own.all_experiments()
    if target != "all":
        trains = target in experiments or target in ("experiment", *_shipped_experiments())
        return {target: Study(target, request)} if trains else {}
    studies: dict[str, Study | UserError] = {}
    for name in (name for name in _everything(request) if name in experiments):
        try:
            studies[name] = Study(name, _for_its_task(name, request))
        except UserError as error:
            # Flags that were meant for the classifiers do not fail pre-training.
            if not task_kind(experiments[name].models[0]).pretrains:
                studies[name] = error
    return studies


def run_target(target: str, request: Request, parameters: dict[str, Any]) -> None:
    # Bad settings fail here, before a kernel starts or the last notebook is replaced.
    studies = studies_of(target, request)
    if target == "all":
        return _run_all(studies, request, parameters)
    from cbmlib.kit.cli.headless import MakeIsGone, NotebookCrashed

    study = studies.get(target)
    try:
        return _execute(target, request, parameters)
    except (KeyboardInterrupt, NotebookCrashed) as error:
        if isinstance(study, Study) and not isinstance(error, MakeIsGone):
            _write_as_far_as_it_got(study)
        raise


def _run_all(studies: dict[str, Study | UserError], request: Request, parameters: dict[str, Any]) -> None:
    ready = [study for study in studies.values() if isinstance(study, Study)]
    try:
        if ready:
            print_plan(ready)
            train(ready)
    except KeyboardInterrupt:
        _write_report(request)
        raise
    problems = []
    for target in _everything(request):
        if request.deadline and is_past(request.deadline - _SECONDS_FOR_A_NOTEBOOK):
            print("\nThere is no time left for the other notebooks; the report has their tables.", flush=True)
            _write_report(request)
            break
        if target not in studies and target in request.own.all_experiments():
            continue
        print(f"\n== {target} ==", flush=True)
        own_models = target == "report" or (target in studies and not _is_classification(target, request))
        try:
            if isinstance(refusal := studies.get(target), UserError):
                raise refusal
            _execute(target, request, parameters | ({"models": None, "datasets": None} if own_models else {}))
        except UserError as error:
            print(f"error: {error}", flush=True)
            problems.append(f"{target}: {str(error).splitlines()[0]}")
    raise_problems("some targets failed", problems)


def _execute(target: str, request: Request, parameters: dict[str, Any]) -> None:
    from cbmlib.kit.cli.headless import execute_notebook

    notebook, name = target, target
    if target == "experiment" or target not in _notebooks():
        notebook, name = "experiment", find_experiment(target, request).name
        parameters = parameters | {"name": name}
    execute_notebook(kit_file(f"notebooks/{notebook}.ipynb"), request.output / f"{name}.ipynb", parameters)


def _write_as_far_as_it_got(study: Study) -> None:
    from cbmlib.kit.reporting.exhibits import write_exhibits
    from cbmlib.kit.reporting.tables import results_table

    results = study.results_so_far()
    if results.records or results.paused_records:
        print(results_table(results).text(), flush=True)
        write_exhibits(results)


def _write_report(request: Request) -> None:
    from cbmlib.kit.analysis.gathering import gather
    from cbmlib.kit.reporting.report import write_report

    print("Wrote", write_report(request, gather(request))[0], flush=True)


def _notebooks() -> list[str]:
    return [name for name in kit_names("notebooks", ".ipynb") if name != "explore_masks"]


def _shipped_experiments() -> set[str]:
    return set(read_params(SHIPPED / "params/experiments.yaml"))


def _everything(request: Request) -> list[str]:
    """Return the targets of `all`, in order."""
    experiments = request.own.all_experiments()
    offered = {
        name for name, experiment in experiments.items() if experiment.datasets and not experiment.profiles
    }
    names = offered | set(_notebooks()) - {*experiments, *_shipped_experiments(), "experiment"}
    return sorted(names, key=lambda name: (name == "report", not name.startswith("table"), name))


def _is_classification(name: str, request: Request) -> bool:
    return task_kind(find_experiment(name, request).models[0]).name == "classification"


def _for_its_task(name: str, request: Request) -> Request:
    """Under `all`, MODELS and DATASETS name classifiers and their data."""
    return request if _is_classification(name, request) else replace(request, models=[], datasets=[])
