"""Differences drawn with their intervals, beside the published gains."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, NullLocator, ScalarFormatter

from cbmlib.kit.analysis.comparisons import Comparison, against_baselines
from cbmlib.kit.analysis.scores import metric_named
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import changed_settings, listed, provenance
from cbmlib.kit.reporting.claims import NOT_THE_PAPERS, judge
from cbmlib.kit.reporting.sheet import Sheet, say
from cbmlib.kit.reporting.style import BLUE, ORANGE, styled

_LINE, _MARGINS, _LETTERS = 0.145, 0.65, 54
_NEAR, _FAR = 5, 20  # points from zero
_KEYS: dict[str, dict[str, Any]] = {
    "Measured, 95% interval": {"marker": "o", "color": BLUE, "markersize": 4},
    "Unfinished: no verdict": {"marker": "o", "color": "0.45", "markerfacecolor": "white", "markersize": 4},
    "Published": {
        "marker": "D",
        "color": ORANGE,
        "markersize": 4.5,
        "linestyle": "",
        "markeredgecolor": "black",
        "markeredgewidth": 0.4,
    },
}
Groups = Mapping[str, Sequence[tuple[str, Comparison]]]


@styled()
def differences_plot(*results: Results, ax: Any = None) -> Plot:
    """Return each arm minus its baseline, for one experiment or several."""
    groups: dict[str, list[tuple[str, Comparison]]] = {}
    for one in results:
        for c in against_baselines(one):
            if c.difference and c.first and c.second:
                where = f"{one.design.experiment.name}, {one.design.request.profile.name}: " * (
                    len(results) > 1
                )
                heading = f"{where}{c.setting}, against {c.second.condition.arm.label}"
                groups.setdefault(heading, []).append((c.first.condition.arm.label, c))
    name = f"{results[0].design.experiment.name}_differences" if len(results) == 1 else "differences"
    caption = " ".join(
        ["Paired by seed.", *_published_note(groups), *dict.fromkeys(map(provenance, results))]
    )
    return _sheet(groups, ax).plot(name, "Each arm minus its baseline, with its 95% interval", caption)


@styled()
def claims_plot(*profiles: Sequence[Results], ax: Any = None) -> Plot:
    """Return the comparisons behind each claim that has runs. Each argument is one profile's experiments."""
    groups: dict[str, list[tuple[str, Comparison]]] = {}
    notes: list[str] = []
    for experiments in profiles:
        judgements = [judgement for judgement in judge(experiments) if judgement.begun]
        for j in judgements:
            where = f" ({j.profile.name} profile)" * (experiments is not profiles[0])
            text = j.claim.text.replace(f" {NOT_THE_PAPERS}", "†")
            groups[f"{text}{where}: {j.verdict}"] = [(_short_label(c, j.begun), c) for c in j.begun]
        if judgements:
            profile, conditions = (
                judgements[0].profile,
                [c.first for j in judgements for c in j.begun if c.first],
            )
            hardware = sorted(
                r.hardware
                for condition in conditions
                for r in (condition.finished | condition.paused).values()
            )
            settings = "; ".join(dict.fromkeys(c.setting for j in judgements for c in j.begun))
            changed = ", with changed settings" * any(changed_settings(r.design) for r in experiments)
            notes.append(
                f"Profile {profile.name}{changed}: {settings}; on {listed(hardware)}. {profile.note}"
            )
    notes += _published_note(groups) + ["† Not the paper's claim."] * any("†" in text for text in groups)
    title = "The differences behind each claim, beside the published gains"
    return _sheet(groups, ax).plot("claims", title, " ".join(notes))


def _published_note(groups: Groups) -> list[str]:
    gains = [
        c.published for rows in groups.values() for _, c in rows if c.published and c.published.same_data
    ]
    settings = "; ".join(dict.fromkeys(gain.setting for gain in gains))
    return [f"Published gains are from the paper's full protocol, on {settings}."] if gains else []


def _short_label(comparison: Comparison, others: list[Comparison]) -> str:
    """The heading names the claim, so a row names only what tells it from the others."""
    first, _, second = comparison.arms.partition(" against ")
    firsts, seconds = ({c.arms.partition(" against ")[side] for c in others} for side in (0, 2))
    parts = [first] * (len(firsts) > 1) + [f"against {second}"] * (len(seconds) > 1)
    return " ".join(
        parts + [f"on {comparison.setting}"] * any(c.setting != comparison.setting for c in others)
    )


