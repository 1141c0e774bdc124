"""An experiment's conditions, and how the request departs from the experiment. This needs no data."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from cbmlib.kit.data.catalog import CATALOG, Entry
from cbmlib.kit.experiments.arms import arms_of
from cbmlib.kit.experiments.columns import Columns, columns_of, model_for
from cbmlib.kit.experiments.condition import Condition, resolve
from cbmlib.kit.experiments.own_names import check_own_names
from cbmlib.kit.experiments.params import (
    Arm,
    Experiment,
    Rule,
    Tree,
    dotted,
    load_planned_seeds,
    load_recipes,
    read_params,
)
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import SHIPPED
from cbmlib.kit.support.settings import Resources
from cbmlib.kit.task_kinds import task_kind

# What `compare` needs to hand over a model. These are not in params/, of which users keep older copies.
COMPARE_SETTINGS = {"refresh_statistics": True, "hold_out_validation": True}


@dataclass(frozen=True)
class Design:
    experiment: Experiment
    request: Request
    conditions: list[Condition]
    stands_in_for: dict[str, list[str]]  # the paper's models and data sets, by their substitute
    # Those of "models", "data sets", "arms" and "seeds" of which the request leaves some out.
    narrowed: list[str] = field(default_factory=list)

    @property
    def is_own(self) -> bool:
        """Whether the experiment is the user's own, or its search."""
        return _is_own(self.experiment, self.request)

    @property
    def is_search(self) -> bool:
        """Whether these runs only serve to choose values."""
        return self.request.is_trial or bool(self.experiment.search)

    @property
    def on_own_data(self) -> bool:
        return any(condition.dataset.path for condition in self.conditions)

    @cached_property
    def changed_settings(self) -> dict[str, list[str]]:
        """The user's settings that change some run, each with the labels of the arms that override it."""
        given = dotted(self.request.settings)
        if not given:
            return {}
        changed, overridden = set(), defaultdict(list)
        for condition in self.conditions:
            usual = self._settings_without_the_users(condition)
            for name, value in _taken(condition, given).items():
                if name not in usual or usual[name] != value:
                    changed.add(name)
            for name in given.keys() & dotted(condition.arm.set).keys():
                overridden[name].append(condition.arm.label)
        return {name: list(dict.fromkeys(overridden[name])) for name in given if name in changed}

    @property
    def unused_settings(self) -> list[str]:
        """The user's settings that bear on no run."""
        given = dotted(self.request.settings)
        if not given:
            return []
        taken = {name for condition in self.conditions for name in _taken(condition, given)}
        return [name for name in given if name not in taken]

    def _settings_without_the_users(self, condition: Condition) -> Tree:
        rules = _rules(self.experiment, self.request)
        try:
            usual = resolve(condition.recipe.model, condition.dataset, condition.arm, rules, {})
        except UserError:  # The settings are what makes the condition possible.
            return {}
        return usual.settings_in_effect()


def make_design(name: str | Experiment, request: Request) -> Design:
    experiment = find_experiment(name, request)
    columns = columns_of(experiment, request)
    offered = experiment.model_copy(update={"arms": columns.arms})
    arms = arms_of(offered, request)
    usual_arms = arms_of(offered, replace(request, regimes=[], sweep={}, baseline=None, winners=()))
    check_own_names(experiment, request, [*usual_arms, *arms], task_kind(columns.models[0]))

    if any(data.path for data in columns.datasets):
        # The committed tables are those of the kit's experiments, in the profiles that count as evidence.
        is_committed = request.profile.evidence and experiment.datasets and not _is_own(experiment, request)
        request = replace(request, keep_models=True, keeps_apart=bool(is_committed))
    if experiment.keep_models or experiment.name == "compare":
        request = replace(request, keep_models=True)
    if request.is_trial:
        request = replace(request, keep_models=False)

    by_pair: dict[tuple[str, Entry], list[Condition]] = {}
    for model in columns.models:
        for data in columns.datasets:
            if wanted := [arm for arm in arms if columns.combines(model, data, arm)]:
                fitting = model_for(model, data)
                by_pair[fitting, data] = resolve_conditions(experiment, request, fitting, data, wanted)
    conditions = [condition for some in by_pair.values() for condition in some]
    if not conditions:
        raise UserError(f"no case of {experiment.name} has these MODELS, DATASETS and REGIMES; name fewer")
    narrowed = _narrowed(experiment, columns, usual_arms, conditions)
    return Design(experiment, request, conditions, columns.stands_in_for, narrowed)


