"""One look for every figure, and one colour-blind-safe colour for each regime."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's palette, and three of Paul Tol's muted one.
BLACK = "#000000"
ORANGE = "#E69F00"
SKY = "#56B4E9"
GREEN = "#009E73"
BLUE = "#0072B2"
VERMILION = "#D55E00"
PURPLE = "#CC79A7"
INDIGO = "#332288"
OLIVE = "#999933"
WINE = "#882255"

Line = tuple[str, Any]  # a colour, and dashes
_LONG_DASH = (0, (7, 2))
_DASH_DOTS = (0, (4, 1, 1, 1, 1, 1))
_LINES: dict[str, Line] = {
    "conventional": (BLACK, "-"),
    "no_pretraining": (BLACK, "-."),
    "cbs": (ORANGE, "-"),
    "lscl": (SKY, "-"),
    "lerac": (GREEN, "-"),
    "efficienttrain": (PURPLE, "-"),
    "cbm": (VERMILION, "-"),
    "recommended": (BLUE, "-"),
    "recommended_augmented": (BLUE, "--"),
    "linear_repeat": (VERMILION, "-"),
    "linear_repeat_released": (VERMILION, "--"),
    "constant": (OLIVE, "-"),
    "linear": (SKY, "-"),
    "log": (INDIGO, "-"),
    "log_released": (INDIGO, "--"),
    "exp": (WINE, "-"),
    "exp_released": (WINE, "--"),
    "uniform": (BLUE, ":"),
    "cutmix_constant": (OLIVE, ":"),
    "cutmix_linear": (BLUE, "-."),
    "cutmix": (VERMILION, ":"),
    "both_constant": (OLIVE, "--"),
    "both_linear": (BLUE, "--"),
    "both": (VERMILION, "-."),
    "conventional_augmented": (BLACK, "--"),
    "cbm_augmented": (VERMILION, "--"),
    "paced": (OLIVE, "-."),
    "self_distillation": (WINE, "-."),
    "pspd": (INDIGO, "-"),
    "pspd_soft": (INDIGO, "-"),
    "pspd_hard": (INDIGO, ":"),
    "cbm+pspd": (VERMILION, "-."),
    "cutout": (GREEN, "--"),
    "random_erasing": (SKY, "-."),
    "hide_and_seek": (PURPLE, ":"),
    "gridmask": (OLIVE, _LONG_DASH),
    "cbm_shifted": (WINE, _LONG_DASH),
    "cbm_falling": (ORANGE, "--"),
    "spl": (GREEN, ":"),
    "superloss": (SKY, "--"),
    "dihcl": (ORANGE, "-."),
    "mixup": (PURPLE, "--"),
    "mae": (SKY, _LONG_DASH),
    "clmae": (GREEN, "-."),
    "clmae_partner": (PURPLE, "-."),
    "clmae_adversary": (ORANGE, ":"),
    "mae_cbm": (VERMILION, _LONG_DASH),
}
# A variant keeps its arm's colour.
_VARIANTS = {"_noisy": (0, (1, 2)), "_long": (0, (5, 1, 2, 1))}
_COLOURS = (GREEN, ORANGE, PURPLE, BLUE, SKY, INDIGO, OLIVE, WINE, VERMILION)
_DASHES = ("-", "--", "-.", ":", _LONG_DASH, _DASH_DOTS)
_MARKERS = "osD^vPX*<>hp"
# In inches: a column of a two-column article, and both.
COLUMN = 3.3
PAGE = 6.9
_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.4,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A class may be called $5.
}


@contextmanager
def styled() -> Iterator[None]:
    """Decorate a function that draws or saves, leaving the user's own settings alone."""
    with matplotlib.rc_context(_SETTINGS):
        yield


def line_style(arm: str) -> dict[str, Any]:
    """Return the colour and dashes of an arm that is drawn alone."""
    colour, dashes = _usual_line(arm) or (GREEN, _DASH_DOTS)
    return {"color": colour, "linestyle": dashes}


def line_styles(arms: Iterable[str], dashed: bool = True) -> dict[str, dict[str, Any]]:
    """Return a style for each arm of one plot. No two are alike, and the kit's arms keep their own.

    Without `dashed` all lines are solid, so the arms differ in colour and leave the dashes to the caller.
    """
    arms = list(dict.fromkeys(arms))
    lines: dict[str, Line] = {}
    for arm in arms:
        line = _usual_line(arm)
        if line and not dashed:
            line = (line[0], "-")
        if line and line not in lines.values():
            lines[arm] = line
    for arm in arms:
        if arm not in lines:
            lines[arm] = _least_used_line(list(lines.values()), _DASHES if dashed else ("-",))
    return {
        arm: {"color": lines[arm][0], "linestyle": lines[arm][1], "marker": marker, "markersize": 3}
        for arm, marker in zip(arms, cycle(_MARKERS), strict=False)
    }


def _usual_line(arm: str) -> Line | None:
    if arm in _LINES:
        return _LINES[arm]
    for suffix, dashes in _VARIANTS.items():
        base = arm.removesuffix(suffix)
        if base in _LINES:
            return _LINES[base][0], dashes
    return None


def _least_used_line(used: list[Line], all_dashes: tuple[Any, ...]) -> Line:
    colour_counts = Counter(colour for colour, _ in used)
    choices = [(colour, dashes) for dashes in all_dashes for colour in _COLOURS]
    return min(choices, key=lambda line: (used.count(line), colour_counts[line[0]]))


def panels(rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    """Return a figure and its (rows, columns) axes, each of `size` inches."""
    figure = Figure(figsize=(max(columns * size[0], 5.5), rows * size[1]), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def bare(axis: Any) -> None:
    """Remove ticks and frame from an axis that shows a picture, keeping its labels."""
    axis.set(xticks=[], yticks=[])
    axis.spines[:].set_visible(False)
