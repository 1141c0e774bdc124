"""Verdicts on the claims in `params/claims.yaml` and the user's own, and what runs mean."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product

from cbmlib.kit.analysis.comparisons import Comparison, against_baselines, compare, planned_seeds
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.analysis.scores import metric_named, scores
from cbmlib.kit.analysis.statistics import paired_difference
from cbmlib.kit.experiments.params import Claim, Profile
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captions import arms_label, changed_settings, departures, idle_arms, listed
from cbmlib.kit.reporting.remedies import command_of, what_is_lacking
from cbmlib.kit.reporting.text_table import NOTHING, Table

NOT_THE_PAPERS = "(not the paper's claim)"
RULE = (
    "Each comparison is a difference paired by seed, over exactly the seeds planned for both arms, with a "
    "95% t interval and no correction for their number. Supported: every comparison is complete and its "
    "interval lies above zero. Contradicted: the interval of a complete one lies below zero. "
    "No verdict: a comparison is begun and lacks planned seeds. Not run: none is begun, or only one point "
    "of each sweep. Inconclusive: anything else."
)


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    profile: Profile
    comparisons: list[Comparison]
    unswept: bool = False  # it rests on sweeps, and none has runs at two points
    passed_over: tuple[str, ...] = ()  # models and data sets that lack what the claim is about

    @property
    def begun(self) -> list[Comparison]:
        return [] if self.unswept else [c for c in self.comparisons if c.difference]

    @property
    def verdict(self) -> str:
        if not self.profile.evidence:
            return "no verdict"
        if not self.begun:
            return "not run"
        outcomes = [comparison.outcome for comparison in self.comparisons]
        if -1 in outcomes:
            return "contradicted"
        if not all(comparison.complete for comparison in self.begun):
            return "no verdict"
        return "supported" if min(outcomes) == 1 else "inconclusive"

    @property
    def evidence(self) -> str:
        if not self.comparisons:
            return f"{listed(self.passed_over)} cannot show this"
        if not self.begun:
            return NOTHING
        if len(self.begun) == 1:
            (only,), others = self.begun, len(self.comparisons) - 1
            text = f"{only.setting}, {only.arms}: " * bool(others) + only.text()
            text += f"; {limits}" if self.profile.evidence and (limits := only.limits()) else ""
            return text + f"; {others} missing" * bool(others)
        signs = [c.difference.sign for c in self.begun if c.difference and c.complete]
        counts = {
            "above zero": signs.count(1),
            "undecided": signs.count(0),
            "below zero": signs.count(-1),
            "missing": len(self.comparisons) - len(self.begun),
        }
        parts = [f"{count} {what}" for what, count in counts.items() if count]
        if unfinished := [c for c in self.begun if not c.complete]:
            parts.append(f"{len(unfinished)} unfinished ({listed(c.count for c in unfinished)})")
        return "comparisons: " + ", ".join(parts)


def judge(experiments: Iterable[Results]) -> list[Judgement]:
    """Judge every claim that rests on any of `experiments`."""
    by_name = {results.design.experiment.name: results for results in experiments}
    requests = [results.design.request for results in by_name.values()]
    claims = requests[0].own.all_claims() if requests else {}
    judgements = []
    for claim in claims.values():
        present = [by_name[name] for name in claim.experiments if name in by_name]
        if not present:
            continue
        comparisons, passed_over = [], []
        for results in present:
            for arms in results.by_pair().values():
                if others := _off_subject(claim, arms):
                    passed_over += others
                else:
                    comparisons += _comparisons(claim, arms, results)
        comparisons += [Comparison(n, "all", None, False) for n in claim.experiments if n not in by_name]
        unswept = all(map(_sweep_has_one_point, present))
        judgements.append(Judgement(claim, requests[0].profile, comparisons, unswept, tuple(passed_over)))
    return judgements


def claims_table(*experiments: Results) -> Table:
    judgements, profile = judge(experiments), experiments[0].design.request.profile
    designs = {results.design.experiment.name: results.design for results in experiments}
    rows = []
    for judgement in judgements:
        used = [designs[name] for name in judgement.claim.experiments if name in designs]
        protocol = profile.name + ", with changed settings" * any(changed_settings(d) for d in used)
        protocol += ", narrowed" * any(set(d.narrowed) - {"seeds"} for d in used)
        rows.append([judgement.claim.text, judgement.verdict, protocol, judgement.evidence])
    caption = RULE if profile.evidence else f"Runs of the {profile.name} profile give no verdict."
    return Table("claims", "Claims", caption, ["Claim", "Verdict", "Profile", "Measured"], rows)


def comparisons_table(judgement: Judgement) -> Table:
    """Return the comparisons that are begun, and count the others."""
    rows = [[c.setting, c.arms, c.text(), c.limits() or NOTHING] for c in judgement.begun]
    header = ["Setting", "Comparison", "Difference [95% interval]", "If undecided"]
    caption, absent = f"Measured in profile {judgement.profile.name}.", len(judgement.comparisons) - len(rows)
    if mixed := [c.arms for c in judgement.begun if c.mixes_hardware]:
        caption += f" On mixed hardware: {listed(mixed)}."
    caption += f" Comparisons not run: {absent}." * bool(absent)
    width = 3 + any(row[3] != NOTHING for row in rows)
    title = f"{judgement.claim.text}: {judgement.verdict}"
    return Table(judgement.claim.name, title, caption, header[:width], [row[:width] for row in rows], keys=2)


def conclusion(results: Results) -> str:
    """Say in a few sentences what an experiment's runs mean."""
    design, profile = results.design, results.design.request.profile
    if not results.records and not results.paused_records:
        return f"No run has a result yet, so there is nothing to conclude; {command_of(design)} makes them."
    if not profile.evidence:
        return f"The {profile.name} profile gives no verdict. {profile.note}"
    lines = [f"{j.claim.text}: {j.verdict} ({j.evidence})." for j in judge([results]) if j.begun]
    comparisons = [comparison for comparison in against_baselines(results) if comparison.difference]
    groups = {
        "Better than the baseline": 1,
        "Worse than the baseline": -1,
        "Not told apart from the baseline": 0,
    }
    several = len({comparison.setting for comparison in comparisons}) > 1
    for opening, outcome in groups.items():
        found = [c for c in comparisons if c.complete and c.outcome == outcome]
        names = [_outcome_text(comparison, several) for comparison in found[:6]]
        lines += [
            f"{opening}: {'; '.join(names)}{f'; and {len(found) - 6} more' * (len(found) > 6)}."
        ] * bool(found)
    if results.paused_records:
        lines.append("Paused runs give no verdict.")
    lines += [*what_is_lacking(results)[:1], *departures(design), *idle_arms(results)]
    return " ".join([*lines, f"This is the {profile.name} profile. {profile.note}"])


