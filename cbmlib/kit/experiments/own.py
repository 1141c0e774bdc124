"""A user's own experiment, arms and claims, from the sections of those names in a params file."""

from dataclasses import dataclass, field
from pathlib import Path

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


@dataclass(frozen=True)
class Own:
    experiment: Experiment | None = None
    arms: dict[str, Arm] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)

    def all_experiments(self) -> dict[str, Experiment]:
        return load_experiments() | ({self.experiment.name: self.experiment} if self.experiment else {})

    def all_arms(self) -> dict[str, Arm]:
        return load_arms() | self.arms

    def all_claims(self) -> dict[str, Claim]:
        return load_named(Claim, "claims") | self.claims


def take_own(values: Tree, path: Path, files: dict[str, Path]) -> Own:
    """Remove the three sections from `values` and return them. Regime files lie beside `path`."""
    where, experiment = str(path), None
    arms, claims = values.pop("arms", None) or {}, values.pop("claims", None) or {}
    if isinstance(arms, dict):
        arms = {
            name: {"label": str(name), **arm} if isinstance(arm, dict) else arm for name, arm in arms.items()
        }
    own_arms = parse_named(Arm, arms, where)
    for name, arm in own_arms.items():
        regimes = tuple(arm_name(regime, path.parent, files) for regime in arm.regimes)
        check_tree(arm.set, f"{where}, {name}")
        own_arms[name] = arm.model_copy(update={"regimes": regimes})

    if (section := values.pop("experiment", None)) is not None:
        stem = path.stem.lower()
        section = (
            {"title": path.stem, "models": ["resnet18"], **section} if isinstance(section, dict) else section
        )
        experiment = parse_named(Experiment, {stem: section}, where)[stem]
        if not experiment.name.replace("-", "_").replace(" ", "_").isidentifier():
            raise UserError(
                f"{where}: '{experiment.name}' cannot name files; give the experiment a plain `name`"
            )
        listed = experiment.arms or ("conventional", *own_arms)
        named = tuple(arm_name(arm, path.parent, files) for arm in listed)
        experiment = experiment.model_copy(update={"arms": named})
        if isinstance(claims, dict):
            usual = {"experiments": [experiment.name]}
            claims = {
                name: usual | claim if isinstance(claim, dict) else claim for name, claim in claims.items()
            }

    own = Own(experiment, own_arms, parse_named(Claim, claims, where))
    for kind, ours, kits in (
        ("arm", own.arms, load_arms()),
        ("claim", own.claims, load_named(Claim, "claims")),
        ("experiment", [experiment.name] if experiment else [], load_experiments()),
    ):
        for name in set(ours) & set(kits):
            raise UserError(f"{where}: the {kind} '{name}' is one of the kit's; give yours another name")
    for claim in own.claims.values():
        for name in set(claim.experiments) - own.all_experiments().keys():
            raise unknown("experiment", name, own.all_experiments(), f"{where}, {claim.name}")
    return own


def arm_name(item: str, folder: Path, files: dict[str, Path]) -> str:
    """Return `item` with each .py file replaced by its regime's name, and note the file in `files`."""
    names = []
    for part in map(str.strip, item.split("+")):
        if part.lower().endswith(".py"):
            path = folder / Path(part).expanduser()
            part = load_regime_file(path)
            files[part] = path
            names.append(part)
        else:
            names.append(part.lower())
    return "+".join(names)
