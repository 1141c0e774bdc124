"""An experiment's arms: named, combined with +, and multiplied by a sweep."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any

from cbmlib.kit.experiments.params import Arm, Experiment, Sweep, Tree, check_tree, dotted, load_arms, merged
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.support.errors import UserError, unknown


def arms_of(experiment: Experiment, request: Request) -> list[Arm]:
    known = known_arms(request)
    usual = [named_arm(name, known) for name in experiment.arms]
    if experiment.sweep:
        usual = _experiments_sweep(usual, experiment.sweep, known)
    if experiment.search:
        usual += _grid_points(experiment.search)
    known |= {arm.name: arm for arm in usual}
    arms = [named_arm(name, known) for name in request.regimes] or usual
    if request.baseline:
        arms = _with_baseline(arms, request.baseline)
    for setting in request.sweep:
        if not any(_affects(setting, arm) for arm in arms):
            raise UserError(f"SWEEP: {setting} affects none of the arms; add one that uses it to REGIMES")
    arms = _multiplied(arms, request.sweep)
    if request.winners:
        arms = _only_winners(arms, request.winners)
    for arm in arms:
        for regime in arm.regimes:
            if regime not in REGISTRY:
                raise unknown("regime", regime, REGISTRY, f"arm '{arm.name}'")
        if len(set(arm.regimes)) < len(arm.regimes):
            raise UserError(f"REGIMES: '{arm.name}' applies one regime twice; keep one")
    return with_distinct_labels(arms)


def known_arms(request: Request) -> dict[str, Arm]:
    """A regime file's name means that file, even where one of the kit's arms has it too."""
    files = {
        name: Arm(name=name, label=REGISTRY[name].label or name, regimes=(name,), published_as="unpublished")
        for name in request.regime_files
    }
    return load_arms() | files | request.own.arms


def named_arm(name: str, known: Mapping[str, Arm]) -> Arm:
    if name in known:
        return known[name]
    parts = []
    for part in name.split("+"):
        if part not in known and part not in REGISTRY:
            raise unknown("regime", part, {*known, *REGISTRY}, "REGIMES")
        parts.append(known.get(part) or Arm(name=part, label=REGISTRY[part].label or part, regimes=(part,)))
    return Arm(
        name=name,
        label=" + ".join(part.label for part in parts),
        regimes=tuple(regime for part in parts for regime in part.regimes),
        set=merged(part.set for part in parts),
    )


def with_distinct_labels(arms: Sequence[Arm]) -> list[Arm]:
    arms = list({arm.name: arm for arm in arms}.values())
    counts = Counter(arm.label.casefold() for arm in arms)
    distinct = []
    for arm in arms:
        if counts[arm.label.casefold()] > 1:
            arm = arm.model_copy(update={"label": f"{arm.label} ({arm.name})"})
        distinct.append(arm)
    return distinct


def value_text(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(value_text, value))}]"
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()


def _regime_of(setting: str) -> str:
    """Return "cbm" for cbm.grid, and "" for a setting of the recipe."""
    return setting.rpartition(".")[0]


def _affects(setting: str, arm: Arm) -> bool:
    return _regime_of(setting) in ("", *arm.regimes) and setting not in dotted(arm.set)


def _with_baseline(arms: list[Arm], baseline: str) -> list[Arm]:
    names = [arm.name for arm in arms]
    if baseline not in names:
        error = unknown("arm", baseline, names, "BASELINE")
        raise UserError(f"{error} (an arm that the experiment lacks goes into REGIMES too)")
    return [arm.model_copy(update={"baseline": baseline}) for arm in arms]


def _grid_points(grid: Mapping[str, Sequence[Any]]) -> list[Arm]:
    """Return an arm for each combination of the values, scored on validation data."""
    regimes = tuple(dict.fromkeys(_regime_of(setting) for setting in grid if _regime_of(setting)))
    arms = []
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        name = ", ".join(f"{setting} {value_text(value)}" for setting, value in point.items())
        arm = Arm(
            name=name,
            label=name,
            regimes=regimes or ("cbm",),
            set=merged([point, {"evaluate_on": "validation"}]),
            swept_from="cbm",
            sweep_point=point,
        )
        arms.append(arm)
    return arms


def _experiments_sweep(arms: list[Arm], sweep: Sweep, known: Mapping[str, Arm]) -> list[Arm]:
    """A sweep of a regime that no arm uses adds that regime; the points are named by value alone."""
    setting = sweep.setting.strip().lower()
    for value in sweep.values:
        check_tree({setting: value}, f"the sweep of {setting}")
    if not any(_affects(setting, arm) for arm in arms):
        arms = [*arms, named_arm(_regime_of(setting) or "conventional", known)]
    affected = [arm.name for arm in arms if _affects(setting, arm)]
    points = []
    for arm in _multiplied(arms, {setting: sweep.values}):
        if arm.swept_from:
            value = value_text(arm.sweep_point[setting])
            changes: Tree = {"set": merged([sweep.set, arm.set])}
            if affected == [_regime_of(setting)]:
                changes["name"] = f"{setting.rpartition('.')[2]}_{value}"
                changes["label"] = f"{sweep.label} {value}"
            else:
                changes["label"] = f"{named_arm(arm.swept_from, known).label}, {sweep.label} {value}"
            arm = arm.model_copy(update=changes)
        points.append(arm)
    return points


def _multiplied(arms: list[Arm], sweep: Mapping[str, Sequence[Any]]) -> list[Arm]:
    """Return each arm at every point of the settings that affect it. A point's baseline shares its values."""
    by_name = {arm.name: arm for arm in arms}

    def text_at(arm: Arm, point: Tree) -> str:
        return ", ".join(f"{name}={value_text(point[name])}" for name in point if _affects(name, arm))

    def name_at(arm: Arm, point: Tree) -> str:
        return f"{arm.name} {text_at(arm, point)}".strip()

    points = []
    for arm in arms:
        settings = [setting for setting in sweep if _affects(setting, arm)]
        baseline = by_name.get(arm.baseline)
        # Where the sweep moves the baseline in ways that it does not move this arm, its first point serves.
        firsts = {setting: values[0] for setting, values in sweep.items()}
        for values in product(*(sweep[setting] for setting in settings)):
            point = dict(zip(settings, values, strict=True))
            changes: Tree = {"baseline": name_at(baseline, firsts | point)} if baseline else {}
            if point:
                numeric = len(point) == 1 and isinstance(values[0], Real)
                changes |= {
                    "name": name_at(arm, point),
                    "label": f"{arm.label}, {text_at(arm, point)}",
                    "set": merged([arm.set, point]),
                    "published_as": None,
                    "swept_from": arm.name,
                    "sweep_point": arm.sweep_point | point,
                    "sweep_value": values[0] if numeric else None,
                }
            points.append(arm.model_copy(update=changes))
    return points


def _only_winners(arms: list[Arm], winners: Sequence[str]) -> list[Arm]:
    """Drop the points that lost. An arm whose baseline lost is tested against the point that won."""
    winner_by_origin = {arm.swept_from: arm.name for arm in arms if arm.name in winners}
    winner_by_point = {
        arm.name: winner_by_origin[arm.swept_from] for arm in arms if arm.swept_from in winner_by_origin
    }
    kept = [arm for arm in arms if arm.name in winners or arm.name not in winner_by_point]
    return [
        arm.model_copy(update={"baseline": winner_by_point.get(arm.baseline, arm.baseline)}) for arm in kept
    ]
