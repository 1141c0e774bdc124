"""One look for every figure, and one colour-blind-safe colour for each regime."""

import io
import textwrap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from cbmlib.kit.support.files import atomic_write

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

_LINES = {
    "conventional": (BLACK, "-"),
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
}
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


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    figure: Figure

    def png(self, dpi: int = 150) -> bytes:
        buffer = io.BytesIO()
        with styled():
            self.figure.savefig(buffer, format="png", dpi=dpi)
        return buffer.getvalue()

    def save(self, folder: Path) -> None:
        with atomic_write(folder / f"{self.name}.png") as file:
            file.write(self.png())
        with styled(), atomic_write(folder / f"{self.name}.pdf") as file:
            self.figure.savefig(file, format="pdf", metadata={"CreationDate": None})

    def _repr_png_(self) -> bytes:
        return self.png(dpi=100)


def line_style(arm: str) -> dict[str, Any]:
    others = (ORANGE, SKY, GREEN, BLUE, PURPLE, INDIGO, OLIVE, WINE)
    colour, dashes = _LINES.get(arm) or (
        others[zlib.crc32(arm.encode()) % len(others)],
        (0, (4, 1, 1, 1, 1, 1)),
    )
    return {"color": colour, "linestyle": dashes}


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
