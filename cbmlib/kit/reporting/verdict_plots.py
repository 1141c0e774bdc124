"""Plots of the claims: the comparisons behind all of them, and the few main findings."""

import textwrap
from collections.abc import Sequence
from typing import Any

from cbmlib.kit.analysis.claims import Judgement, judge
from cbmlib.kit.analysis.comparisons import Comparison
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.scores import begun_runs
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import listed, sentences
from cbmlib.kit.reporting.intervals import draw_difference_axis, interval_sheet, published_note
from cbmlib.kit.reporting.sheet import Sheet, say
from cbmlib.kit.reporting.style import BLUE, VERMILION, styled
from cbmlib.kit.reporting.verdicts import claim_text, main_findings, profile_text

_OUTCOME_COLOURS = {1: BLUE, -1: VERMILION, 0: "0.45"}
_FINDING_LETTERS = 38


@styled()
def claims_plot(*profiles: Sequence[Results], ax: Any = None) -> Plot:
    """Return the comparisons behind each claim that has runs. Each argument is one profile's experiments."""
    groups = {}
    origins = []
    for number, experiments in enumerate(profiles):
        judgements = [judgement for judgement in judge(experiments) if judgement.begun]
        for judgement in judgements:
            where = f" ({judgement.profile.name} profile)" if number > 0 else ""
            heading = f"{claim_text(judgement)}{where}: {judgement.verdict}"
            groups[heading] = [(_what_tells_it_apart(c, judgement.begun), c) for c in judgement.begun]
        if judgements:
            origins.append(_origin(judgements, experiments))
    description = sentences(
        "A difference is in accuracy, unless its row names another metric.",
        published_note(groups),
        "† Not the paper's claim." if any("†" in heading for heading in groups) else "",
    )
    title = "The differences behind each claim, beside the published gains"
    return interval_sheet(groups, ax).plot("claims", title, description, sentences(*origins))


@styled()
def findings_plot(experiments: list[Results]) -> Plot:
    """Return the main findings in type large enough for a phone, each with its words above its interval."""
    placed = []
    lines = 0.0  # The vertical axis counts lines of text, from the top.
    for judgement in main_findings(experiments):
        for comparison in judgement.begun:
            words = textwrap.wrap(_finding_words(judgement, comparison), _FINDING_LETTERS)
            lines += len(words) + 1.55
            placed.append((lines, "\n".join(words), comparison))
    sheet = Sheet([""], height=0.6 + 0.14 * max(lines, 4))
    (axis,) = sheet.axes
    for y, text, comparison in placed:
        _draw_finding(axis, y, text, comparison)
    axis.set(yticks=[], ylim=(lines + 0.55, 0.6))
    draw_difference_axis(axis, [comparison for _, _, comparison in placed])
    if not placed:
        say(axis, "no pair of runs yet")
    profile = profile_text([results.design for results in experiments])
    description = (
        f"Measured in profile {profile}: differences paired by seed, with 95% intervals, in accuracy "
        "unless named. Blue is better, orange worse, grey undecided."
    )
    return sheet.plot("findings", "The main findings", description, "The report gives sizes and hardware.")


def _finding_words(judgement: Judgement, comparison: Comparison) -> str:
    finding = judgement.claim.finding
    words = finding or comparison.arms
    if comparison.first and comparison.first.condition.recipe.pretrained:  # Table 2 has both kinds of model.
        words = words.replace("from scratch", "in fine-tuning")
    detail = _what_tells_it_apart(comparison, judgement.begun, with_arms=bool(finding))
    return f"{words}, {detail}" if detail else words


def _draw_finding(axis: Any, y: float, words: str, comparison: Comparison) -> None:
    difference = comparison.difference
    assert difference is not None
    colour = _OUTCOME_COLOURS[comparison.outcome]
    if difference.interval:
        axis.plot(difference.interval, (y, y), color=colour, linewidth=2, solid_capstyle="butt")
    axis.plot(difference.mean, y, "o", color=colour, markersize=5)
    axis.axhline(y + 0.55, color="0.85", linewidth=0.5, zorder=4)  # It parts this finding from the next.
    look = {
        "transform": axis.get_yaxis_transform(),
        "va": "bottom",
        "fontsize": 7.5,
        "in_layout": False,
        "bbox": {"facecolor": "white", "linewidth": 0, "pad": 1},
    }
    axis.text(0, y - 0.5, words, **look)
    size = f"{difference.mean:+.{comparison.digits - 1}f} (n={difference.n})"
    axis.text(1, y - 0.5, size, ha="right", color=colour, weight="bold", **look)


def _what_tells_it_apart(comparison: Comparison, siblings: list[Comparison], with_arms: bool = True) -> str:
    """The claim is named above its rows, so a row names only what differs between them."""
    pairs = [sibling.arms.split(" against ", 1) for sibling in siblings]
    first, second = comparison.arms.split(" against ", 1)
    parts = []
    if with_arms and any(other != first for other, _ in pairs):
        parts.append(first)
    if with_arms and any(other != second for _, other in pairs):
        parts.append(f"against {second}")
    if any(sibling.setting != comparison.setting for sibling in siblings):
        parts.append(f"on {comparison.setting}")
    if comparison.metric != "accuracy":
        parts.append(f"in {metric_named(comparison.metric).phrase}")
    return " ".join(parts)


def _origin(judgements: list[Judgement], experiments: Sequence[Results]) -> str:
    comparisons = [comparison for judgement in judgements for comparison in judgement.begun]
    hardware = []
    for comparison in comparisons:
        if comparison.first:
            hardware += [record.hardware for record in begun_runs(comparison.first).values()]
    profile = profile_text([results.design for results in experiments])
    settings = listed((comparison.setting for comparison in comparisons), "; ")
    return f"Profile {profile}: {settings}; on {listed(sorted(hardware))}. {judgements[0].profile.note}"
