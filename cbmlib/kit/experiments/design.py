"""An experiment's conditions, and how the request departs from the experiment. This needs no data."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from cbmlib.kit.data.catalog import CATALOG, Entry, find_entry, own_data
from cbmlib.kit.experiments.arms import arms_of
from cbmlib.kit.experiments.condition import Condition, resolve
from cbmlib.kit.experiments.params import (
    Arm,
    Experiment,
    Tree,
    dotted,
    load_planned_seeds,
    load_recipes,
    read_params,
)
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.models import VOLUME_MODELS, check_model_name
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import SHIPPED
from cbmlib.kit.support.settings import Resources
from cbmlib.kit.task_kinds import KINDS, task_kind

_LISTINGS = (".csv", ".tsv", ".yaml", ".yml", ".npz")


@dataclass(frozen=True)
class Design:
    experiment: Experiment
    request: Request
    conditions: list[Condition]
    stands_in_for: dict[str, list[str]]  # the paper's models and data sets, by their substitute
    narrowed: list[str] = field(
        default_factory=list
    )  # of models, data sets, arms, seeds: where some are left out

    @cached_property
    def changed_settings(self) -> dict[str, list[str]]:
        """The user's settings that change some run, each with the labels of the arms that override it."""
        given, rules = dotted(self.request.settings), (*load_recipes(), *self.request.profile.rules)
        changed, overridden = set(), defaultdict(list)
        for condition in self.conditions if given else ():
            taken = _taken(condition, given)
            try:
                usual = resolve(
                    condition.recipe.model, condition.dataset, condition.arm, rules, {}
                ).settings_in_effect()
            except UserError:  # The settings are what makes the condition possible.
                usual = {}
            changed |= {name for name, value in taken.items() if name not in usual or usual[name] != value}
            for name in given.keys() & dotted(condition.arm.set).keys():
                overridden[name].append(condition.arm.label)
        return {name: list(dict.fromkeys(overridden[name])) for name in given if name in changed}

    @property
    def unused_settings(self) -> list[str]:
        """The user's settings that bear on no run."""
        given = dotted(self.request.settings)
        taken = {name for condition in self.conditions if given for name in _taken(condition, given)}
        return [name for name in given if name not in taken]


def make_design(name: str | Experiment, request: Request) -> Design:
    experiment, profile = find_experiment(name, request), request.profile
    stands_in_for: dict[str, list[str]] = {}

    def with_substitutes(names: tuple[str, ...]) -> list[str]:
        for wanted in names:
            if (substitute := profile.substitutes.get(wanted, wanted)) != wanted:
                stands_in_for.setdefault(substitute, []).append(wanted)
        return list(dict.fromkeys(profile.substitutes.get(wanted, wanted) for wanted in names))

    if default_models := list(profile.models.get(experiment.name, ())):
        absent = [model for model in experiment.models if model not in default_models]
        stands_in_for |= {default_models[0]: absent} if absent else {}
    default_models = default_models or with_substitutes(experiment.models)
    default_datasets = profile.datasets.get(experiment.name) or with_substitutes(experiment.datasets)

    def as_asked(names: list[str]) -> list[str]:
        return [profile.substitutes.get(n, n) if n in request.stand_ins_for else n for n in names]

    models = as_asked(request.models) or default_models
    for model in models:
        if f"{model}_3d" not in VOLUME_MODELS and model not in profile.models.get(experiment.name, ()):
            check_model_name(model)
        if experiment.models and task_kind(model).name != (wanted := task_kind(experiment.models[0]).name):
            raise UserError(
                f"model '{model}' does not fit {experiment.name}, which is {wanted}; change MODELS"
            )
    if request.datasets:
        datasets = [find_entry(item, request.data_folder) for item in as_asked(request.datasets)]
    elif request.data and (
        not experiment.datasets or request.data.is_file() or request.data.suffix.lower() in _LISTINGS
    ):
        datasets = [own_data(request.data)]
    elif default_datasets:
        datasets = [find_entry(item, request.data_folder) for item in default_datasets]
    else:
        raise UserError(f"{experiment.name} needs your data: set DATA to a folder of class folders")

    arms, datasets = arms_of(experiment, request), _with_distinct_names(datasets)
    pairs = {(_model_for(model, data), data): None for model in models for data in datasets}
    conditions = resolve_conditions(list(pairs), arms, request)
    whole_arms = arms_of(experiment, replace(request, regimes=[], sweep={}, baseline=None, winners=()))
    left_out = {
        "models": experiment.datasets and set(default_models) - set(models),
        "data sets": experiment.datasets and set(default_datasets) - {data.name for data in datasets},
        "arms": {arm.name for arm in whole_arms} - {n for arm in arms for n in (arm.name, arm.swept_from)},
        "seeds": any(set(condition.planned_seeds) - set(condition.seeds) for condition in conditions),
    }
    return Design(
        experiment, request, conditions, stands_in_for, [what for what, some in left_out.items() if some]
    )


