"""A user's own experiment, arms and claims, from the sections of those names in a params file."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cbmlib.kit.experiments.outputs import share_a_file
from cbmlib.kit.experiments.params import (
    Arm,
    Claim,
    Experiment,
    Tree,
    check_tree,
    load_arms,
    load_experiments,
    load_named,
    parse_named,
)
from cbmlib.kit.regimes import load_regime_file
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import kit_names


@dataclass(frozen=True)
class Own:
    experiment: Experiment | None = None
    arms: dict[str, Arm] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)

    def all_experiments(self) -> dict[str, Experiment]:
        experiments = load_experiments()
        if self.experiment:
            experiments[self.experiment.name] = self.experiment
        return experiments

    def all_claims(self) -> dict[str, Claim]:
        return load_named(Claim, "claims") | self.claims


def take_own(values: Tree, path: Path, files: dict[str, Path], output: Path) -> Own:
    """Remove the three sections from `values` and return them, with every name in lower case.

    Regime files lie beside `path`, and are noted in `files`. `output` is where the tables will go.
    """
    arms = _arms(values.pop("arms", None) or {}, path, files)
    section = values.pop("experiment", None)
    experiment = None if section is None else _experiment(section, path, files, arms)
    claims = _claims(values.pop("claims", None) or {}, path, files, experiment)
    _refuse_the_kits_names("arm", arms, load_arms(), path)
    _refuse_the_kits_names("claim", claims, load_named(Claim, "claims"), path)

    own = Own(experiment, arms, claims)
    if experiment:
        own = _renamed(own, experiment, _free_name(experiment.name, output))
    experiments = own.all_experiments()
    for claim in own.claims.values():
        for name in claim.experiments:
            if name not in experiments:
                raise unknown("experiment", name, experiments, f"{path}, {claim.name}")
    return own


def arm_name(item: str, folder: Path, files: dict[str, Path]) -> str:
    """Return `item` with each .py file replaced by its regime's name, and note the file in `files`."""
    names = []
    for part in map(str.strip, item.split("+")):
        if part.lower().endswith(".py"):
            path = folder / Path(part).expanduser()
            name = load_regime_file(path)
            files[name] = path
            names.append(name)
        else:
            names.append(part.lower())
    return "+".join(names)


def _arms(section: object, path: Path, files: dict[str, Path]) -> dict[str, Arm]:
    if isinstance(section, dict):
        section = {name: _with_defaults(arm, label=str(name)) for name, arm in section.items()}
    arms = {}
    for written, arm in parse_named(Arm, section, str(path)).items():
        name = written.strip().lower()
        if name in arms:
            raise UserError(f"{path}: two arms are called '{name}' but for letter case; rename one")
        changes: Tree = {"name": name}
        changes["regimes"] = tuple(arm_name(regime, path.parent, files) for regime in arm.regimes)
        if "baseline" in arm.model_fields_set:
            changes["baseline"] = arm_name(arm.baseline, path.parent, files)
        check_tree(arm.set, f"{path}, {written}")
        arms[name] = arm.model_copy(update=changes)
    return arms


def _experiment(section: object, path: Path, files: dict[str, Path], arms: dict[str, Arm]) -> Experiment:
    section = _with_defaults(section, title=path.stem, models=["resnet18"])
    experiment = parse_named(Experiment, {path.stem: section}, str(path))[path.stem]
    if not experiment.metrics:
        raise UserError(f"{path}: `metrics` is empty; name one, or remove the line")
    listed = experiment.arms or ("conventional", *arms)
    changes: Tree = {
        "name": re.sub(r"[^\w -]+", "_", experiment.name.strip().lower()),
        "models": _lower(experiment.models),
        "arms": tuple(arm_name(arm, path.parent, files) for arm in listed),
    }
    if "metrics" in experiment.model_fields_set:
        changes["metrics"] = _lower(experiment.metrics)
    return experiment.model_copy(update=changes)


def _claims(
    section: object, path: Path, files: dict[str, Path], experiment: Experiment | None
) -> dict[str, Claim]:
    if experiment and isinstance(section, dict):
        section = {name: _with_defaults(c, experiments=[experiment.name]) for name, c in section.items()}

    def arms(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(arm_name(name, path.parent, files) for name in names)

    claims = parse_named(Claim, section, str(path))
    for name, claim in claims.items():
        changes = {
            "experiments": _lower(claim.experiments),
            "pairs": tuple(arms(pair) for pair in claim.pairs),
            "leave_out": arms(claim.leave_out),
            "metric": claim.metric.strip().lower() if claim.metric else None,
        }
        claims[name] = claim.model_copy(update=changes)
    return claims


def _free_name(name: str, output: Path) -> str:
    """Return `name`, or own_`name` if its files would be those of the kit or of another experiment."""
    kits = {*load_experiments(), *kit_names("notebooks", ".ipynb"), "all", "claims", "findings"}
    others = {path.stem for path in output.glob("*.ipynb")} - {name}
    if any(share_a_file(name, other) for other in kits | others):
        return f"own_{name}"
    return name


def _renamed(own: Own, experiment: Experiment, name: str) -> Own:
    claims = {}
    for key, claim in own.claims.items():
        experiments = tuple(name if named == experiment.name else named for named in claim.experiments)
        claims[key] = claim.model_copy(update={"experiments": experiments})
    return Own(experiment.model_copy(update={"name": name}), own.arms, claims)


def _refuse_the_kits_names(kind: str, names: Collection[str], kits: Collection[str], path: Path) -> None:
    for name in names:
        if name in kits:
            raise UserError(f"{path}: the {kind} '{name}' is one of the kit's; give yours another name")


def _with_defaults(section: object, **defaults: Any) -> object:
    """What is no section is left as it is, for the parser to refuse."""
    return defaults | section if isinstance(section, dict) else section


def _lower(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip().lower() for name in names)
