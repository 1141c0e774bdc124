"""`cbm run`: a target's notebook, or each of them in turn."""

from contextlib import suppress
from typing import Any

from cbmlib.kit.experiments.downloads import dry_run_lines
from cbmlib.kit.experiments.outputs import output_folder
from cbmlib.kit.experiments.plan import distinct, plan_lines
from cbmlib.kit.experiments.request import Request, make_request
from cbmlib.kit.experiments.running import Runner
from cbmlib.kit.notebooks import experiment_names, find_experiment, notebook_file, targets_of_the_report
from cbmlib.kit.support.clock import is_past
from cbmlib.kit.support.errors import UserError, raise_problems, unknown
from cbmlib.kit.support.project import kit_names
from cbmlib.kit.task_kinds import task_kind

Flags = dict[str, Any]  # every option, by its name in `make_request`

_FOR_READING = ("colab", "explore_masks", "tutorial")


def check_target(target: str, request: Request) -> None:
    own = [request.own.experiment.name] if request.own.experiment else []
    targets = {*kit_names("notebooks", ".ipynb"), *experiment_names(), *own, "all"} - set(_FOR_READING)
    if target not in targets:
        raise unknown("target", target, targets)
    if request.search and not _trains(target, request):
        raise UserError("SEARCH (--search) applies to compare, or to one target with SWEEP; remove it")


def runners_of(target: str, flags: Flags) -> list[Runner]:
    """Return what a target trains. Of `all`, a part that refuses the flags is left out."""
    request = make_request(**flags)
    if target != "all":
        return [Runner(find_experiment(target, request), request)] if _trains(target, request) else []
    runners, refusals = [], []
    for name, its_flags in _parts_of_all(flags).items():
        try:
            runners += runners_of(name, its_flags)
        except UserError as error:
            refusals.append(error)
    if refusals and not runners:
        raise refusals[0]
    return runners


def print_plan(runners: list[Runner]) -> None:
    if len(runners) == 1:
        runners[0].print_plan()
        return
    plan = distinct(run for runner in runners for run in runner.planned_runs())
    workers = min(runner.workers(plan) for runner in runners)
    lines = plan_lines(plan, workers, None)
    print(*lines, *(dry_run_lines(plan, workers) if runners[0].request.dry_run else ()), sep="\n", flush=True)


def run_one(target: str, flags: Flags, clock_started: float | None) -> None:
    from cbmlib.kit.cli.headless import MakeIsGone, execute_notebook

    # Making the runner refuses most mistakes before a kernel starts, and says where the files go.
    runners = runners_of(target, flags)
    name = runners[0].design.experiment.name if runners else target
    folder = output_folder(runners[0].results_so_far()) if runners else make_request(**flags).profile_folder
    notebook, executed, flags = notebook_file(target), folder / f"{name}.ipynb", flags | {"name": name}
    try:
        execute_notebook(notebook, executed, flags, clock_started)
    except MakeIsGone:
        raise
    except KeyboardInterrupt:
        if runners and runners[0].results_so_far().is_begun:
            print("\nWriting the table as far as it got.", flush=True)
            with suppress(UserError):
                execute_notebook(notebook, executed, flags | {"train": False})
        raise


def run_all(flags: Flags, clock_started: float | None, deadline: float | None) -> None:
    """Go on past a target that fails. Targets share their runs, so each is trained once."""
    print_plan(runners_of("all", flags))
    problems = []
    for target, its_flags in (_parts_of_all(flags) | {"report": flags}).items():
        if is_past(deadline) and target != "report":
            continue
        print(f"\n== {target} ==", flush=True)
        try:
            run_one(target, its_flags, clock_started)
        except UserError as error:
            print(f"error: {error}", flush=True)
            problems.append(f"{target}: {str(error).splitlines()[0]}")
    raise_problems("some targets failed", problems)


def _trains(target: str, request: Request) -> bool:
    own = request.own.experiment
    return target in ("experiment", own and own.name) or target in experiment_names()


def _parts_of_all(flags: Flags) -> dict[str, Flags]:
    """Return the targets that every profile offers. MODELS and DATASETS are for the classifiers alone."""
    request, parts = make_request(**flags), {}
    own = request.own.experiment
    for name in [*targets_of_the_report(request), *([own.name] if own and own.datasets else [])]:
        experiment = find_experiment(name, request) if _trains(name, request) else None
        kind = task_kind(experiment.models[0] if experiment else "resnet18")
        if experiment and (experiment.profiles or (kind.pretrains and request.regimes)):
            continue
        parts[name] = flags if kind.name == "classification" else flags | {"models": None, "datasets": None}
    return parts
