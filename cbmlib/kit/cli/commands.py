"""What each subcommand of `cbm` does."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from cbmlib.kit.cli import rerun as retraining
from cbmlib.kit.cli.listing import run_lines
from cbmlib.kit.data.catalog import own_data
from cbmlib.kit.experiments.design import resolve
from cbmlib.kit.experiments.inputs import prepare_dataset
from cbmlib.kit.experiments.params import Arm, load_experiments, load_recipes, setting_names
from cbmlib.kit.experiments.request import default_profile, make_request
from cbmlib.kit.experiments.study import Study
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.errors import UserError, raise_problems, unknown
from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.support.project import copy_kit, kit_file, kit_names

_PASSED_ON = (
    "data",
    "results",
    "models",
    "datasets",
    "regimes",
    "seeds",
    "params",
    "jobs",
    "executor",
    "force",
)
_MAKE_VARIABLES = (*_PASSED_ON, "profile", "set", "search", "skip_unreadable", "run", "python", "venv")
_DETECTION = ("table3", "figure7")


def run(options: Namespace) -> None:
    from cbmlib.kit.cli.headless import execute_notebook

    _check_make_variables()
    notebooks = [name for name in kit_names("notebooks", ".ipynb") if name != "explore_masks"]
    if options.target not in (*notebooks, "all"):
        raise unknown("target", options.target, [*notebooks, "all"])
    if options.search and options.target != "compare":
        raise UserError("SEARCH (--search) applies to compare only; remove it")
    parameters = _parameters(options)
    request = make_request(**parameters)
    why = "" if options.profile else f" ({default_profile(options.executor)[1]}; set PROFILE to choose)"
    print(f"Profile: {request.profile.name}{why}", flush=True)

    def execute(target: str) -> None:
        chosen = dict(parameters, **({"search": options.search} if target == "compare" else {}))
        if options.target == "all" and target in (*_DETECTION, "report"):
            # MODELS and DATASETS name classifiers and their data.
            chosen |= {"models": None, "datasets": None}
        if target in load_experiments():
            # Bad settings then fail at once, before a kernel starts or the last notebook is replaced.
            Study(target, **{name: value for name, value in chosen.items() if name != "search"})
        execute_notebook(kit_file(f"notebooks/{target}.ipynb"), request.output / f"{target}.ipynb", chosen)

    if options.target != "all":
        return execute(options.target)
    problems = []
    ordered = sorted(notebooks, key=lambda name: (name == "report", not name.startswith("table"), name))
    for target in (name for name in ordered if name != "compare"):
        print(f"\n== {target} ==", flush=True)
        try:
            execute(target)
        except UserError as error:
            print(f"error: {error}", flush=True)
            problems.append(f"{target}: {str(error).splitlines()[0]}")
    return raise_problems("some targets failed", problems)


def check(options: Namespace) -> None:
    entry = own_data(Path(options.path).expanduser())
    if entry.kind == "volumes":
        require_extra("volumes")
    request = make_request(**_parameters(options, "paper"))
    model = {"images": "resnet18", "volumes": "resnet18_3d", "detection": "yolov5s"}[entry.kind]
    cell = resolve(model, entry, Arm(name="check", label=""), load_recipes(), request.settings)
    with tempfile.TemporaryDirectory(prefix="cbm") as cache:
        dataset = prepare_dataset(cell, request.data_folder, Path(cache))
    print(f"OK: {dataset.summary()}", f"classes: {', '.join(dataset.classes)}", sep="\n")
    print(
        f"content: {dataset.fingerprint}", *(f"warning: {warning}" for warning in dataset.warnings), sep="\n"
    )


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
    request = make_request(**_parameters(options, "cpu"))
    record = retraining.find_record(request, options.key)
    print(retraining.describe_distance(record, retraining.rerun(record, request)))


def _parameters(options: Namespace, usual_profile: str | None = None) -> dict[str, Any]:
    settings = [*(options.set or []), *["skip_unreadable=true"] * options.skip_unreadable]
    profile = options.profile or usual_profile or default_profile(options.executor)[0]
    return {"profile": profile, "settings": " ".join(settings) or None} | {
        n: getattr(options, n) for n in _PASSED_ON
    }


def _check_make_variables() -> None:
    """make accepts any NAME=value, so a mistyped one would silently run the defaults."""
    known = [name.upper() for name in _MAKE_VARIABLES]
    for name in os.environ.get("CBM_MAKE_VARIABLES", "").split():
        if name not in known and name.lower() in setting_names():
            raise UserError(f"{name} is a setting, not a Make variable; write SET='{name.lower()}=...'")
        if name not in known:
            raise unknown("Make variable", name, known)
