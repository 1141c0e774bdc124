"""Experiments, arms and claims that a user has written in YAML, in a params file or a copy of `params/`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt

from cbmlib.kit.experiments.arms import affects, arm_name, known_arms, multiplied, named_arm, sweep
from cbmlib.kit.experiments.experiment import NOT_THE_PAPERS, Case, Claim, Experiment
from cbmlib.kit.experiments.params import Arm, Tree, check_tree, load_arms, merged, parse_named, read_params
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import file_stems, kit_names, project_folder
from cbmlib.kit.support.settings import Settings


class _Sweep(Settings):
    setting: str
    label: str
    values: tuple[Any, ...]
    set: Tree = {}


class _Case(Settings):
    label: str
    model: str
    dataset: str
    arms: tuple[str, ...] = Field(min_length=1)  # The last has an aim to meet.
    against: str
    metric: str = "accuracy"
    margin: float | None = None
    profiles: tuple[str, ...] = ()


class _Experiment(Settings):
    name: str
    title: str = ""
    models: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    arms: tuple[str, ...] = ()
    cases: tuple[_Case, ...] = ()
    seeds: tuple[NonNegativeInt, ...] = ()
    keep_models: bool = False
    sweep: _Sweep | None = None
    search: dict[str, tuple[int | float, ...]] = {}
    metrics: tuple[str, ...] = ()
    note: str = ""
    profiles: tuple[str, ...] = ()


class _Claim(Settings):
    name: str
    text: str
    pairs: tuple[tuple[str, str], ...]
    experiments: tuple[str, ...] = ()
    leave_out: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    metric: str | None = None
    finding: str = ""


@dataclass(frozen=True)
class Own:
    experiment: Experiment | None = None
    arms: dict[str, Arm] = field(default_factory=dict)
    claims: list[tuple[str, Claim]] = field(default_factory=list)  # each with the name of its experiment


def take_own(values: Tree, path: Path, files: dict[str, Path], output: Path) -> Own:
    """Remove the sections `arms`, `experiment` and `claims` from `values`, and return them.

    Regime files lie beside `path`, and are noted in `files`. `output` is where the tables will go.
    """
    arms = _arms(values.pop("arms", None) or {}, path, files)
    experiment, names = None, {name: name for name in _kits_names()}
    if (section := values.pop("experiment", None)) is not None:
        (parsed,) = parse_named(_Experiment, {path.stem: section}, str(path)).values()
        written = re.sub(r"[^\w -]+", "_", parsed.name.strip().lower())
        names[written] = _free_name(written, output)
        usual = Experiment(names[written], path.stem, arms=("conventional", *arms), is_own=True)
        if parsed.sweep:  # Whoever sees scores for several values will choose among them.
            usual = replace(usual, settings={"evaluate_on": "validation"})
        experiment = _laid_over(usual, parsed, path, files, arms)
    claims = []
    for claim in parse_named(_Claim, values.pop("claims", None) or {}, str(path)).values():
        if not claim.experiments and not experiment:
            raise UserError(f"{path}, {claim.name}: name its `experiments`, such as [table2]")
        for name in _lower(claim.experiments) or [written]:
            if name not in names:
                raise unknown("experiment", name, names, f"{path}, {claim.name}")
            made = _claim(claim, path, files)
            claims.append((names[name], replace(made, ours=True, finding=claim.finding or made.text)))
    return Own(experiment, arms, claims)


def copied_experiments() -> dict[str, _Experiment]:
    """Return the entries of the user's `params/experiments.yaml`, which `cbm copy` gave up to 0.3."""
    path = project_folder() / "params/experiments.yaml"
    return parse_named(_Experiment, read_params(path), str(path)) if path.is_file() else {}


def with_copied_params(experiment: Experiment) -> Experiment:
    """Lay the user's `params/experiments.yaml` and `params/claims.yaml` over a notebook's experiment."""
    entries, path = copied_experiments(), project_folder() / "params/claims.yaml"
    if experiment.name in entries:
        added = [arm for arm in experiment.arms if isinstance(arm, Arm) and not arm.swept_from]
        experiment = _laid_over(experiment, entries[experiment.name], path.with_stem("experiments"), {}, {})
        experiment = replace(experiment, arms=[*experiment.arms, *added])
    if search := entries.get(f"{experiment.name}_search"):
        experiment = replace(experiment, search=search.search)
    claims = {claim.part_of or claim.text: claim for claim in experiment.claims}
    for entry in parse_named(_Claim, read_params(path) if path.is_file() else {}, str(path)).values():
        if experiment.name in _lower(entry.experiments):
            claim = _claim(entry, path, {})
            claims[claim.text] = claim
    return replace(experiment, claims=list(claims.values()))


