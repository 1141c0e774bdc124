"""One look for every figure, and one colour-blind-safe colour for each regime."""

import io
import os
import textwrap
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cbmlib.kit.reporting.latex import caption_and_label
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


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    figure: Figure
    caption: str = ""  # under the picture in a PNG; a PDF leaves it to the paper, and has it as its subject
    title: str = ""
    saved_as: list[Path] = field(default_factory=list, compare=False, repr=False)  # its PNG files so far

    @property
    def dpi(self) -> int:
        return 200 if self.figure.get_figwidth() <= PAGE and self.caption else 150

    def png(self, dpi: int = 150) -> bytes:
        return self._png(dpi, "")

    def is_saved(self, folder: Path, stamp: str) -> bool:
        """Say whether both files carry `stamp`, a digest of all that they are drawn from."""
        paths = [folder / f"{self.name}.{suffix}" for suffix in ("png", "pdf")]
        return bool(stamp) and all(path.is_file() and stamp.encode() in path.read_bytes() for path in paths)

    def save(self, folder: Path, stamp: str = "") -> None:
        self.saved_as.append(folder / f"{self.name}.png")
        if self.is_saved(folder, stamp):
            return
        with atomic_write(folder / f"{self.name}.png") as file:
            file.write(self._png(self.dpi, stamp))
        about = {"Title": self.title, "Subject": self.caption, "Keywords": stamp}
        metadata = {"CreationDate": None} | {name: text for name, text in about.items() if text}
        # The PNG has just laid it out, which is half of the work.
        engine = self.figure.get_layout_engine()
        try:
            self.figure.set_layout_engine("none")
            with styled(), atomic_write(folder / f"{self.name}.pdf") as file:
                self.figure.savefig(file, format="pdf", metadata=metadata)
        finally:
            self.figure.set_layout_engine(engine)

    def latex(self) -> str:
        """Return a figure environment that shows the PDF, with its caption and label. It needs graphicx."""
        environment = "figure*" if self.figure.get_figwidth() > COLUMN else "figure"
        graphic = rf"\includegraphics[width=\linewidth]{{{self.name}.pdf}}"
        lines = [
            rf"\begin{{{environment}}}[t]",
            graphic,
            *caption_and_label("fig", self.name, self.title, self.caption),
        ]
        return "\n".join([*lines, rf"\end{{{environment}}}", ""])

    def _png(self, dpi: int, stamp: str) -> bytes:
        parts, width = [_rendered(self.figure, dpi)], self.figure.get_figwidth()
        if lines := textwrap.wrap(self.caption.replace("`", ""), int(width * 19)):
            below = Figure(figsize=(width, 0.108 * len(lines) + 0.1))
            below.text(0.02, 0.5, "\n".join(lines), va="center", fontsize=6.5, color="0.3", parse_math=False)
            parts.append(_rendered(below, dpi))
        buffer, notes = io.BytesIO(), PngInfo()
        notes.add_text("Comment", stamp)
        Image.fromarray(np.vstack(parts)).save(buffer, "png", dpi=(dpi, dpi), pnginfo=notes)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        # Nobody watches a headless notebook, so it takes the saved picture at whatever size that has.
        if os.environ.get("CBM_HEADLESS") and self.saved_as:
            return self.saved_as[-1].read_bytes()
        return self.png(dpi=140 if self.caption else 100)


def _rendered(figure: Figure, dpi: int) -> np.ndarray:
    buffer = io.BytesIO()
    # A user's matplotlibrc may crop what is saved.
    with styled(), matplotlib.rc_context({"savefig.bbox": "standard", "savefig.transparent": False}):
        figure.savefig(buffer, format="tiff", dpi=dpi)
    return np.asarray(Image.open(buffer, formats=["TIFF"]).convert("RGB"))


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
