"""Commands and lines of Python for the user to paste. Each works in any folder."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results, model_fault
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.regimes.cbm import CBM
from cbmlib.kit.regimes.occlusion import REFERENCE_SIDE
from cbmlib.kit.store.record import RegimeSpec
from cbmlib.kit.support.project import is_run_by_hand
from cbmlib.kit.support.settings import Resources

_OF_THE_MASKER = ("saliency", "replacement", "shift", "random_count", "saliency_cap")
_MOST_MODELS_NAMED = 10


def predict_command(request: Request, condition: Condition, key: str, sample: Path | None) -> str:
    files = [word for file in _regime_files(request, condition) for word in ("--regime-file", file)]
    return _command(["predict", str(request.model_file(key)), *files, str(sample or "FILE_OR_FOLDER")])


def rerun_command(request: Request, condition: Condition, key: str) -> str:
    """Return a command that trains a stored run again, and keeps its model."""
    words = ["rerun", key, "--keep-models", f"--profile={request.profile.name}"]
    words += [f"--results={request.results}", f"--data={condition.dataset.path or request.data_folder}"]
    if files := _regime_files(request, condition):
        words.append(f"--regimes={','.join(files)}")
    # The record holds the recipe, but not how its inputs were found and read.
    for name, value in request.settings.items():
        if name in Resources.model_fields:
            words.append(f"--set={name}={json.dumps(value, ensure_ascii=False)}")
    return _command(words)


def lacking_models(results: Results) -> list[str]:
    """Name each finished run that has no whole model, with the command that gets it."""
    request, lacking = results.design.request, []
    for result in results.conditions:
        for seed, record in result.finished.items():
            if fault := model_fault(request, record.run.key):
                command = rerun_command(request, result.condition, record.run.key)
                lacking.append(
                    f"  {result.condition.arm.label}, seed {seed}: its model {fault}\n    {command}"
                )
    opening = (
        f"{len(lacking)} of {len(results.records)} finished runs lack their model. These train it again:"
    )
    return [opening, *lacking[:_MOST_MODELS_NAMED]] if lacking else []


def python_advice(condition: Condition) -> str:
    """Return the line that gives an arm's masks in the user's own training."""
    if condition.is_frozen:
        return "In your own training, fit a logistic regression to the pretrained model's features."
    if not condition.regimes:
        return "In your own training, add nothing: train with no masks."
    spec, *others = condition.regimes
    if spec.name in ("cbm", "recommended") and not others:
        how = "apply this to each normalised sample, and call masking.set_epoch(epoch) before each epoch"
        line = _masker(spec, condition.recipe.epochs)
    elif spec.name == "cutout" and not others:
        share = spec.options["size"] / REFERENCE_SIDE
        how, line = "apply this to each normalised sample", f"cbmlib.Cutout({share:g})"
    else:
        names = " and ".join(regime.name for regime in condition.regimes)
        return f"The library has no one line for {names}; docs/regimes.md says what it does to training."
    return f"In your own training, {how}:\n    masking = {line}"


def _masker(spec: RegimeSpec, epochs: int) -> str:
    options: Any = REGISTRY[spec.name].Options.parse(spec.all_options)
    if spec.name == "recommended" and options == REGISTRY[spec.name].Options():
        return f"cbmlib.recommended(epochs={epochs})"
    if options.falling or not isinstance(options.schedule, str):
        ratios = repr(options.ratios(epochs))
    else:
        finish = f", clean_finish={options.clean_finish}" if options.clean_finish else ""
        ratios = (
            f'cbmlib.schedule("{options.schedule}", epochs={epochs}, max_ratio={options.max_ratio}, '
            f"period={options.period}{finish})"
        )
    arguments, usual = [ratios, f"grid={options.grid}"], CBM.Options()
    for name in _OF_THE_MASKER:
        if getattr(options, name) != getattr(usual, name):
            arguments.append(f"{name}={getattr(options, name)!r}")
    if spec.name == "recommended":
        arguments.append("fit_grid=True")
    return f"cbmlib.MaskTransform({', '.join(arguments)})"


def _command(words: list[str]) -> str:
    """After make, this installation's `cbm` is not on the PATH."""
    script = Path(sys.executable).with_name("cbm")
    program = [str(script)] if script.is_file() else [sys.executable, "-m", "cbmlib.kit.cli"]
    if shutil.which("cbm") == str(script):
        program = ["cbm"]
    return ("!" if is_run_by_hand() else "") + shlex.join([*program, *words])


def _regime_files(request: Request, condition: Condition) -> list[str]:
    return [str(request.regime_files[name]) for name in condition.arm.regimes if name in request.regime_files]
