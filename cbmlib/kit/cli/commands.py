"""What each subcommand of `cbm` does."""

import json
import os
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from cbmlib.kit.cli import rerun as retraining
from cbmlib.kit.cli.listing import run_lines
from cbmlib.kit.cli.targets import SECONDS_TO_WRITE, check_target, run_target, studies_of
from cbmlib.kit.data.catalog import own_data
from cbmlib.kit.executors.hardware import gpu_problem
from cbmlib.kit.experiments import downloads
from cbmlib.kit.experiments.adoption import stored_records
from cbmlib.kit.experiments.condition import resolve
from cbmlib.kit.experiments.inputs import prepare_dataset
from cbmlib.kit.experiments.params import Arm, load_recipes, setting_names
from cbmlib.kit.experiments.request import COMMAND_OPTIONS, Request, default_profile, make_request
from cbmlib.kit.experiments.status import intent_of, saved_intents, status_lines
from cbmlib.kit.experiments.study import Study, joint_plan
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.support.project import copy_kit, kit_names
from cbmlib.kit.task_kinds import KINDS

_CHOICES = ("models", "datasets", "regimes", "seeds", "params")
_PASSED_ON = (*_CHOICES, "data", "results", "jobs", "executor", "force")
_LATER_OPTIONS = ("hours", "until_epoch", "sweep", "search", "baseline", "keep_models")
_MAKE_VARIABLES = (
    *_PASSED_ON,
    *_LATER_OPTIONS,
    *("profile", "set", "skip_unreadable", "dry_run", "run", "target", "python", "venv"),
)


def run(options: Namespace) -> None:
    _check_make_variables()
    if options.target.lower().endswith((".yaml", ".yml")):
        options.target, options.params = "experiment", options.target
    parameters, later = _parameters(options), _later_options(options)
    reserve = SECONDS_TO_WRITE["all" if options.target == "all" else "one"]
    request = make_request(**parameters, **later)
    check_target(options.target, request)
    if request.search and options.target != "compare" and (not request.sweep or options.target == "all"):
        raise UserError("SEARCH (--search) applies to compare, or to one target with SWEEP; remove it")
    here = request.executor == "local" and request.settings.get("device") != "cpu"
    if here and not options.profile and (problem := gpu_problem()):
        raise UserError(f"{problem}. For the demo on the processor, set PROFILE=demo and device=cpu")
    why = "" if options.profile else f" ({default_profile(options.executor)[1]}; set PROFILE to choose)"
    print(f"Profile: {request.profile.name}{why}", flush=True)

    if getattr(options, "dry_run", False):
        from cbmlib.kit.cli.dry_run import print_dry_run

        studies = _studies(options.target, request)
        return print_dry_run(studies) if studies else print(f"{options.target} trains and downloads nothing.")
    if request.deadline:
        limit = request.deadline - time.time()
        later["started"] = _command_start() - min(reserve, limit / 10)
        request = replace(request, deadline=later["started"] + limit)
    os.environ[COMMAND_OPTIONS] = json.dumps(later)
    try:
        search = {"search": request.search} if options.target == "compare" else {}
        return run_target(options.target, request, parameters | search | {"points": None})
    finally:
        del os.environ[COMMAND_OPTIONS]


def status(options: Namespace) -> None:
    _check_make_variables()
    request = make_request(**_parameters(options))
    profiles = [
        name for name in kit_names("params/profiles", ".yaml") if (request.results / name / "runs").is_dir()
    ]
    for profile in [request.profile.name] if options.profile or not profiles else profiles:
        request = make_request(**_parameters(options, profile), **_later_options(options))
        store = Store(request.output / "runs")
        asked = options.target or any(getattr(options, name) for name in (*_CHOICES, "set", "sweep", "data"))
        intents = [] if asked else saved_intents(store)
        check_target(target := options.target or "all", request)
        studies = _studies(target, request) if not intents or store.checkpoints() else []
        records = (
            stored_records([study.design for study in studies], store) if studies else store.everything()
        )
        if not intents:
            begun = [s for s in studies if (r := s.results_so_far(records)).records or r.paused_records]
            intents = [intent_of(s.design.experiment.name, *joint_plan([s])) for s in begun or studies[:1]]
        print(f"Profile {profile}", *status_lines(store, intents, records), sep="\n")


