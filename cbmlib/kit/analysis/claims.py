"""Judging the claims of `params/claims.yaml`, and the user's own, by the runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product

from cbmlib.kit.analysis.comparisons import Comparison, compare, pair_label, planned_seeds
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.analysis.scores import scores
from cbmlib.kit.analysis.statistics import paired_difference
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.params import Claim, Profile
from cbmlib.kit.experiments.results import ConditionResult, Results

NOT_THE_PAPERS = "(not the paper's claim)"
VERDICTS = ("supported", "contradicted", "inconclusive", "no verdict", "not run")


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    profile: Profile
    comparisons: list[Comparison]
    unswept: bool = False  # it rests on sweeps, and none has runs at two points
    passed_over: tuple[str, ...] = ()  # models and data sets that lack what the claim is about

    @property
    def begun(self) -> list[Comparison]:
        if self.unswept:
            return []
        return [comparison for comparison in self.comparisons if comparison.difference]

    @property
    def verdict(self) -> str:
        if not self.profile.evidence:
            return "no verdict"
        if not self.begun:
            return "not run"
        outcomes = {comparison.outcome for comparison in self.comparisons}
        if -1 in outcomes:
            return "contradicted"
        if not all(comparison.complete for comparison in self.begun):
            return "no verdict"
        return "supported" if outcomes == {1} else "inconclusive"


def judge(experiments: Iterable[Results]) -> list[Judgement]:
    """Judge every claim that rests on any of `experiments`."""
    by_name = {results.design.experiment.name: results for results in experiments}
    if not by_name:
        return []
    request = next(iter(by_name.values())).design.request
    return [
        _judgement(claim, by_name, request.profile)
        for claim in request.own.all_claims().values()
        if any(name in by_name for name in claim.experiments)
    ]


def _judgement(claim: Claim, experiments: dict[str, Results], profile: Profile) -> Judgement:
    present = [experiments[name] for name in claim.experiments if name in experiments]
    comparisons, passed_over = [], []
    for results in present:
        for arms in results.by_pair().values():
            condition = next(iter(arms.values())).condition
            off_subject = _off_subject(claim, condition)
            if off_subject:
                passed_over += off_subject
            else:
                comparisons += _comparisons(claim, arms, results, pair_label(condition))
    for name in claim.experiments:
        if name not in experiments:
            comparisons.append(Comparison(name, "all", difference=None, complete=False))
    unswept = all(_sweep_has_one_point(results) for results in present)
    return Judgement(claim, profile, comparisons, unswept, tuple(passed_over))


def _sweep_has_one_point(results: Results) -> bool:
    # One point of each sweep is Table 2's own run, which says nothing of other settings.
    points = {
        repr(result.condition.arm.sweep_point)
        for result in results.conditions
        if result.finished and result.condition.arm.sweep_point
    }
    return results.design.experiment.sweep is not None and len(points) < 2


def _off_subject(claim: Claim, condition: Condition) -> list[str]:
    """Return the label of the condition's model, and of its data set, if the claim is about others."""
    model, dataset = condition.pair
    labels = []
    if not _matches(model, claim.models):
        labels.append(condition.model_label)
    if not _matches(dataset, claim.datasets):
        labels.append(condition.dataset.label)
    return labels


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return not patterns or any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _comparisons(
    claim: Claim, arms: dict[str, ConditionResult], results: Results, setting: str
) -> list[Comparison]:
    metric = claim.metric or results.metrics[0]
    published = Published(results.design)
    found = []
    for first, second in _pairs(claim, list(arms)):
        if first in arms and second in arms:
            seeds = planned_seeds(arms[first], arms[second])
            found.append(compare(arms[first], arms[second], metric, published, seeds))
        elif first in arms and second in published.quoted():
            found.append(_against_quoted(arms[first], second, metric, published))
        else:
            found.append(Comparison(setting, f"{first} against {second}", difference=None, complete=False))
    return found


def _pairs(claim: Claim, arms: list[str]) -> list[tuple[str, str]]:
    """Return the claim's pairs, with "*" replaced by each other arm."""
    pairs: list[tuple[str, str]] = []
    for first, second in claim.pairs:
        others = [name for name in arms if name not in (first, second, *claim.leave_out)]
        firsts = others if first == "*" else [first]
        seconds = others if second == "*" else [second]
        pairs += product(firsts, seconds)
    return pairs


def _against_quoted(result: ConditionResult, method: str, metric: str, published: Published) -> Comparison:
    """A quoted figure has no runs, so it counts as exact."""
    seeds = planned_seeds(result, result)
    quoted = published.quoted()[method].get(result.condition.dataset.name, {})
    difference = None
    if metric in quoted:
        difference = paired_difference(scores(result, metric), dict.fromkeys(seeds, quoted[metric]))
    return Comparison(
        setting=pair_label(result.condition),
        arms=f"{result.condition.arm.label} against {method.upper()}'s quoted figure",
        difference=difference,
        complete=difference is not None and difference.n == len(seeds),
        digits=metric_named(metric).digits,
        metric=metric,
        needed=len(seeds),
        first=result,
    )
