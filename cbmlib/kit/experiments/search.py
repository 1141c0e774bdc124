"""A search: trying values on validation data, and choosing those that go on to the test set."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean

from cbmlib.kit.experiments.arms import affects
from cbmlib.kit.experiments.design import Design, make_design
from cbmlib.kit.experiments.experiment import Experiment
from cbmlib.kit.experiments.results import ConditionResult, Results, has_unequal_classes
from cbmlib.kit.support.errors import UserError


def trial_of(experiment: Experiment, design: Design) -> Design:
    """Return what a search tries: the user's sweep, or else the experiment's values with the first seed."""
    if len({condition.pair for condition in design.conditions}) > 1:
        raise UserError("SEARCH takes one model and one data set at a time; name one of each")
    request = replace(design.request, is_trial=True)
    if not request.sweep:
        values = {setting: list(some) for setting, some in design.experiment.search.items()}
        if not values:
            raise UserError("SEARCH (--search) applies to compare, or to one target with SWEEP; remove it")
        arms = [c.arm.name for c in design.conditions if all(affects(setting, c.arm) for setting in values)]
        if not arms:
            raise UserError(f"SEARCH without SWEEP chooses {', '.join(values)}; add such an arm to REGIMES")
        first_seed = list(request.seeds_or_usual[:1])
        request = replace(request, sweep=values, regimes=arms, seeds=first_seed, baselines=arms[:1])
    trial = make_design(experiment, request)
    for condition in trial.conditions:
        if condition.recipe.evaluate_on != "validation":
            raise UserError(
                f"SEARCH would choose on the test set, since '{condition.arm.name}' has evaluate_on=test; "
                "remove that setting, for the winners are scored on the test set anyway"
            )
    return trial


def winners(tried: Results) -> dict[str, str]:
    """Return each swept arm's best point, with a sentence on it. Empty while an arm has none yet."""
    points = defaultdict(list)
    for result in tried.conditions:
        if result.condition.arm.swept_from:
            points[result.condition.arm.swept_from].append(result)
    best: dict[str, str] = {}
    for arm, results in points.items():
        stable = [result for result in results if not result.diverged]
        if not stable or not all(result.is_complete for result in stable):
            return {}
        best |= _best(arm, stable)
    return best


def _best(arm: str, points: list[ConditionResult]) -> dict[str, str]:
    # A point at which the regime does nothing would pass conventional training off as that regime.
    acting = [point for point in points if not point.condition.idle]
    if not acting:
        reason = points[0].condition.idle
        raise UserError(f"SEARCH: {arm} acts at none of the values tried ({reason}); try others")
    records = [record for point in acting for record in point.finished.values()]
    metric = acting[0].condition.kind.metric
    if has_unequal_classes(records[0].labels) and all("balanced_accuracy" in r.metrics for r in records):
        metric = "balanced_accuracy"
    scores = {
        point.condition.arm.name: round(fmean(run.metrics[metric] for run in point.finished.values()), 9)
        for point in acting
    }
    tied = [name for name, score in scores.items() if score == max(scores.values())]
    outcome = f"{tied[0]} is best"
    if len(tied) > 1:
        outcome = f"{len(tied)} settings tie ({'; '.join(tied)}), and the first is taken"
    score = f"{metric.replace('_', ' ')} {scores[tied[0]]:.2f}"
    return {tied[0]: f"On the validation split {outcome}, with {score}."}