def _outcome_text(comparison: Comparison, with_setting: bool) -> str:
    assert comparison.first and comparison.difference
    size = f"{comparison.difference.mean:+.{comparison.digits}f} {metric_named(comparison.metric).unit}"
    where = f" on {comparison.setting}" * with_setting
    return f"{comparison.first.condition.arm.label}{where} ({size}, {comparison.count})"


def _sweep_has_one_point(results: Results) -> bool:
    # One point of each sweep is Table 2's own run, which says nothing of other settings.
    points = {
        repr(r.condition.arm.sweep_point)
        for r in results.conditions
        if r.finished and r.condition.arm.sweep_point
    }
    return results.design.experiment.sweep is not None and len(points) < 2


def _off_subject(claim: Claim, arms: dict[str, ConditionResult]) -> list[str]:
    """Return the label of the arms' model, and of their data set, if the claim is about others."""
    condition = next(iter(arms.values())).condition
    labels = condition.model_label, condition.dataset.label
    return [
        label
        for label, name, patterns in zip(labels, condition.pair, (claim.models, claim.datasets), strict=True)
        if patterns and not any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
    ]


def _comparisons(claim: Claim, arms: dict[str, ConditionResult], results: Results) -> list[Comparison]:
    metric, published, found = claim.metric or results.metrics[0], Published(results.design), []
    for pair in claim.pairs:
        others = [name for name in arms if name not in (*pair, *claim.leave_out)]
        for first, second in product(*[others if name == "*" else [name] for name in pair]):
            if first in arms and second in arms:
                both = arms[first], arms[second]
                found.append(compare(*both, metric, published, planned_seeds(*both)))
            elif first in arms and second in published.quoted():
                found.append(_against_quoted(arms[first], second, metric, published))
            else:
                found.append(Comparison(arms_label(arms), f"{first} against {second}", None, False))
    return found


def _against_quoted(result: ConditionResult, method: str, metric: str, published: Published) -> Comparison:
    """A quoted figure has no runs, so it counts as exact."""
    seeds, figure = (
        planned_seeds(result, result),
        published.quoted()[method].get(result.condition.dataset.name, {}),
    )
    difference = paired_difference(
        scores(result, metric), dict.fromkeys(seeds, figure[metric]) if metric in figure else {}
    )
    return Comparison(
        arms_label({"": result}),
        f"{result.condition.arm.label} against {method.upper()}'s quoted figure",
        difference,
        difference is not None and difference.n == len(seeds),
        metric_named(metric).digits,
        metric,
        len(seeds),
        first=result,
    )