def find_experiment(name: str | Experiment, request: Request) -> Experiment:
    if isinstance(name, Experiment):
        return name
    if name == "experiment" and request.own.experiment:
        return request.own.experiment
    experiments = request.own.all_experiments()
    if name == "experiment":
        raise UserError("set PARAMS to a file with an `experiment` section (docs/extending.md)")
    if name not in experiments and name in read_params(SHIPPED / "params/experiments.yaml"):
        raise UserError(
            f"{name} is newer than your copy of params/; move that away, and run `cbm copy` again"
        )
    if name not in experiments:
        raise unknown("experiment", name, experiments)
    return experiments[name]


def resolve_conditions(pairs: list[tuple[str, Entry]], arms: list[Arm], request: Request) -> list[Condition]:
    """Resolve each arm on each model and data set, and give it its seeds."""
    rules, plan = (*load_recipes(), *request.profile.rules), load_planned_seeds(request.profile.name)
    # The plan is for the profile's own protocol. Under other settings the seeds are the user's to fix.
    own_protocol = bool(request.settings.keys() - Resources.model_fields.keys())
    conditions = []
    for model, dataset in pairs:
        for arm in arms:
            lines = [line.seeds for line in plan if dataset.name in line.datasets and arm.name in line.arms]
            planned = lines[0] if lines else request.profile.seeds
            if own_protocol or dataset.name not in CATALOG or request.own.experiment:
                planned = tuple(request.seeds)
            usual = request.seeds == list(request.profile.seeds) and not request.seeds_named
            condition = resolve(model, dataset, arm, rules, request.settings)
            conditions.append(
                replace(condition, seeds=planned if usual else tuple(request.seeds), planned_seeds=planned)
            )
    return conditions


def _taken(condition: Condition, given: Tree) -> Tree:
    own = dotted(condition.arm.set)
    return {
        name: value
        for name, value in condition.settings_in_effect().items()
        if name in given and name not in own
    }


def _with_distinct_names(datasets: list[Entry]) -> list[Entry]:
    """Tell folders of one name apart by as much of their paths as that takes."""
    datasets = list({data.path.resolve() if data.path else data.name: data for data in datasets}.values())
    counts = Counter(text.casefold() for data in datasets for text in {data.name.lower(), data.label.lower()})
    paths = [data.path.resolve() for data in datasets if data.path and counts[data.label.casefold()] > 1]
    distinct = []
    for data in datasets:
        if data.path and data.path.resolve() in paths:
            shared = os.path.commonpath(
                [path.parent.parent if len(paths) == 1 else path.parent for path in paths]
            )
            name = data.path.resolve().relative_to(shared).as_posix()
            data = replace(data, name=name, label=name)
        distinct.append(data)
    return distinct


def _model_for(model: str, dataset: Entry) -> str:
    if dataset.kind == "volumes" and f"{model}_3d" in VOLUME_MODELS:
        return f"{model}_3d"
    if task_kind(model).data_kind != dataset.kind:
        fitting = next(kind for kind in KINDS if kind.data_kind == dataset.kind)
        models = ", ".join(fitting.models) or "resnet18 or any timm name"
        raise UserError(
            f"model '{model}' does not fit {dataset.label}, which is for {fitting.name}; "
            f"set MODELS to {models} in a target of that task"
        )
    return model
