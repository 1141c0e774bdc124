"""A search: trying values on validation data, and choosing those that go on to the test set."""

from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import fmean

from cbmlib.kit.experiments.design import Design, find_experiment
from cbmlib.kit.experiments.params import Experiment, merged
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import ConditionResult, Results, has_unequal_classes
from cbmlib.kit.support.errors import UserError


@dataclass(frozen=True)
class Winner:
    """One arm's best point."""

    tied: list[ConditionResult]  # the first is taken
    metric: str
    score: float

    @property
    def result(self) -> ConditionResult:
        return self.tied[0]

    def __str__(self) -> str:
        names = "; ".join(point.condition.arm.name for point in self.tied)
        outcome = f"{names} is best"
        if len(self.tied) > 1:
            outcome = f"{len(self.tied)} settings tie ({names}), and the first is taken"
        return f"On the validation split {outcome}, with {self.metric.replace('_', ' ')} {self.score:.2f}."


def trial_of(design: Design) -> tuple[Experiment, Request]:
    """Return what the search of `design` tries: its sweep, or for `compare` a grid with the first seed."""
    experiment = design.experiment
    if len({condition.pair for condition in design.conditions}) > 1:
        raise UserError("SEARCH takes one model and one data set at a time; name one of each")
    request = replace(design.request, search=False, is_trial=True, seeds_named=True)
    if request.sweep:
        title = f"{experiment.title} (search on the validation split)"
        trial = experiment.model_copy(update={"name": f"{experiment.name}_search", "title": title})
        return trial, request
    if experiment.name != "compare":
        raise UserError("SEARCH (--search) applies to compare, or to one target with SWEEP; remove it")
    if not any("cbm" in condition.arm.regimes for condition in design.conditions):
        raise UserError("SEARCH without SWEEP chooses CBM's settings; add cbm to REGIMES, or give a SWEEP")
    first_seed = replace(request, regimes=[], seeds=request.seeds[:1], baseline=None)
    return find_experiment("compare_search", request), first_seed


def check_trial(design: Design) -> None:
    for condition in design.conditions:
        if condition.recipe.evaluate_on != "validation":
            raise UserError(
                f"SEARCH would choose on the test set, since '{condition.arm.name}' has evaluate_on=test; "
                "remove that setting, for the winners are scored on the test set anyway"
            )


def winners(tried: Results) -> list[Winner] | None:
    """Return each swept arm's best point. None while the search is unfinished, or if an arm has none."""
    points = defaultdict(list)
    for result in tried.conditions:
        if result.condition.arm.swept_from:
            points[result.condition.arm.swept_from].append(result)
    best = []
    for arm, results in points.items():
        stable = [result for result in results if not result.diverged]
        if not stable or any(result.status != "complete" for result in stable):
            return None
        best.append(_best(arm, stable))
    return best


def with_winners(request: Request, best: list[Winner]) -> Request:
    """Return the request for the runs that meet the test set."""
    arms = [winner.result.condition.arm for winner in best]
    if request.sweep:
        return replace(request, search=False, winners=tuple(arm.name for arm in arms))
    return replace(request, search=False, settings=merged([request.settings, arms[0].sweep_point]))


def _best(arm: str, points: list[ConditionResult]) -> Winner:
    # A point at which the regime does nothing would pass conventional training off as that regime.
    acting = [point for point in points if not point.condition.idle]
    if not acting:
        reason = points[0].condition.idle
        raise UserError(f"SEARCH: {arm} acts at none of the values tried ({reason}); try others")
    records = [record for point in acting for record in point.finished.values()]
    metric = acting[0].condition.kind.metric
    if has_unequal_classes(records[0]) and all("balanced_accuracy" in record.metrics for record in records):
        metric = "balanced_accuracy"
    scores = [round(fmean(point.values(metric).values()), 9) for point in acting]
    tied = [point for point, score in zip(acting, scores, strict=True) if score == max(scores)]
    return Winner(tied, metric, max(scores))
