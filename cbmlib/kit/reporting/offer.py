"""Choosing the arm and the model that `compare` hands over, and saying how to use them."""

from dataclasses import dataclass
from statistics import fmean

from cbmlib.kit.analysis.comparisons import Comparison
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.scores import learnt_nothing, scores
from cbmlib.kit.analysis.statistics import Difference, paired_difference
from cbmlib.kit.experiments.kept_models import model_fault
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import ConditionResult
from cbmlib.kit.inference.model_file import read_description
from cbmlib.kit.reporting.captions import listed
from cbmlib.kit.reporting.python_lines import python_advice
from cbmlib.kit.reporting.remedies import predict_command, rerun_command, short_path
from cbmlib.kit.store.record import Record

_RULE = (
    "Validation scores alone rank the arms and their seeds. An arm that hurts or has learnt nothing is "
    "struck out, and the baseline stays unless an arm is ahead of it there and shown to help."
)
_RULE_WITHOUT_VALIDATION = (
    "These runs have no validation scores, so nothing is ranked. A rule fixed beforehand takes the first "
    "seed of the first arm that is shown to help, or else of the baseline."
)


@dataclass(frozen=True)
class Contestant:
    result: ConditionResult
    metric: str
    against_baseline: Comparison | None = None  # None for a baseline
    helps: bool = False  # by the answer's verdict

    @property
    def label(self) -> str:
        return self.result.condition.arm.label

    @property
    def validation(self) -> dict[int, float]:
        return _validation_scores(self.result, self.metric)

    @property
    def lead(self) -> Difference | None:
        """By how much it is better than its baseline on validation data."""
        baseline = self.against_baseline.second if self.against_baseline else None
        return (
            paired_difference(self.validation, _validation_scores(baseline, self.metric))
            if baseline
            else None
        )

    @property
    def may_be_offered(self) -> bool:
        if not self.result.finished or learnt_nothing(self.result) or self.result.condition.idle:
            return False
        comparison = self.against_baseline
        if comparison is None or comparison.second is None or not comparison.second.finished:
            return True
        if comparison.difference and comparison.difference.sign * metric_named(self.metric).direction < 0:
            return False
        if learnt_nothing(comparison.second):
            return True
        if self.lead is None:
            return self.helps
        return self.lead.sign > 0 or (self.lead.mean > 0 and self.helps)


def offer_lines(contestants: list[Contestant], request: Request) -> list[str]:
    if not any(contestant.result.finished for contestant in contestants):
        return []
    standing = [contestant for contestant in contestants if contestant.may_be_offered]
    if not standing:
        return ["", "No model is offered, since each arm has learnt nothing or is worse than its baseline."]
    if all(contestant.validation for contestant in standing):
        chosen = max(standing, key=lambda contestant: fmean(contestant.validation.values()))
        reasons = [_RULE, _ranking(contestants, chosen)]
    else:
        chosen = next((contestant for contestant in standing if contestant.helps), standing[0])
        reasons = [_RULE_WITHOUT_VALIDATION]
    if behind := [c.label for c in contestants if c.helps and c not in standing]:
        reasons.append(f"Not ahead on validation data, and so not taken: {listed(behind)}.")
    if any(contestant.result.status != "complete" for contestant in contestants):
        reasons.append("Some runs are unfinished, so this may change.")
    return [
        "",
        f"Arm to use: {chosen.label}. {' '.join(reasons)}",
        python_advice(chosen.result.condition),
        "",
        *_model_lines(chosen, request),
    ]


def _validation_scores(result: ConditionResult, metric: str) -> dict[int, float]:
    """Return them by seed, with a sign by which more is better."""
    is_scored_there = result.condition.recipe.evaluate_on == "validation"
    found = scores(result, metric if is_scored_there else f"validation_{metric}")
    return {seed: metric_named(metric).direction * score for seed, score in found.items()}


def _ranking(contestants: list[Contestant], chosen: Contestant) -> str:
    named = metric_named(chosen.metric)
    means = {c.label: fmean(c.validation.values()) for c in contestants if c.validation}
    best_first = sorted(means, key=lambda label: -means[label])
    parts = [f"{label} {named.direction * means[label]:.{named.digits}f}" for label in best_first]
    text = f"Mean validation {named.phrase}: {'; '.join(parts)}."
    if means[best_first[0]] > means[chosen.label]:
        text += f" {best_first[0]} leads there, but is not shown to help."
    return text


def _model_lines(chosen: Contestant, request: Request) -> list[str]:
    """Offer the arm's best model whose file is whole."""
    result, validation = chosen.result, chosen.validation
    seeds = sorted(result.finished, key=lambda seed: (-validation.get(seed, 0), seed))
    lines: list[str] = []
    for seed in seeds:
        record = result.finished[seed]
        fault = model_fault(request, record)
        if not fault:
            path = request.model_file(record.run.key)
            return [
                *lines,
                f"Model to use: {short_path(path)} ({chosen.label}, seed {seed}).",
                f"Its scores: {_scores_text(request, record, chosen.metric)}.",
                "This labels one file; give your new files or folders in its place:",
                f"    {predict_command(request, result, record)}",
            ]
        if seed == seeds[0]:
            lines.append(f"The model of its first choice, seed {seed}, {fault}. This trains it again:")
            lines.append(f"    {rerun_command(request, result.condition, record)}")
    return lines


def _scores_text(request: Request, record: Record, metric: str) -> str:
    """A model whose batch statistics were refreshed for use has scores of its own, which its file holds."""
    own = read_description(request.model_file(record.run.key)).metrics
    parts = []
    for split, prefix in (("validation", "validation_"), (record.run.recipe.evaluate_on, "")):
        for name in dict.fromkeys([metric, "accuracy"]):
            if prefix + name in own:
                named = metric_named(name)
                unit = "%" if named.in_percent else ""
                parts.append(f"{split} {named.phrase} {own[prefix + name]:.{named.digits}f}{unit}")
    return ", ".join(parts)
