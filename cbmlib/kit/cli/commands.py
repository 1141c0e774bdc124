"""What each subcommand of `cbm` does."""

import os
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from cbmlib.kit.cli import rerun as retraining
from cbmlib.kit.cli.arguments import OPTIONS, SWITCHES
from cbmlib.kit.cli.listing import run_lines
from cbmlib.kit.cli.targets import Launch, check_target, planned_studies, run_all, run_one
from cbmlib.kit.data.catalog import own_data
from cbmlib.kit.executors.hardware import gpu_problem
from cbmlib.kit.experiments import downloads
from cbmlib.kit.experiments.adoption import stored_records
from cbmlib.kit.experiments.condition import resolve
from cbmlib.kit.experiments.inputs import prepare_dataset
from cbmlib.kit.experiments.params import Arm, load_recipes, setting_names
from cbmlib.kit.experiments.request import Request, default_profile, make_request
from cbmlib.kit.experiments.running import joint_plan, print_plan
from cbmlib.kit.experiments.status import intent_of, saved_intents, status_lines
from cbmlib.kit.robustness.stored import is_robustness
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.support.project import copy_kit, kit_names
from cbmlib.kit.task_kinds import KINDS

_NAMES = [flag.replace("-", "_") for flag in (*OPTIONS, *SWITCHES)]
_CHOOSE_RUNS = ("target", "data", "models", "datasets", "regimes", "seeds", "params", "set", "sweep")
# Of a time limit, what is kept for writing one table, and for writing all of them.
_SECONDS_TO_WRITE_ONE, _SECONDS_TO_WRITE_ALL = 4, 25


def run(options: Namespace) -> None:
    _check_make_variables()
    if options.target.lower().endswith((".yaml", ".yml")):
        options.params = options.target
        options.target = "experiment"
    target, parameters = options.target, _parameters(options)
    request = make_request(**parameters)
    check_target(target, request)
    _announce_profile(request, was_named=bool(options.profile))
    if request.dry_run:
        _dry_run(target, request)
        return

    launch = Launch(request, parameters)
    if request.deadline:
        limit = request.deadline - time.time()
        reserve = _SECONDS_TO_WRITE_ALL if target == "all" else _SECONDS_TO_WRITE_ONE
        started = _command_start() - min(reserve, limit / 10)
        launch = Launch(replace(request, deadline=started + limit), parameters, started)
    if target == "all":
        run_all(launch)
    else:
        run_one(target, launch)


def status(options: Namespace) -> None:
    _check_make_variables()
    request = make_request(**_parameters(options))
    profiles = kit_names("params/profiles", ".yaml")
    with_runs = [name for name in profiles if (request.results / name / "runs").is_dir()]
    if options.profile or not with_runs:
        _print_status(options, request)
        return
    for profile in with_runs:
        _print_status(options, make_request(**_parameters(options, profile)))


def fetch(options: Namespace) -> None:
    _check_make_variables()
    # What needs fetching is the paper's data, for a machine that is not this one.
    request = make_request(**_parameters(options, "paper"))
    check_target(options.target, request)
    print(f"Profile: {request.profile.name}", flush=True)
    conditions = []
    for study in planned_studies(options.target, request):
        conditions += study.design.conditions
    downloads.fetch(conditions, request)


def check(options: Namespace) -> None:
    entry = own_data(Path(options.path).expanduser())
    if entry.kind == "volumes":
        require_extra("volumes")
    request = make_request(**_parameters(options, "paper"))
    kind = next(kind for kind in KINDS if kind.data_kind == entry.kind)
    model = kind.models[0] if kind.models else "resnet18"
    condition = resolve(model, entry, Arm(name="check", label=""), load_recipes(), request.settings)
    with tempfile.TemporaryDirectory(prefix="cbm") as cache:
        dataset = prepare_dataset(condition, request.data_folder, Path(cache))
    print(f"OK: {dataset.summary()}")
    print(f"classes: {', '.join(dataset.classes)}")
    print(f"content: {dataset.fingerprint}")
    for warning in dataset.warnings:
        print(f"warning: {warning}")


def predict(options: Namespace) -> None:
    from cbmlib.kit.inference.predicting import write_predictions

    write_predictions(options.model, options.paths, sys.stdout, options.regime_file or ())


