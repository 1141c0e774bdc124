"""Verdicts in words: the table of claims, and what an experiment's runs mean."""

from collections import Counter, defaultdict

from cbmlib.kit.analysis.chosen_metrics import deciding_metrics
from cbmlib.kit.analysis.claims import NOT_THE_PAPERS, Judgement, judge
from cbmlib.kit.analysis.comparisons import Comparison, against_baselines
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.aims import aim_sentences
from cbmlib.kit.reporting.captions import departures, idle_arms, listed, sentences
from cbmlib.kit.reporting.remedies import command_of, what_is_lacking
from cbmlib.kit.reporting.text_table import NOTHING, Table
from cbmlib.kit.robustness.stored import is_robustness

RULE = (
    "Each comparison is a difference paired by seed, over exactly the seeds planned for both arms, with a "
    "95% t interval and no correction for their number. Supported: every comparison is complete and its "
    "interval lies above zero. Contradicted: the interval of a complete one lies below zero. "
    "No verdict: a comparison is begun and lacks planned seeds. Not run: none is begun, or only one point "
    "of each sweep. Inconclusive: anything else."
)
_OUTCOMES = {1: "Better than", -1: "Worse than", 0: "Not told apart from"}
_MOST_ARMS_NAMED = 6
_MOST_FINDINGS = 6


def claims_table(*experiments: Results) -> Table:
    profile = experiments[0].design.request.profile
    designs = [results.design for results in experiments]
    rows = []
    for judgement in judge(experiments):
        used = [design for design in designs if design.experiment.name in judgement.claim.experiments]
        rows.append([judgement.claim.text, judgement.verdict, profile_text(used), evidence(judgement)])
    description = RULE if profile.evidence else f"Runs of the {profile.name} profile give no verdict."
    return Table("claims", "Claims", description, ["Claim", "Verdict", "Profile", "Measured"], rows)


def comparisons_table(judgement: Judgement) -> Table:
    """Return the comparisons that are begun, and count the others."""
    header = ["Setting", "Comparison", "Difference [95% interval]"]
    rows = [[comparison.setting, comparison.arms, comparison.text()] for comparison in judgement.begun]
    remarks = [_remark(comparison) for comparison in judgement.begun]
    if any(remarks):
        header.append("Remark")
        rows = [[*row, remark or NOTHING] for row, remark in zip(rows, remarks, strict=True)]
    metric = metric_named(judgement.begun[0].metric).phrase
    description = f"Differences in {metric}, measured in profile {judgement.profile.name}."
    not_run = len(judgement.comparisons) - len(rows)
    if not_run:
        description += f" Comparisons not run: {not_run}."
    title = f"{judgement.claim.text}: {judgement.verdict}"
    return Table(judgement.claim.name, title, description, header, rows, keys=2)


def main_findings(experiments: list[Results]) -> list[Judgement]:
    """Return the claims with runs that are the user's own or have a `finding`; failing those, the first."""
    own = experiments[0].design.request.own.claims
    begun = [judgement for judgement in judge(experiments) if judgement.begun]
    chosen = [j for j in begun if j.claim.finding or j.claim.name in own]
    return chosen or begun[:_MOST_FINDINGS]


def verdict_text(judgement: Judgement) -> str:
    """Return the claim, its verdict and its evidence as one sentence."""
    text = f"{judgement.claim.text}: {judgement.verdict}"
    return f"{text} ({evidence(judgement)})." if judgement.begun else f"{text}."


def claim_text(judgement: Judgement) -> str:
    """Return the claim in few words, with a dagger if it is not the paper's."""
    return judgement.claim.text.replace(f" {NOT_THE_PAPERS}", "†")


def evidence(judgement: Judgement) -> str:
    """Give the one comparison that a verdict rests on, or count the outcomes of several."""
    if not judgement.comparisons:
        return f"{listed(judgement.passed_over)} cannot show this"
    if not judgement.begun:
        return NOTHING
    if len(judgement.begun) > 1:
        return f"comparisons: {_counted_outcomes(judgement)}"
    (comparison,) = judgement.begun
    text = comparison.text()
    if judgement.profile.evidence and _remark(comparison):
        text += f"; {_remark(comparison)}"
    missing = len(judgement.comparisons) - 1
    return f"{comparison.setting}, {comparison.arms}: {text}; {missing} missing" if missing else text


def profile_text(designs: list[Design]) -> str:
    """Name the profile, and say so if the runs depart from it."""
    parts = [designs[0].request.profile.name]
    if any(design.changed_settings for design in designs):
        parts.append("with changed settings")
    if any(what != "seeds" for design in designs for what in design.narrowed):
        parts.append("narrowed")
    return ", ".join(parts)


def conclusion(results: Results) -> str:
    """Say in a few sentences what an experiment's runs mean."""
    profile = results.design.request.profile
    if not results.is_begun:
        command = command_of(results.design)
        return f"No run has a result yet, so there is nothing to conclude; {command} makes them."
    if not profile.evidence:
        return f"The {profile.name} profile gives no verdict. {profile.note}"
    lines = [verdict_text(judgement) for judgement in judge([results]) if judgement.begun]
    lines += aim_sentences(results) or outcomes_against_baselines(results)
    if results.paused_records:
        lines.append("Paused runs give no verdict.")
    lines += [*what_is_lacking(results)[:1], *departures(results), *idle_arms(results)]
    return sentences(*lines, f"This is the {profile.name} profile. {profile.note}")


def outcomes_against_baselines(results: Results) -> list[str]:
    """Return a sentence for each baseline and outcome, which names the arms that had it."""
    if is_robustness(results.design):  # Its records' own accuracies are not what it asks about.
        return []
    metric = deciding_metrics(results)[0]
    comparisons = [comparison for comparison in against_baselines(results, metric) if comparison.complete]
    several_settings = len({comparison.setting for comparison in comparisons}) > 1
    arms_by_opening = defaultdict(list)
    for outcome, words in _OUTCOMES.items():
        for comparison in comparisons:
            if comparison.outcome == outcome and comparison.second:
                opening = f"{words} {comparison.second.condition.arm.label} in {metric_named(metric).phrase}"
                arms_by_opening[opening].append(_arm_and_gain(comparison, several_settings))
    lines = []
    for opening, arms in arms_by_opening.items():
        if len(arms) > _MOST_ARMS_NAMED:
            arms = [*arms[:_MOST_ARMS_NAMED], f"and {len(arms) - _MOST_ARMS_NAMED} more"]
        lines.append(f"{opening}: {'; '.join(arms)}.")
    return lines


def _remark(comparison: Comparison) -> str:
    return comparison.caveat() or comparison.limits()


def _counted_outcomes(judgement: Judgement) -> str:
    signs = Counter(c.difference.sign for c in judgement.begun if c.difference and c.complete)
    counts = {
        "above zero": signs[1],
        "undecided": signs[0],
        "below zero": signs[-1],
        "missing": len(judgement.comparisons) - len(judgement.begun),
    }
    parts = [f"{count} {what}" for what, count in counts.items() if count]
    unfinished = [comparison.count for comparison in judgement.begun if not comparison.complete]
    if unfinished:
        parts.append(f"{len(unfinished)} unfinished ({listed(unfinished)})")
    return ", ".join(parts)


def _arm_and_gain(comparison: Comparison, with_setting: bool) -> str:
    assert comparison.first and comparison.difference
    arm = comparison.first.condition.arm.label
    if with_setting:
        arm += f" on {comparison.setting}"
    gain = f"{comparison.difference.mean:+.{comparison.digits}f} {metric_named(comparison.metric).unit}"
    return f"{arm} ({gain}, {comparison.count})"
