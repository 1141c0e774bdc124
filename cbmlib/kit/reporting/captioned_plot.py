"""A figure with its name and caption, and its forms: PNG, PDF and LaTeX."""

import io
import os
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cbmlib.kit.reporting.latex import caption_and_label, comment_lines
from cbmlib.kit.reporting.style import COLUMN, PAGE, styled
from cbmlib.kit.support.files import atomic_write

# Of the caption's type, in inches.
_LETTER_WIDTH = 1 / 19
_LINE_HEIGHT = 0.108


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    figure: Figure
    description: str = ""  # what a reader needs to understand it
    title: str = ""
    provenance: str = ""  # where its figures come from
    saved_as: list[Path] = field(default_factory=list, compare=False, repr=False)  # its PNG files so far

    @property
    def caption(self) -> str:
        """It stands under the picture in a PNG. A PDF leaves it to the paper, and has it as its subject."""
        return f"{self.description} {self.provenance}".strip()

    @property
    def dpi(self) -> int:
        return 200 if self.figure.get_figwidth() <= PAGE and self.caption else 150

    def png(self, dpi: int = 150, stamp: str = "") -> bytes:
        pixels = _rendered(self.figure, dpi)
        if self.caption:
            below = _text_figure(self.caption.replace("`", ""), self.figure.get_figwidth())
            pixels = np.vstack([pixels, _rendered(below, dpi)])
        notes = PngInfo()
        notes.add_text("Comment", stamp)
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "png", dpi=(dpi, dpi), pnginfo=notes)
        return buffer.getvalue()

    def is_saved(self, folder: Path, stamp: str) -> bool:
        """Say whether both files carry `stamp`, a digest of all that they are drawn from."""
        paths = [folder / f"{self.name}.{suffix}" for suffix in ("png", "pdf")]
        return bool(stamp) and all(path.is_file() and stamp.encode() in path.read_bytes() for path in paths)

    def save(self, folder: Path, stamp: str = "") -> None:
        self.saved_as.append(folder / f"{self.name}.png")
        if self.is_saved(folder, stamp):
            return
        with atomic_write(folder / f"{self.name}.png") as file:
            file.write(self.png(self.dpi, stamp))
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
        lines = [
            *comment_lines(self.provenance),
            rf"\begin{{{environment}}}[t]",
            rf"\includegraphics[width=\linewidth]{{{self.name}.pdf}}",
            *caption_and_label("fig", self.name, self.title, self.description),
            rf"\end{{{environment}}}",
        ]
        return "\n".join(lines) + "\n"

    def _repr_png_(self) -> bytes:
        # Nobody watches a headless notebook, so it takes the saved picture at whatever size that has.
        if os.environ.get("CBM_HEADLESS") and self.saved_as:
            return self.saved_as[-1].read_bytes()
        return self.png(dpi=140 if self.caption else 100)


def _text_figure(text: str, width: float) -> Figure:
    lines = textwrap.wrap(text, int(width / _LETTER_WIDTH))
    figure = Figure(figsize=(width, _LINE_HEIGHT * len(lines) + 0.1))
    figure.text(0.02, 0.5, "\n".join(lines), va="center", fontsize=6.5, color="0.3", parse_math=False)
    return figure


def _rendered(figure: Figure, dpi: int) -> np.ndarray:
    buffer = io.BytesIO()
    # A user's matplotlibrc may crop what is saved.
    with styled(), matplotlib.rc_context({"savefig.bbox": "standard", "savefig.transparent": False}):
        figure.savefig(buffer, format="tiff", dpi=dpi)
    return np.asarray(Image.open(buffer, formats=["TIFF"]).convert("RGB"))