def _sheet(groups: Groups, ax: Any) -> Sheet:
    headings = {heading: textwrap.wrap(heading, _LETTERS) for heading in groups}
    labels = {
        id(c): textwrap.wrap(f"{label}, {c.count}".removeprefix(", "), 32)
        for rows in groups.values()
        for label, c in rows
    }
    lines = sum(len(text) + 0.4 for text in headings.values()) + sum(
        0.3 + 0.75 * len(t) for t in labels.values()
    )
    sheet = Sheet([""], ax, height=_MARGINS + _LINE * max(lines, 4))
    (axis,), ticks, used, y = sheet.axes, {}, set(), 0.0
    for heading, rows in groups.items():
        # A heading runs over the labels and the plot, from the figure's edge.
        look = {"va": "top", "fontsize": 7, "weight": "bold", "in_layout": False, "zorder": 3}
        look["bbox"] = {"facecolor": "white", "linewidth": 0, "pad": 1}
        across = "axes fraction" if ax is not None else "figure fraction"
        axis.annotate(
            "\n".join(headings[heading]),
            (0.012, y + 0.45),
            xycoords=(across, "data"),
            annotation_clip=False,
            **look,
        )
        y += len(headings[heading]) + 0.4
        for _, comparison in rows:
            height = 0.3 + 0.75 * len(labels[id(comparison)])
            ticks[y + height / 2] = "\n".join(labels[id(comparison)])
            used |= _draw_comparison(axis, comparison, y + height / 2)
            y += height
    metrics = [metric_named(c.metric) for rows in groups.values() for _, c in rows]
    axis.axvline(0, color="0.3", linewidth=0.7, zorder=1)
    axis.set_yticks(list(ticks), list(ticks.values()), fontsize=6.5)
    axis.tick_params(axis="y", length=0)
    axis.tick_params(axis="x", labeltop=lines > 20)
    axis.spines["left"].set_visible(False)
    axis.grid(axis="x", color="0.92", linewidth=0.6)
    axis.set(ylim=(max(y, 1) + 0.2, 0), axisbelow=True)
    axis.set_xlabel(f"Difference ({listed(m.unit for m in metrics)})" if metrics else "Difference")
    _compress_far_values(axis, [c for rows in groups.values() for _, c in rows])
    if not groups:
        say(axis, "no pair of runs yet")
    for label in filter(used.__contains__, _KEYS):
        axis.add_line(Line2D([], [], label=label, **_KEYS[label]))
    sheet.legend()
    return sheet


def _compress_far_values(axis: Any, comparisons: list[Comparison]) -> None:
    """On a linear axis, one collapsed arm would shrink the small intervals to dots."""
    reaches = [max(map(abs, d.interval or [d.mean])) for c in comparisons if (d := c.difference)]
    if not reaches or min(reaches) > _NEAR or max(reaches) < _FAR:
        return
    axis.set_xscale("symlog", base=2, linthresh=_NEAR)
    ticks = [0, *(sign * _NEAR * 2**step for sign in (-1, 1) for step in (0, 1, 3, 5, 7))]
    axis.xaxis.set(
        major_locator=FixedLocator(sorted(ticks)),
        minor_locator=NullLocator(),
        major_formatter=ScalarFormatter(),
    )
    axis.set_xlabel(f"{axis.get_xlabel()}\nlogarithmic beyond ±{_NEAR}")


def _draw_comparison(axis: Any, comparison: Comparison, y: float) -> set[str]:
    """Return the keys of the legend that it uses."""
    measured, unfinished, published = _KEYS
    difference, kind = comparison.difference, measured if comparison.complete else unfinished
    assert difference is not None
    if difference.interval:
        look = {"color": _KEYS[kind]["color"], "linewidth": 1.3, "solid_capstyle": "butt"}
        axis.plot(difference.interval, (y, y), **look)
    axis.plot(difference.mean, y, zorder=3, **_KEYS[kind])
    if not comparison.published or not comparison.published.same_data:
        return {kind}
    axis.plot(comparison.published.size, y, **_KEYS[published])
    return {kind, published}
