"""Choosing among the points of a sweep, on validation data."""

from collections import defaultdict
from statistics import fmean

from cbmlib.kit.experiments.results import ConditionResult, Results, has_unequal_classes
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.errors import UserError


def winners(tried: Results) -> list[ConditionResult] | None:
    """Return each swept arm's best point, and say where several tie. None while runs are unfinished."""
    tried.raise_if_failed()
    if any(result.status != "complete" for result in tried.conditions):
        say("The search is not finished, so nothing is chosen yet; the same command goes on with it.")
        return None
    points = defaultdict(list)
    for result in tried.conditions:
        if result.condition.arm.swept_from:
            points[result.condition.arm.swept_from].append(result)
    return [_best(arm, results) for arm, results in points.items()]


def _best(arm: str, points: list[ConditionResult]) -> ConditionResult:
    # A point at which the regime does nothing would pass conventional training off as that regime.
    if not (acting := [point for point in points if not point.condition.idle]):
        raise UserError(
            f"SEARCH: {arm} acts at none of the values tried ({points[0].condition.idle}); try others"
        )
    records = [record for point in acting for record in point.finished.values()]
    balanced = has_unequal_classes(records[0]) and all("balanced_accuracy" in r.metrics for r in records)
    metric = "balanced_accuracy" if balanced else acting[0].condition.kind.metric
    scores = [round(fmean(point.values(metric).values()), 9) for point in acting]
    tied = [point for point, score in zip(acting, scores, strict=True) if score == max(scores)]
    names = "; ".join(point.condition.arm.name for point in tied)
    outcome = (
        f"{len(tied)} settings tie ({names}), and the first is taken" if tied[1:] else f"{names} is best"
    )
    say(f"On the validation split {outcome}, with {metric.replace('_', ' ')} {max(scores):.2f}.")
    return tied[0]
