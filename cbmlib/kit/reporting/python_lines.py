"""The line of Python that gives an arm's masks in the user's own training."""

from typing import Any

from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.regimes.cbm import CBM
from cbmlib.kit.regimes.occlusion import REFERENCE_SIDE
from cbmlib.kit.store.record import RegimeSpec

_OF_THE_MASKER = ("saliency", "replacement", "shift", "random_count", "saliency_cap")


def python_advice(condition: Condition) -> str:
    if not condition.regimes:
        return "In your own training, add nothing: train with no masks."
    spec, *others = condition.regimes
    if spec.name in ("cbm", "recommended") and not others:
        how = "apply this to each normalised sample, and call masking.set_epoch(epoch) before each epoch"
        line = _masker(spec, condition.recipe.epochs)
    elif spec.name == "cutout" and condition.dataset.kind == "images" and not others:
        how = "apply this to each normalised image (unlike the kit's, its hole never crosses the edge)"
        share = round(min(1, spec.options["size"] / REFERENCE_SIDE) ** 2, 4)
        line = f"torchvision.transforms.RandomErasing(p=1, scale=({share}, {share}), ratio=(1, 1))"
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