def lab(options: Namespace) -> None:
    from cbmlib.kit.cli.lab import main

    main()


def copy(options: Namespace) -> None:
    copied, kept = copy_kit(Path(options.folder))
    print(f"Copied {len(copied)} files into {options.folder}; `cbm run` uses them when started there.")
    if kept:
        print(f"Left {len(kept)} existing files as they are.")


def runs(options: Namespace) -> None:
    _check_make_variables()
    request = make_request(**_parameters(options, "cpu"))
    finished = Store(request.runs_folder).finished()
    for line in run_lines(finished.values()):
        print(line)
    print(f"{len(finished)} finished runs in profile {request.profile.name}")


def rerun(options: Namespace) -> None:
    _check_make_variables()
    for name in ("hours", "until_epoch", "sweep", "search", "baseline"):
        if getattr(options, name):
            raise UserError(f"{name.upper()} does not apply to rerun; remove it")
    request = make_request(**_parameters(options, "cpu"))
    record = retraining.find_record(request, options.key)
    again = retraining.rerun(record, request)
    print(retraining.describe_distance(record, again))
    if request.keep_models:
        print(f"The retrained model is {request.model_file(again.run.key)}")


def _parameters(options: Namespace, usual_profile: str | None = None) -> dict[str, Any]:
    """Return every option by its name in a notebook, which is also its name in `make_request`."""
    parameters = {name: getattr(options, name) for name in _NAMES}
    parameters["profile"] = options.profile or usual_profile or default_profile(options.executor)[0]
    parameters["settings"] = " ".join(parameters.pop("set") or []) or None
    parameters["sweep"] = " ".join(options.sweep or []) or None
    return parameters


def _announce_profile(request: Request, was_named: bool) -> None:
    if was_named:
        print(f"Profile: {request.profile.name}", flush=True)
        return
    may_use_a_gpu = request.executor == "local" and request.settings.get("device") != "cpu"
    if may_use_a_gpu and (problem := gpu_problem()):
        raise UserError(f"{problem}. For the demo on the processor, set PROFILE=demo and device=cpu")
    _, why = default_profile(request.executor)
    print(f"Profile: {request.profile.name} ({why}; set PROFILE to choose)", flush=True)


def _dry_run(target: str, request: Request) -> None:
    """No notebook is executed, so that nothing is written."""
    studies = planned_studies(target, request)
    if not studies:
        print(f"{target} trains and downloads nothing.")
    elif len(studies) == 1:
        studies[0].plan()
    else:
        print_plan(studies)
    for study in studies:
        if is_robustness(study.design):
            from cbmlib.kit.robustness.scoring import plan_scoring  # Slow to import.

            plan_scoring(study)


def _print_status(options: Namespace, request: Request) -> None:
    target, store = options.target or "all", Store(request.runs_folder)
    check_target(target, request)
    chooses_runs = any(getattr(options, name) for name in _CHOOSE_RUNS)
    intents = [] if chooses_runs else saved_intents(store)
    # Studies are slow to make. They serve to plan afresh, and to tell whose a checkpoint is.
    studies = planned_studies(target, request) if not intents or store.checkpoints() else []
    records = stored_records([study.design for study in studies], store) if studies else store.everything()
    if not intents:
        begun = [study for study in studies if study.results_so_far(records).is_begun]
        for study in begun or studies[:1]:
            intents.append(intent_of(study.design.experiment.name, *joint_plan([study])))
    print(f"Profile {request.profile.name}", *status_lines(store, intents, records), sep="\n")


def _command_start() -> float:
    """make says when it began. Otherwise the time so far went into imports."""
    return float(os.environ.get("CBM_MAKE_STARTED") or time.time() - time.process_time())


def _check_make_variables() -> None:
    """make accepts any NAME=value, so a mistyped one would silently run the defaults."""
    known = [name.upper() for name in (*_NAMES, "run", "target", "python", "venv")]
    for name in os.environ.get("CBM_MAKE_VARIABLES", "").split():
        if name not in known and name.lower() in setting_names():
            raise UserError(f"{name} is a setting, not a Make variable; write SET='{name.lower()}=...'")
        if name not in known:
            raise unknown("Make variable", name, known)
