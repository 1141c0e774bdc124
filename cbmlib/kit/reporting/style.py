"""One look for every figure, and one colour-blind-safe colour for each regime."""

import textwrap
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's palette, and three of Paul Tol's muted one.
BLACK, ORANGE, SKY, GREEN, BLUE, VERMILION, PURPLE = (
    "#000000",
    "#E69F00",
    "#56B4E9",
    "#009E73",
    "#0072B2",
    "#D55E00",
    "#CC79A7",
)
INDIGO, OLIVE, WINE = "#332288", "#999933", "#882255"

_LONG_DASH, _DASH_DOTS = (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1))
_LINES: dict[str, tuple[str, Any]] = {
    "conventional": (BLACK, "-"),
    "no_pretraining": (BLACK, "-."),
    "cbs": (ORANGE, "-"),
    "lscl": (SKY, "-"),
    "lerac": (GREEN, "-"),
    "efficienttrain": (PURPLE, "-"),
    "cbm": (VERMILION, "-"),
    "linear_repeat": (VERMILION, "-"),
    "linear_repeat_released": (VERMILION, "--"),
    "constant": (OLIVE, "-"),
    "linear": (BLUE, "-"),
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
    "cbm_shifted": (BLUE, _LONG_DASH),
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
_COLOURS = (BLUE, GREEN, ORANGE, PURPLE, SKY, INDIGO, OLIVE, WINE, VERMILION)
_DASHES = ("-", "--", "-.", ":", _LONG_DASH, _DASH_DOTS)
_MARKERS = "osD^vPX*<>hp"
# In inches: a column of a two-column article, and both.
COLUMN, PAGE = 3.3, 6.9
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
_CAPTION_CHARACTERS_PER_INCH = 17


@contextmanager
def styled() -> Iterator[None]:
    """Decorate a function that draws or saves, leaving the user's own settings alone."""
    with matplotlib.rc_context(_SETTINGS):
        yield


def line_style(arm: str) -> dict[str, Any]:
    for suffix, dashes in _VARIANTS.items():
        if arm.endswith(suffix) and arm not in _LINES:
            return line_style(arm.removesuffix(suffix)) | {"linestyle": dashes}
    others = (ORANGE, SKY, GREEN, BLUE, PURPLE, INDIGO, OLIVE, WINE)
    colour, dashes = _LINES.get(arm) or (others[zlib.crc32(arm.encode()) % len(others)], _DASH_DOTS)
    return {"color": colour, "linestyle": dashes}


def line_styles(arms: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return a style for each arm of one plot. No two are alike, and the kit's arms keep their own."""

    def is_the_kits(arm: str) -> bool:
        return any(arm.removesuffix(suffix) in _LINES for suffix in _VARIANTS)

    markers = dict(zip(dict.fromkeys(arms), cycle(_MARKERS), strict=False))
    lines: dict[str, tuple[str, Any]] = {}
    for arm in sorted(markers, key=lambda arm: not is_the_kits(arm)):
        line = tuple(line_style(arm).values())
        if not is_the_kits(arm) or line in lines.values():
            colours, taken = Counter(colour for colour, _ in lines.values()), Counter(lines.values())
            choices = [(colour, dashes) for dashes in _DASHES for colour in _COLOURS]
            line = min(choices, key=lambda choice: (taken[choice], colours[choice[0]]))
        lines[arm] = line
    return {
        arm: {"color": lines[arm][0], "linestyle": lines[arm][1], "marker": marker, "markersize": 3}
        for arm, marker in markers.items()
    }


def panels(
    rows: int, columns: int, size: tuple[float, float], caption: str = ""
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its (rows, columns) axes, each of `size` inches, above `caption`."""
    width = max(columns * size[0], 5.5)
    lines = textwrap.wrap(caption, int(width * _CAPTION_CHARACTERS_PER_INCH))
    figure = Figure(figsize=(width, rows * size[1] + 0.12 * len(lines)), layout="constrained")
    if lines:
        figure.supxlabel("\n".join(lines), fontsize=7, color="0.3")
    return figure, figure.subplots(rows, columns, squeeze=False)


def bare(axis: Any) -> None:
    """Remove ticks and frame from an axis that shows a picture, keeping its labels."""
    axis.set(xticks=[], yticks=[])
    axis.spines[:].set_visible(False)
