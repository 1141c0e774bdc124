"""The plain answer of `compare`: what each arm did on this data, and which model to use."""

from cbmlib.kit.analysis.comparisons import Comparison, compare
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.analysis.scores import first_classified, learnt_nothing, majority_text
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import ConditionResult, Results, has_unequal_classes
from cbmlib.kit.reporting.captions import arms_label, idle_arms, listed
from cbmlib.kit.reporting.offer import Contestant, offer_lines


def plain_answer(results: Results) -> str:
    """Say for each model and data set how each arm did against its baseline, and name the model to use."""
    paragraphs = [_answer(arms, results) for arms in results.by_pair().values()]
    return "\n\n".join([*paragraphs, *idle_arms(results)])


def _answer(arms: dict[str, ConditionResult], results: Results) -> str:
    request, published = results.design.request, Published(results.design)
    classified = first_classified(arms.values())
    metric = results.metrics[0]
    is_balanced = metric == "accuracy" and has_unequal_classes(classified)
    if is_balanced:
        metric = "balanced_accuracy"

    lines, contestants = [], []
    for result in arms.values():
        baseline = arms.get(result.condition.arm.baseline, result)
        if baseline is result:
            contestants.append(Contestant(result, metric))
            continue
        comparison = compare(result, baseline, metric, published, count_test_set=True)
        lines.append(_sentence(comparison, result, baseline, request))
        helps = not _no_verdict(comparison, result, baseline, request) and comparison.outcome > 0
        contestants.append(Contestant(result, metric, comparison, helps))
    if not lines:
        lines.append(f"{arms_label(arms)}: no arm has its baseline here; add conventional to REGIMES.")
    if is_balanced and classified:
        lines.append(
            f"The classes are unequal, so the answer rests on balanced accuracy. {majority_text(classified)}"
        )
    if useless := [result.condition.arm.label for result in arms.values() if learnt_nothing(result)]:
        hint = 'more epochs or SET="class_weights=balanced"' if is_balanced else "more epochs or more data"
        lines.append(
            "As far as these samples show, these have learnt nothing that guessing would not give: "
            f"{listed(useless)}. Try {hint}."
        )
    return "\n".join([*lines, *offer_lines(contestants, request)])


def _sentence(
    comparison: Comparison, arm: ConditionResult, baseline: ConditionResult, request: Request
) -> str:
    difference, named = comparison.difference, metric_named(comparison.metric)
    ours, theirs = arm.condition.arm, baseline.condition.arm
    if difference is None:
        return f"{comparison.setting}: no answer without finished runs of both {theirs.name} and {ours.name}."
    split = arm.condition.recipe.evaluate_on
    against = "conventional training" if theirs.name == "conventional" else theirs.label
    change = (
        f"{comparison.setting}: {ours.label} changed {split} {named.phrase} "
        f"by {difference.mean:+.{named.digits}f} {named.unit} against {against}"
    )
    if comparison.epoch:
        return f"{change}, {comparison.count}: there is no verdict until the runs finish."
    if difference.interval is None:
        cause = "one seed" if difference.n == 1 else "seeds that agree exactly"
        return f"{change}; with {cause} there is no interval, so add SEEDS before concluding."

    low, high = difference.interval
    basis = f"95% interval {low:+.{named.digits}f} to {high:+.{named.digits}f}, {difference.n} paired seeds"
    record = first_classified([arm])
    if record and comparison.overall:
        basis += f" and {len(record.labels):,} {split} samples"
    if comparison.mixes_hardware:
        basis += ", on mixed hardware"
    return f"{change} ({basis}): {_no_verdict(comparison, arm, baseline, request) or _verdict(comparison)}."


def _no_verdict(
    comparison: Comparison, arm: ConditionResult, baseline: ConditionResult, request: Request
) -> str:
    """Say why these runs allow no verdict. Empty if they do."""
    if arm.errors or baseline.errors:
        return "some runs failed, so there is no verdict"
    if not request.profile.evidence:
        return f"the {request.profile.name} profile is too short for a verdict; use PROFILE=cpu or paper"
    if not comparison.complete:
        return f"only {comparison.count} have finished, so there is no verdict"
    if learnt_nothing(arm) and learnt_nothing(baseline):
        return "these runs cannot tell whether it helps"
    return ""


def _verdict(comparison: Comparison) -> str:
    if comparison.outcome:
        return "it helps" if comparison.outcome > 0 else "it hurts"
    verdict = "these runs cannot tell whether it helps"
    return f"{verdict}. The interval {comparison.limits()}" if comparison.limits() else verdict
