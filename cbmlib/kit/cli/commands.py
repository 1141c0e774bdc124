"""What each subcommand of `cbm` does. `flags` has every option by its name in `make_request`."""

import os
import shutil
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from cbmlib.kit.cli import rerun as retraining
from cbmlib.kit.cli.targets import Flags, check_target, print_plan, run_all, run_one, runners_of
from cbmlib.kit.data.catalog import own_data
from cbmlib.kit.executors.hardware import gpu_problem
from cbmlib.kit.experiments import downloads
from cbmlib.kit.experiments.columns import are_photographs, columns_of
from cbmlib.kit.experiments.condition import resolve
from cbmlib.kit.experiments.identity import all_records
from cbmlib.kit.experiments.inputs import prepare_dataset
from cbmlib.kit.experiments.outputs import keep_stored_runs_out_of_git
from cbmlib.kit.experiments.params import Arm, load_recipes, setting_names
from cbmlib.kit.experiments.request import default_profile, make_request
from cbmlib.kit.experiments.status import intent_of, saved_intents, status_lines
from cbmlib.kit.notebooks import experiment_names, find_experiment
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.support.project import copy_kit, kit_names, users_path
from cbmlib.kit.task_kinds import KINDS, task_kind

_CHOOSE_RUNS = ("data", "models", "datasets", "regimes", "seeds", "params", "settings", "sweep")
# Of a time limit, what is kept for writing one table, and for the report.
_SECONDS_TO_WRITE_ONE, _SECONDS_TO_WRITE_ALL = 4, 90


def run(options: Namespace, flags: Flags) -> None:
    target = options.target
    if target.lower().endswith((".yaml", ".yml")):
        target, flags["params"] = "experiment", target
    why = ""
    if not flags["profile"]:
        flags["profile"], why = (
            _profile_with_runs(flags) if target == "report" else _profile_for(target, flags)
        )
    request = make_request(**flags)
    check_target(target, request)
    may_use_a_gpu = request.executor == "local" and request.settings.get("device") != "cpu"
    if why and target != "report" and may_use_a_gpu and (problem := gpu_problem()):
        raise UserError(f"{problem}. For the demo on the processor, set PROFILE=demo and device=cpu")
    print(f"Profile: {request.profile.name}{f' ({why}; set PROFILE to choose)' if why else ''}", flush=True)
    if request.dry_run:
        _dry_run(target, flags)
        return
    started = deadline = None
    if request.seconds:
        # make says when it began. Otherwise the time so far went into imports.
        began = float(os.environ.get("CBM_MAKE_STARTED") or time.time() - time.process_time())
        reserve = _SECONDS_TO_WRITE_ALL if target == "all" else _SECONDS_TO_WRITE_ONE
        started = began - min(reserve, request.seconds / 10)
        deadline = started + request.seconds
    if target == "all":
        run_all(flags, started, deadline)
    else:
        run_one(target, flags, started)


def status(options: Namespace, flags: Flags) -> None:
    profiles = [] if flags["profile"] else list(_stores(flags))
    for profile in profiles or [flags["profile"] or default_profile(flags["executor"])[0]]:
        asked: Flags = flags | {"profile": profile, "force": True}
        request = make_request(**asked)
        target, store = options.target or "all", Store(request.runs_folder)
        check_target(target, request)
        intents = [] if options.target or any(flags[name] for name in _CHOOSE_RUNS) else saved_intents(store)
        if not intents:
            runners = runners_of(target, asked)
            for runner in [runner for runner in runners if runner.results_so_far().is_begun] or runners[:1]:
                plan = runner.planned_runs()
                intents.append(intent_of(runner.design.name, plan, runner.workers(plan)))
        records = all_records(store, request.profile.name, request.fresh)
        print(f"Profile {request.profile.name}", *status_lines(store, intents, records), sep="\n")


def fetch(options: Namespace, flags: Flags) -> None:
    # What needs fetching is the paper's data, for a machine that is not this one.
    flags |= {"profile": flags["profile"] or "paper", "force": True}
    request = make_request(**flags)
    check_target(options.target, request)
    print(f"Profile: {request.profile.name}", flush=True)
    runners = runners_of(options.target, flags)
    downloads.fetch([condition for runner in runners for condition in runner.design.conditions], request)


def check(options: Namespace, flags: Flags) -> None:
    entry = own_data(Path(options.path).expanduser())
    if entry.kind == "volumes":
        require_extra("volumes")
    flags["profile"] = "paper"
    request = make_request(**flags)
    kind = next(kind for kind in KINDS if kind.data_kind == entry.kind)
    model = kind.models[0] if kind.models else "resnet18"
    condition = resolve(model, entry, Arm("check"), load_recipes(), request.settings)
    with tempfile.TemporaryDirectory(prefix="cbm") as cache:
        dataset = prepare_dataset(condition, request.data_folder, Path(cache))
        if dataset.left_out:  # The list must outlast this cache.
            dataset.left_out_file = Path(shutil.copy(dataset.left_out_file, tempfile.mkdtemp(prefix="cbm")))
    print(f"OK: {dataset.summary()}")
    print(f"content: {dataset.fingerprint}")
    for warning in dataset.warnings:
        print(f"warning: {warning}")