def _arms(section: object, path: Path, files: dict[str, Path]) -> dict[str, Arm]:
    arms = {}
    for written, arm in parse_named(Arm, section, str(path)).items():
        name = written.strip().lower()
        if name in load_arms():
            raise UserError(f"{path}: the arm '{name}' is one of the kit's; give yours another name")
        changes: Tree = {"name": name}
        changes["regimes"] = tuple(arm_name(regime, files, path.parent) for regime in arm.regimes)
        if "baseline" in arm.model_fields_set:
            changes["baseline"] = arm_name(arm.baseline, files, path.parent)
        check_tree(arm.set, f"{path}, {written}")
        arms[name] = arm.model_copy(update=changes)
    return arms


def _laid_over(
    usual: Experiment, given: _Experiment, path: Path, files: dict[str, Path], own_arms: Mapping[str, Arm]
) -> Experiment:
    """Return `usual` with whatever the YAML gives in place of its own."""
    changes = given.model_dump(exclude_unset=True, exclude={"name", "sweep", "cases", "arms"})
    for name in changes.keys() & {"models", "metrics"}:
        changes[name] = _lower(changes[name])
        if not changes[name]:
            raise UserError(f"{path}: `{name}` is empty; name one, or remove the line")
    arms = [arm_name(arm, files, path.parent) for arm in given.arms] or usual.arms
    experiment = replace(usual, arms=arms, **changes)
    if given.sweep:
        known = known_arms(files) | dict(own_arms)
        listed = [named_arm(arm, known) if isinstance(arm, str) else arm for arm in arms]
        experiment = replace(experiment, arms=_swept(listed, given.sweep, known))
    if given.cases:
        cases = [Case(case.model, case.dataset, case.arms, case.profiles) for case in given.cases]
        claims = [claim for claim in usual.claims if not claim.aim] + list(map(_aim, given.cases))
        experiment = replace(experiment, cases=cases, claims=claims)
    return experiment


def _swept(arms: list[Arm], given: _Sweep, known: Mapping[str, Arm]) -> list[Arm]:
    """A sweep of a regime that no arm uses adds that regime."""
    setting = given.setting.strip().lower()
    regime = setting.rpartition(".")[0]
    if not any(affects(setting, arm) for arm in arms):
        arms = [*arms, named_arm(regime or "conventional", known)]
    arms = [
        arm.model_copy(update={"set": merged([given.set, arm.set])}) if affects(setting, arm) else arm
        for arm in arms
    ]
    affected = [arm for arm in arms if affects(setting, arm)]
    if [arm.name for arm in affected] != [regime]:
        return multiplied(arms, {setting: given.values})
    return [arm for arm in arms if arm.name != regime] + sweep(
        affected[0], setting, given.values, given.label
    )


def _aim(case: _Case) -> Claim:
    pairs = [(case.arms[-1], case.against)]
    return Claim(case.label, pairs, metric=case.metric, datasets=[case.dataset], aim=True, margin=case.margin)


def _claim(given: _Claim, path: Path, files: dict[str, Path]) -> Claim:
    def name(arm: str) -> str:
        return arm_name(arm, files, path.parent)

    return Claim(
        given.text.removesuffix(NOT_THE_PAPERS),
        [(name(first), name(second)) for first, second in given.pairs],
        metric=given.metric.strip().lower() if given.metric else None,
        models=given.models,
        datasets=given.datasets,
        leave_out=list(map(name, given.leave_out)),
        ours=given.text.endswith(NOT_THE_PAPERS),
        finding=given.finding,
    )


def _kits_names() -> set[str]:
    return {*kit_names("notebooks", ".ipynb"), *copied_experiments(), "all", "claims", "findings"}


def _free_name(name: str, output: Path) -> str:
    """Return `name`, or own_`name` if its files would be those of the kit or of another experiment."""
    others = _kits_names() | ({path.stem for path in output.glob("*.ipynb")} - {name})
    return f"own_{name}" if any(file_stems(name) & file_stems(other) for other in others) else name


def _lower(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip().lower() for name in names)