def find_experiment(name: str | Experiment, request: Request) -> Experiment:
    if isinstance(name, Experiment):
        return name
    if name == "experiment":
        if request.own.experiment is None:
            raise UserError("set PARAMS to a file with an `experiment` section (docs/extending.md)")
        return request.own.experiment
    experiments = request.own.all_experiments()
    if name in experiments:
        return experiments[name]
    if name in shipped_experiments():
        raise UserError(
            f"{name} is newer than your copy of params/; move that away, and run `cbm copy` again"
        )
    raise unknown("experiment", name, experiments)


def shipped_experiments() -> set[str]:
    return set(read_params(SHIPPED / "params/experiments.yaml"))


def resolve_conditions(
    experiment: Experiment, request: Request, model: str, dataset: Entry, arms: Sequence[Arm]
) -> list[Condition]:
    """Resolve each arm on one model and data set, and give it its seeds."""
    settings = request.settings
    if _sweeps(experiment, request) and "evaluate_on" in task_kind(model).unused_settings:
        _require_consent_to_test(settings, task_kind(model).name)
    rules, conditions = _rules(experiment, request), []
    for arm in arms:
        planned = _planned_seeds(experiment, request, model, dataset, arm)
        takes_the_plan = request.seeds == list(request.profile.seeds) and not request.seeds_named
        seeds = planned if takes_the_plan else tuple(request.seeds)
        condition = resolve(model, dataset, arm, rules, settings)
        conditions.append(replace(condition, seeds=seeds, planned_seeds=planned))
    return conditions


def _rules(experiment: Experiment, request: Request) -> tuple[Rule, ...]:
    """Return all that sets a run's settings, in order, before the user's own."""
    rules = [*load_recipes(), *request.profile.rules]
    if experiment.name in ("compare", "compare_search"):
        rules.append(Rule(set=COMPARE_SETTINGS))
    if _sweeps(experiment, request):
        rules.append(Rule(set={"evaluate_on": "validation"}))
    return tuple(rules)


def _sweeps(experiment: Experiment, request: Request) -> bool:
    """Whoever sees scores for several values will choose among them. The paper's figures do not count."""
    if request.sweep and not request.winners:
        return True
    return experiment.sweep is not None and _is_own(experiment, request)


def _require_consent_to_test(settings: Tree, task: str) -> None:
    if "evaluate_on" not in settings:
        raise UserError(
            f"{task} has no validation scores, so a sweep would score every value on the test set; "
            'if nothing is to be chosen by it, add SET="evaluate_on=test"'
        )


def _planned_seeds(
    experiment: Experiment, request: Request, model: str, dataset: Entry, arm: Arm
) -> tuple[int, ...]:
    profile = request.profile
    # The plan is for the profile's own protocol. Under another, the seeds are the user's to fix.
    changes_the_protocol = request.sweep or any(
        name not in Resources.model_fields for name in request.settings
    )
    if changes_the_protocol or dataset.name not in CATALOG or request.own.experiment:
        return tuple(request.seeds)
    if experiment.seeds:
        return min(experiment.seeds, profile.seeds, key=len)
    for line in load_planned_seeds(profile.name):
        if line.covers(model, dataset.name, arm.name):
            return line.seeds
    return profile.seeds


def _narrowed(
    experiment: Experiment, columns: Columns, usual_arms: list[Arm], conditions: list[Condition]
) -> list[str]:
    narrowed = []
    if experiment.datasets and set(columns.usual_models) - set(columns.models):
        narrowed.append("models")
    if experiment.datasets and set(columns.usual_datasets) - {data.name for data in columns.datasets}:
        narrowed.append("data sets")
    arms = {condition.arm.name for condition in conditions}
    origins = {condition.arm.swept_from for condition in conditions}
    if any(arm.name not in arms and arm.name not in origins for arm in usual_arms):
        narrowed.append("arms")
    if any(set(condition.planned_seeds) - set(condition.seeds) for condition in conditions):
        narrowed.append("seeds")
    return narrowed


def _is_own(experiment: Experiment, request: Request) -> bool:
    own = request.own.experiment
    return own is not None and experiment.name in (own.name, f"{own.name}_search")


def _taken(condition: Condition, given: Tree) -> Tree:
    """Return those of the `given` settings that bear on the condition, and that its arm leaves alone."""
    fixed = dotted(condition.arm.set)
    in_effect = condition.settings_in_effect()
    return {name: in_effect[name] for name in given if name in in_effect and name not in fixed}