def predict(options: Namespace, flags: Flags) -> None:
    from cbmlib.kit.inference.predicting import write_predictions

    write_predictions(options.model, options.paths, sys.stdout, options.regime_file or ())


def lab(options: Namespace, flags: Flags) -> None:
    from cbmlib.kit.cli.lab import main

    main()


def copy(options: Namespace, flags: Flags) -> None:
    copied, kept = copy_kit(Path(options.folder))
    print(f"Copied {len(copied)} files into {options.folder}; `cbm run` uses them when started there.")
    if kept:
        print(f"Left {len(kept)} existing files as they are.")


def merge(options: Namespace, flags: Flags) -> None:
    from cbmlib.kit.store import merging

    print(
        *merging.merge(list(map(users_path, options.paths)), users_path(flags["results"] or "results")),
        sep="\n",
    )
    for profile in _stores(flags):
        keep_stored_runs_out_of_git(make_request(profile, results=flags["results"]))


def runs(options: Namespace, flags: Flags) -> None:
    from cbmlib.kit.analysis.stored import load_runs

    profile = flags["profile"] or "cpu"
    finished = load_runs(flags["results"] or "results", profile).query("status == 'finished'")
    for run in finished.itertuples():
        metric, title = task_kind(run.model).metric, f"{run.model} {run.dataset} {run.arm} seed {run.seed}"
        print(f"{run.key}  {metric} {getattr(run, metric):.3f}  {title}")
    print(f"{len(finished)} finished runs in profile {profile}")


def rerun(options: Namespace, flags: Flags) -> None:
    for name in ("hours", "until_epoch", "sweep", "search", "baseline"):
        if flags[name]:
            raise UserError(f"{name.upper()} does not apply to rerun; remove it")
    flags["profile"] = flags["profile"] or "cpu"
    request = make_request(**flags)
    record = retraining.find_record(request, options.key)
    again = retraining.rerun(record, request)
    print(retraining.describe_distance(record, again))
    if request.keep_models:
        print(f"The retrained model is {request.model_file(again.run.key)}")


def check_make_variables(flags: list[str]) -> None:
    """make accepts any NAME=value, so a mistyped one would silently run the defaults."""
    known = [name.upper().replace("-", "_") for name in (*flags, "run", "target", "python", "venv")]
    for name in os.environ.get("CBM_MAKE_VARIABLES", "").split():
        if name not in known and name.lower() in setting_names():
            raise UserError(f"{name} is a setting, not a Make variable; write SET='{name.lower()}=...'")
        if name not in known:
            raise unknown("Make variable", name, known)


def _dry_run(target: str, flags: Flags) -> None:
    """No notebook is executed, so that nothing is written."""
    runners = runners_of(target, flags)
    if not runners:
        print(f"{target} trains and downloads nothing.")
        return
    print_plan(runners)
    for runner in runners:
        if "occluded_accuracy" in runner.design.experiment.metrics:
            from cbmlib.kit.robustness.scoring import plan_scoring  # Slow to import.

            plan_scoring(runner)


def _stores(flags: Flags) -> dict[str, Store]:
    """Return the store of each profile that has one under RESULTS."""
    results = users_path(flags["results"] or "results")
    folders = {name: results / name / "runs" for name in kit_names("params/profiles", ".yaml")}
    return {name: Store(folder) for name, folder in folders.items() if folder.is_dir()}


def _profile_for(target: str, flags: Flags) -> tuple[str, str]:
    """Return the profile to take when none is named, and why. A processor suffices for fine-tuning."""
    profile, why = default_profile(flags["executor"])
    if profile == "demo" and flags["data"] and target in experiment_names():
        on_cpu: Flags = flags | {"profile": "cpu"}
        request = make_request(**on_cpu)
        experiment = find_experiment(target, request)
        if experiment.pretrained and are_photographs(columns_of(experiment, request).datasets):
            return "cpu", why
    return profile, why


def _profile_with_runs(flags: Flags) -> tuple[str, str]:
    """Return the profile for a report, and why: `paper` if it has finished runs, or else the latest."""
    dates = {name: [run.date for run in store.finished().values()] for name, store in _stores(flags).items()}
    if dates.get("paper"):
        return "paper", "it has finished runs"
    if not any(dates.values()):
        return "cpu", "it has the committed runs"
    return max(dates, key=lambda name: max(dates[name], default="")), "it has the latest runs"
