"""Arms by name, joined with +, and multiplied by a sweep."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from cbmlib.kit.experiments.params import Arm, Tree, check_tree, dotted, load_arms, merged
from cbmlib.kit.regimes import REGISTRY, load_regime_file
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import users_path


def arm_name(item: str, files: dict[str, Path], folder: Path | None = None) -> str:
    """Return `item` with each .py file replaced by its regime's name, and note the file in `files`."""
    names = []
    for part in map(str.strip, item.split("+")):
        if part.lower().endswith(".py"):
            path = folder / Path(part).expanduser() if folder else users_path(part)
            name = load_regime_file(path)
            files[name] = path
            names.append(name)
        else:
            names.append(part.lower())
    return "+".join(names)


def known_arms(regime_files: Iterable[str] = ()) -> dict[str, Arm]:
    """A regime file's name means that file, even where one of the kit's arms has it too."""
    return load_arms() | {
        name: Arm(name, label=REGISTRY[name].label, regimes=(name,), published_as="unpublished")
        for name in regime_files
    }


def named_arm(name: str, known: Mapping[str, Arm]) -> Arm:
    if name in known:
        return known[name]
    parts = []
    for part in name.split("+"):
        if part not in known and part not in REGISTRY:
            raise unknown("regime", part, {*known, *REGISTRY}, "REGIMES")
        parts.append(known.get(part) or Arm(part, label=REGISTRY[part].label or part, regimes=(part,)))
    return Arm(
        name,
        label=" + ".join(part.label for part in parts),
        regimes=tuple(regime for part in parts for regime in part.regimes),
        set=merged(part.set for part in parts),
    )


def check_regimes(arm: Arm) -> None:
    for name in arm.regimes:
        if name not in REGISTRY:
            raise unknown("regime", name, REGISTRY, f"arm '{arm.name}'")
        if REGISTRY[name].__module__ == "__main__":
            raise UserError(
                f"the regime '{name}' is defined in a cell, where no worker can load it; put it into "
                f"{name}.py, by writing `%%writefile {name}.py` above its code and imports, and name "
                f'that file: kit.Arm("{name}", regimes=["{name}.py"])'
            )
    if len(set(arm.regimes)) < len(arm.regimes):
        raise UserError(f"REGIMES: '{arm.name}' applies one regime twice; keep one")
    check_tree(arm.set, f"arm '{arm.name}'")


def with_distinct_labels(arms: Sequence[Arm]) -> list[Arm]:
    arms = list({arm.name: arm for arm in arms}.values())
    counts = Counter(arm.label.casefold() for arm in arms)
    distinct = []
    for arm in arms:
        if counts[arm.label.casefold()] > 1:
            arm = arm.model_copy(update={"label": f"{arm.label} ({arm.name})"})
        distinct.append(arm)
    return distinct


def sweep(arm: str | Arm, setting: str, values: Sequence[Any], label: str = "") -> list[Arm]:
    """Return an arm for each value of a setting. `sweep("cbm", "cbm.grid", [2])` gives the arm grid_2."""
    origin = arm if isinstance(arm, Arm) else named_arm(arm, known_arms())
    points = []
    for point in multiplied([origin], {setting: values}):
        value = value_text(point.sweep_point[setting])
        names = {"name": f"{setting.rpartition('.')[2]}_{value}", "label": f"{label or setting} {value}"}
        points.append(point.model_copy(update=names))
    return points


def multiplied(arms: Sequence[Arm], values: Mapping[str, Sequence[Any]]) -> list[Arm]:
    """Return each arm at every point of the settings that affect it. A point's baseline shares its values."""
    for setting in values:
        if not any(affects(setting, arm) for arm in arms):
            raise UserError(f"SWEEP: {setting} affects none of the arms; add one that uses it to REGIMES")
    by_name = {arm.name: arm for arm in arms}

    def text_at(arm: Arm, point: Tree) -> str:
        return ", ".join(f"{name}={value_text(point[name])}" for name in point if affects(name, arm))

    def name_at(arm: Arm, point: Tree) -> str:
        return f"{arm.name} {text_at(arm, point)}".strip()

    # Where the sweep moves the baseline in ways that it does not move the arm, its first point serves.
    firsts = {setting: some[0] for setting, some in values.items()}
    points = []
    for arm in arms:
        settings = [setting for setting in values if affects(setting, arm)]
        baseline = by_name.get(arm.baseline)
        for chosen in product(*(values[setting] for setting in settings)):
            point = dict(zip(settings, chosen, strict=True))
            changes: Tree = {"baseline": name_at(baseline, firsts | point)} if baseline else {}
            if point:
                changes |= {
                    "name": name_at(arm, point),
                    "label": f"{arm.label}, {text_at(arm, point)}",
                    "set": merged([arm.set, point]),
                    "published_as": None,
                    "swept_from": arm.name,
                    "sweep_point": arm.sweep_point | point,
                }
            points.append(arm.model_copy(update=changes))
    return points


def only_winners(arms: Sequence[Arm], winners: Sequence[str]) -> list[Arm]:
    """Drop the points that lost. An arm whose baseline lost is tested against the point that won."""
    winner_by_origin = {arm.swept_from: arm.name for arm in arms if arm.name in winners}
    winner_by_point = {
        arm.name: winner_by_origin[arm.swept_from] for arm in arms if arm.swept_from in winner_by_origin
    }
    kept = [arm for arm in arms if arm.name in winners or arm.name not in winner_by_point]
    return [
        arm.model_copy(update={"baseline": winner_by_point.get(arm.baseline, arm.baseline)}) for arm in kept
    ]


def affects(setting: str, arm: Arm) -> bool:
    regime = setting.rpartition(".")[0]  # None has a setting of the recipe.
    return regime in ("", *arm.regimes) and setting not in dotted(arm.set)


def value_text(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(value_text, value))}]"
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()