def fetch(options: Namespace) -> None:
    _check_make_variables()
    # What needs fetching is the paper's data, for a machine that is not this one.
    request = make_request(**_parameters(options, "paper"), **_later_options(options))
    check_target(options.target, request)
    print(f"Profile: {request.profile.name}", flush=True)
    conditions = [
        condition for study in _studies(options.target, request) for condition in study.design.conditions
    ]
    downloads.fetch(conditions, request.data_folder)


def check(options: Namespace) -> None:
    entry = own_data(Path(options.path).expanduser())
    if entry.kind == "volumes":
        require_extra("volumes")
    request = make_request(**_parameters(options, "paper"))
    model, *_ = next(kind.models for kind in KINDS if kind.data_kind == entry.kind) or ("resnet18",)
    condition = resolve(model, entry, Arm(name="check", label=""), load_recipes(), request.settings)
    with tempfile.TemporaryDirectory(prefix="cbm") as cache:
        dataset = prepare_dataset(condition, request.data_folder, Path(cache))
    print(f"OK: {dataset.summary()}", f"classes: {', '.join(dataset.classes)}", sep="\n")
    print(
        f"content: {dataset.fingerprint}", *(f"warning: {warning}" for warning in dataset.warnings), sep="\n"
    )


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
    request = make_request(**_parameters(options, "cpu"))
    finished = Store(request.output / "runs").finished()
    print(
        *run_lines(finished.values()),
        f"{len(finished)} finished runs in profile {request.profile.name}",
        sep="\n",
    )


def rerun(options: Namespace) -> None:
    _check_make_variables()
    later = _later_options(options)
    for name in later.keys() - {"keep_models", "search"}:
        raise UserError(f"{name.upper()} does not apply to rerun; remove it")
    request = make_request(**_parameters(options, "cpu"), **later)
    record = retraining.find_record(request, options.key)
    again = retraining.rerun(record, request)
    print(retraining.describe_distance(record, again))
    if request.keep_models:
        print(f"The retrained model is {request.output / 'models' / again.run.key}.safetensors")


def _studies(target: str, request: Request) -> list[Study]:
    """Return the studies of a command that does not train, and so needs no GPU."""
    studies = studies_of(target, replace(request, force=True)).values()
    ready = [study for study in studies if isinstance(study, Study)]
    for error in (study for study in studies if isinstance(study, UserError) and not ready):
        raise error
    return ready


def _parameters(options: Namespace, usual_profile: str | None = None) -> dict[str, Any]:
    settings = [*(options.set or []), *["skip_unreadable=true"] * options.skip_unreadable]
    profile = options.profile or usual_profile or default_profile(options.executor)[0]
    return {"profile": profile, "settings": " ".join(settings) or None} | {
        n: getattr(options, n) for n in _PASSED_ON
    }


def _later_options(options: Namespace) -> dict[str, Any]:
    given = {name: value for name in _LATER_OPTIONS if (value := getattr(options, name, None))}
    return given | ({"sweep": " ".join(given["sweep"])} if "sweep" in given else {})


def _command_start() -> float:
    """make says when it began. Otherwise the time so far went into imports."""
    return float(os.environ.get("CBM_MAKE_STARTED") or time.time() - time.process_time())


def _check_make_variables() -> None:
    """make accepts any NAME=value, so a mistyped one would silently run the defaults."""
    known = [name.upper() for name in _MAKE_VARIABLES]
    for name in os.environ.get("CBM_MAKE_VARIABLES", "").split():
        if name not in known and name.lower() in setting_names():
            raise UserError(f"{name} is a setting, not a Make variable; write SET='{name.lower()}=...'")
        if name not in known:
            raise unknown("Make variable", name, known)
