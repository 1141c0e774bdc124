"""An experiment and a request, worked out into conditions with their seeds. This needs no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cbmlib.kit.experiments import arms as naming
from cbmlib.kit.experiments.columns import Columns, columns_of, model_for
from cbmlib.kit.experiments.condition import Condition, resolve, setup_of
from cbmlib.kit.experiments.experiment import Experiment
from cbmlib.kit.experiments.own import with_copied_params
from cbmlib.kit.experiments.params import (
    Arm,
    Rule,
    Tree,
    check_tree,
    dotted,
    load_planned_seeds,
    load_recipes,
)
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.support.errors import UserError, unknown


@dataclass(frozen=True)
class Design:
    experiment: Experiment
    request: Request
    conditions: list[Condition]
    stands_in_for: dict[str, list[str]]  # the paper's models and data sets, by their substitute
    narrowed: list[str]  # those of "models", "data sets", "arms" and "seeds" of which some are left out
    changed_settings: dict[str, list[str]]  # the user's that change a run, with the arms that override each
    unused_settings: list[str]  # the user's that bear on no run
    changes_the_protocol: bool

    @property
    def name(self) -> str:
        """The name of its files."""
        return f"{self.experiment.name}_search" if self.request.is_trial else self.experiment.name

    @property
    def on_own_data(self) -> bool:
        return any(condition.dataset.path for condition in self.conditions)


def make_design(experiment: Experiment, request: Request) -> Design:
    if not experiment.is_own:
        experiment = with_copied_params(experiment)
    own_claims = [claim for name, claim in request.own.claims if name == experiment.name]
    experiment = replace(experiment, claims=[*experiment.claims, *own_claims])
    columns = columns_of(experiment, request)
    keeps_models = request.keep_models or experiment.keep_models or any(d.path for d in columns.datasets)
    request = replace(
        request, keep_models=keeps_models and not request.is_trial, regime_files=dict(request.regime_files)
    )
    usual_arms = _usual_arms(experiment, columns, request)
    arms = _chosen_arms(usual_arms, request)
    rules = _rules(experiment, request)

    conditions = [
        resolve(model_for(model, data), data, arm, rules, request.settings)
        for model in columns.models
        for data in columns.datasets
        for arm in arms
        if columns.combines(model, data, arm)
    ]
    if not conditions:
        raise UserError(f"no case of {experiment.name} has these MODELS, DATASETS and REGIMES; name fewer")
    _check_names(experiment, request, [*usual_arms, *arms], conditions[0])

    usual = {c: _without_the_users_settings(c, rules) if request.settings else c for c in conditions}
    changed, unused = _effects(request.settings, usual)
    changes_the_protocol = bool(request.sweep) or any(
        as_usual is None or setup_of(as_usual) != setup_of(condition) for condition, as_usual in usual.items()
    )
    seeded = []
    for condition in conditions:
        # The plan is for the profile's own protocol. Under another, the seeds are the user's to fix.
        has_a_plan = not (changes_the_protocol or condition.dataset.path or experiment.is_own)
        planned = _planned_seeds(condition, experiment, request) if has_a_plan else request.seeds_or_usual
        names_a_precision = "precision" in changed or "precision" in condition.arm.set
        planned = tuple(dict.fromkeys(planned))
        seeds = tuple(request.seeds) or planned
        seeded.append(
            replace(condition, seeds=seeds, planned_seeds=planned, any_precision=not names_a_precision)
        )
    narrowed = _narrowed(experiment, columns, usual_arms, seeded)
    return Design(
        experiment, request, seeded, columns.stands_in_for, narrowed, changed, unused, changes_the_protocol
    )


def _usual_arms(experiment: Experiment, columns: Columns, request: Request) -> list[Arm]:
    """Return the arms that the experiment has in this profile, and note their regime files."""
    files, arms = request.regime_files, []
    for arm in experiment.arms:
        if isinstance(arm, str):
            name = naming.arm_name(arm, files)
            arms.append(naming.named_arm(name, naming.known_arms(files) | request.own.arms))
        else:
            regimes = tuple(naming.arm_name(regime, files) for regime in arm.regimes)
            arms.append(arm.model_copy(update={"regimes": regimes}))
    return [arm for arm in arms if columns.offers(arm)]


def _chosen_arms(usual: list[Arm], request: Request) -> list[Arm]:
    known = naming.known_arms(request.regime_files) | request.own.arms | {arm.name: arm for arm in usual}
    arms = [naming.named_arm(name, known) for name in request.regimes] or usual
    for arm in arms:
        naming.check_regimes(arm)
    arms = naming.multiplied(_with_baselines(arms, usual, known, request), request.sweep)
    return naming.with_distinct_labels(naming.only_winners(arms, request.winners))


def _with_baselines(arms: list[Arm], usual: list[Arm], known: dict[str, Arm], request: Request) -> list[Arm]:
    """Give every arm a baseline that is in the table."""
    names = [arm.name for arm in arms]
    for baseline in request.baselines:
        if baseline not in names:
            error = unknown("arm", baseline, names, "BASELINE")
            raise UserError(f"{error} (an arm that the experiment lacks goes into REGIMES too)")
    if request.baselines:
        return [arm.model_copy(update={"baseline": request.baselines[0]}) for arm in arms]
    usual_names = [arm.name for arm in usual]
    for arm in list(arms):
        is_named = "baseline" in arm.model_fields_set
        if is_named and arm.baseline not in {*known, *names}:
            raise unknown("baseline", arm.baseline, names, f"the arm {arm.name}")
        is_new = arm.name in request.own.arms or not request.regime_files.keys().isdisjoint(arm.regimes)
        wanted = arm.baseline if is_named or arm.baseline in [*names, *usual_names] else usual_names[0]
        # Whoever tries a method of their own wants to know what it beats.
        if is_new and (request.regimes or is_named) and wanted not in names:
            arms, names = [known[wanted], *arms], [wanted, *names]
    return [arm if arm.baseline in names else arm.model_copy(update={"baseline": names[0]}) for arm in arms]


def _rules(experiment: Experiment, request: Request) -> tuple[Rule, ...]:
    """Return all that sets a run's settings, in order, before the user's own."""
    rules = [*load_recipes(), *request.profile.rules]
    rules.append(Rule(set=check_tree(experiment.settings, f"the settings of {experiment.name}")))
    fine_tuning = check_tree(experiment.fine_tuning, f"the fine_tuning of {experiment.name}")
    if request.profile.evidence:
        rules.append(Rule(models=("timm_pretrained",), set=fine_tuning))
    if request.sweep and not request.winners:  # Whoever sees scores for several values will choose one.
        rules.append(Rule(set={"evaluate_on": "validation"}))
    if request.winners:
        rules.append(Rule(set={"evaluate_on": "test"}))
    return tuple(rules)


def _check_names(experiment: Experiment, request: Request, arms: list[Arm], first: Condition) -> None:
    """Refuse a wrong name in the metrics and claims before anything is trained."""
    metrics = [*first.kind.metrics, f"best_{first.kind.metric}", "occluded_accuracy", "corrupted_accuracy"]
    names = {"*", *(arm.name for arm in arms), *(arm.swept_from for arm in arms if arm.swept_from)}
    if not experiment.is_own:  # A profile may leave a claim's arm out, and Table 8 quotes a rival.
        names |= {*naming.known_arms(request.regime_files), *request.own.arms, "cl-mae"}
    for metric in [*experiment.metrics, *(claim.metric for claim in experiment.claims if claim.metric)]:
        if metric not in metrics:
            raise unknown("metric", metric, metrics, f"the experiment {experiment.name}")
    for claim in experiment.claims:
        for name in {name for pair in claim.pairs for name in pair} - names:
            raise unknown("arm", name, names, f"the claim '{claim.text}'")


def _without_the_users_settings(condition: Condition, rules: tuple[Rule, ...]) -> Condition | None:
    try:
        return resolve(condition.recipe.model, condition.dataset, condition.arm, rules, {})
    except UserError:  # The settings are what makes the condition possible.
        return None


def _effects(
    settings: Tree, usual: dict[Condition, Condition | None]
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the settings that change a run, each with the arms that override it, and the unused ones."""
    given = dotted(settings)
    used, changed = set(), set()
    for condition, as_usual in usual.items() if given else ():
        now, before = condition.settings_in_effect(), as_usual.settings_in_effect() if as_usual else {}
        taken = (given.keys() & now.keys()) - dotted(condition.arm.set).keys()
        used |= taken
        changed |= {name for name in taken if name not in before or before[name] != now[name]}
    arms = {condition.arm.label: dotted(condition.arm.set) for condition in usual}
    overriding = {name: [label for label, fixed in arms.items() if name in fixed] for name in given}
    return {n: overriding[n] for n in given if n in changed}, [name for name in given if name not in used]


def _planned_seeds(condition: Condition, experiment: Experiment, request: Request) -> tuple[int, ...]:
    profile = request.profile
    if experiment.seeds:
        return min(tuple(experiment.seeds), profile.seeds, key=len)
    for line in load_planned_seeds(profile.name):
        if line.covers(*condition.pair, condition.arm.name):
            return line.seeds
    return profile.seeds


def _narrowed(
    experiment: Experiment, columns: Columns, usual_arms: list[Arm], conditions: Sequence[Condition]
) -> list[str]:
    arms = {name for c in conditions for name in (c.arm.name, c.arm.swept_from)}
    lacks = {
        "models": experiment.datasets and set(columns.usual_models) - set(columns.models),
        "data sets": experiment.datasets and set(columns.usual_datasets) - {d.name for d in columns.datasets},
        "arms": {arm.name for arm in usual_arms} - arms,
        "seeds": any(set(condition.planned_seeds) - set(condition.seeds) for condition in conditions),
    }
    return [what for what, lacking in lacks.items() if lacking]
