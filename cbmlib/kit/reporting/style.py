"""One look for every figure, and one colour-blind-safe colour for each arm."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's palette, and three of Paul Tol's muted one.
GREEN, ORANGE, PURPLE, BLUE, SKY, VERMILION = "#009E73", "#E69F00", "#CC79A7", "#0072B2", "#56B4E9", "#D55E00"
_COLOURS = (GREEN, ORANGE, PURPLE, SKY, "#332288", "#999933", "#882255", BLUE, VERMILION)
_USUAL_COLOURS = {"conventional": "black", "cbm": VERMILION, "linear_repeat": VERMILION, "recommended": BLUE}
_DASHES: tuple[Any, ...] = ("-", "--", "-.", ":", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1)))

# In inches: a column of a two-column article, and both.
COLUMN_WIDTH, PAGE_WIDTH = 3.3, 6.9

_SETTINGS: Any = {
    "figure.figsize": (PAGE_WIDTH, 2.8),
    "figure.dpi": 110,
    "figure.constrained_layout.use": True,
    "axes.prop_cycle": cycler(color=[BLUE, *_COLOURS[:-2], VERMILION]),
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A class may be called $5.
}


def use_style() -> None:
    """Give matplotlib's figures the width and type of a paper's page."""
    from matplotlib import pyplot  # Slow to import.

    pyplot.close(pyplot.figure())  # A notebook shows a Figure only once pyplot has made one.
    matplotlib.rcParams.update(_SETTINGS)


def line_styles(arms: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return a colour and dashes for each arm. No two are alike, and the main arms keep theirs."""
    arms = list(dict.fromkeys(arms))
    lines: dict[str, tuple[str, Any]] = {}
    for arm, colour in _USUAL_COLOURS.items():
        if arm in arms and (colour, "-") not in lines.values():
            lines[arm] = colour, "-"
    free = [
        (colour, dashes)
        for dashes, colour in product(_DASHES, _COLOURS)
        if (colour, dashes) not in lines.values()
    ]
    lines |= {arm: free[number % len(free)] for number, arm in enumerate(a for a in arms if a not in lines)}
    return {arm: {"color": lines[arm][0], "linestyle": lines[arm][1]} for arm in arms}


def panels(titles: Sequence[str], height: float = 2.3) -> tuple[Figure, list[Any]]:
    """Return a figure with an Axes for each title: as wide as a paper's column for one, else as its page."""
    titles = list(titles) or [""]
    columns = {1: 1, 2: 2, 4: 2}.get(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(
        figsize=(PAGE_WIDTH if columns > 1 else COLUMN_WIDTH, rows * height), layout="constrained"
    )
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(len(titles))]
    for axis, title in zip(axes, titles, strict=True):
        axis.set_title(textwrap.fill(title, 30 if columns > 2 else 44))
    return figure, axes


def add_legend(figure: Figure) -> None:
    """Give all panels one legend, under them. Unlike matplotlib, it keeps a label that starts with _."""
    lines = [line for axis in figure.axes for line in axis.lines]
    keys = {
        str(line.get_label()): line
        for line in lines
        if not str(line.get_label()).startswith(("_child", "_nolegend"))
    }
    if not keys:
        return
    width, height = figure.get_size_inches()
    columns = max(1, int(width / (0.5 + max(map(len, keys)) / 17)))
    figure.set_size_inches(width, height + 0.16 * math.ceil(len(keys) / columns))
    labels = [f"\N{ZERO WIDTH SPACE}{label}" if label.startswith("_") else label for label in keys]
    figure.legend(keys.values(), labels, loc="outside lower center", ncols=columns, columnspacing=1)


def bare(axis: Any) -> None:
    """Remove ticks and frame from an axis that shows a picture, keeping its labels."""
    axis.set(xticks=[], yticks=[])
    axis.spines[:].set_visible(False)
