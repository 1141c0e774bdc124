"""Drawing comparisons as rows of intervals, under headings and beside the published gains."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, NullLocator, ScalarFormatter

from cbmlib.kit.analysis.comparisons import Comparison
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.reporting.captions import listed
from cbmlib.kit.reporting.sheet import Sheet, say
from cbmlib.kit.reporting.style import BLUE, ORANGE, styled

Groups = Mapping[str, Sequence[tuple[str, Comparison]]]  # by heading, each row's label and comparison

# The vertical axis counts lines of text, from the top.
_LINE_INCHES = 0.145
_MARGIN_INCHES = 0.65
_HEADING_LETTERS = 54
_LABEL_LETTERS = 32
# In points from zero.
_NEAR = 5
_FAR = 20
_MEASURED = "Measured, 95% interval"
_UNFINISHED = "Unfinished: no verdict"
_PUBLISHED = "Published"
_LOOKS: dict[str, dict[str, Any]] = {
    _MEASURED: {"marker": "o", "color": BLUE, "markersize": 4},
    _UNFINISHED: {"marker": "o", "color": "0.45", "markerfacecolor": "white", "markersize": 4},
    _PUBLISHED: {
        "marker": "D",
        "color": ORANGE,
        "markersize": 4.5,
        "linestyle": "",
        "markeredgecolor": "black",
        "markeredgewidth": 0.4,
    },
}


@styled()
def interval_sheet(groups: Groups, ax: Any = None) -> Sheet:
    """Draw each comparison, all of which have a difference. The sheet is as tall as they need."""
    headings: dict[float, str] = {}
    labels: dict[float, str] = {}
    placed: dict[float, Comparison] = {}
    lines = 0.0
    for heading, rows in groups.items():
        heading_lines = textwrap.wrap(heading, _HEADING_LETTERS)
        headings[lines + 0.45] = "\n".join(heading_lines)
        lines += len(heading_lines) + 0.4
        for label, comparison in rows:
            text = f"{label}, {comparison.count}" if label else comparison.count
            label_lines = textwrap.wrap(text, _LABEL_LETTERS)
            height = 0.3 + 0.75 * len(label_lines)
            labels[lines + height / 2] = "\n".join(label_lines)
            placed[lines + height / 2] = comparison
            lines += height

    sheet = Sheet([""], ax, height=_MARGIN_INCHES + _LINE_INCHES * max(lines, 4))
    (axis,) = sheet.axes
    for y, heading in headings.items():
        _write_heading(axis, heading, y, from_figure_edge=ax is None)
    looks_used = set()
    for y, comparison in placed.items():
        looks_used |= _draw_comparison(axis, comparison, y)
    axis.set_yticks(list(labels), list(labels.values()), fontsize=6.5)
    axis.set_ylim(max(lines, 1) + 0.2, 0)
    axis.tick_params(axis="x", labeltop=lines > 20)
    draw_difference_axis(axis, list(placed.values()))
    if not placed:
        say(axis, "no pair of runs yet")
    for label, look in _LOOKS.items():
        if label in looks_used:
            axis.add_line(Line2D([], [], label=label, **look))
    sheet.legend()
    return sheet


def draw_difference_axis(axis: Any, comparisons: list[Comparison]) -> None:
    """Mark zero, and label and scale the horizontal axis for `comparisons`."""
    axis.axvline(0, color="0.3", linewidth=0.7, zorder=1)
    axis.tick_params(axis="y", length=0)
    axis.spines["left"].set_visible(False)
    axis.grid(axis="x", color="0.92", linewidth=0.6)
    axis.set_axisbelow(True)
    metrics = list(dict.fromkeys(metric_named(comparison.metric) for comparison in comparisons))
    label = f"Difference in {metrics[0].phrase}" if len(metrics) == 1 else "Difference"
    if metrics:
        label += f" ({listed(metric.unit for metric in metrics)})"
    label = textwrap.fill(label, _LABEL_LETTERS)

    differences = [comparison.difference for comparison in comparisons if comparison.difference]
    reaches = [max(map(abs, difference.interval or [difference.mean])) for difference in differences]
    # On a linear axis, one collapsed arm would shrink the small intervals to dots.
    if reaches and min(reaches) <= _NEAR and max(reaches) >= _FAR:
        axis.set_xscale("symlog", base=2, linthresh=_NEAR)
        ticks = [_NEAR * factor for factor in (1, 4, 16, 64)]
        axis.xaxis.set(
            major_locator=FixedLocator(sorted([0, *ticks, *(-tick for tick in ticks)])),
            minor_locator=NullLocator(),
            major_formatter=ScalarFormatter(),
        )
        label += f"\nlogarithmic beyond ±{_NEAR}"
    axis.set_xlabel(label)


def published_note(groups: Groups) -> str:
    settings = []
    for rows in groups.values():
        settings += [c.published.setting for _, c in rows if c.published and c.published.same_data]
    if not settings:
        return ""
    return f"Published gains are from the paper's full protocol, on {listed(settings, '; ')}."


def _write_heading(axis: Any, text: str, y: float, from_figure_edge: bool) -> None:
    """A heading runs over both the labels and the plot."""
    axis.annotate(
        text,
        (0.012, y),
        xycoords=("figure fraction" if from_figure_edge else "axes fraction", "data"),
        annotation_clip=False,
        va="top",
        fontsize=7,
        weight="bold",
        in_layout=False,
        zorder=3,
        bbox={"facecolor": "white", "linewidth": 0, "pad": 1},
    )


def _draw_comparison(axis: Any, comparison: Comparison, y: float) -> set[str]:
    """Return the keys of the legend that it uses."""
    difference = comparison.difference
    assert difference is not None
    kind = _MEASURED if comparison.complete else _UNFINISHED
    if difference.interval:
        axis.plot(difference.interval, (y, y), color=_LOOKS[kind]["color"], lw=1.3, solid_capstyle="butt")
    axis.plot(difference.mean, y, zorder=3, **_LOOKS[kind])
    if comparison.published and comparison.published.same_data:
        axis.plot(comparison.published.size, y, **_LOOKS[_PUBLISHED])
        return {kind, _PUBLISHED}
    return {kind}
