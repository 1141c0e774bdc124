"""Tables as CSV, Markdown and LaTeX, and figures as PNG and PDF. Users' text stays text in each."""

import html
import io
import re
import textwrap
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from tabulate import tabulate

from cbmlib.kit.support.files import atomic_write, write_text

NOTHING = "–"

_IN_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "↑": r"$^{\uparrow}$",
    "↓": r"$^{\downarrow}$",
    "–": "--",
    "“": "``",
    "”": "''",
}
# It needs no package, and uses booktabs and graphicx if they are loaded. It shrinks only to fit the line.
_LATEX_TABLE = r"""{comment}
\begin{{{environment}}}[tp]
\providecommand{{\toprule}}{{\hline}}\providecommand{{\midrule}}{{\hline}}
\providecommand{{\bottomrule}}{{\hline}}\providecommand{{\resizebox}}[3]{{#3}}
\caption{{{caption}}}
\label{{tab:{label}}}
\smallskip\centering\small\setlength{{\tabcolsep}}{{5pt}}
\setbox0=\hbox{{%
{tabular}}}\ifdim\wd0>\linewidth\resizebox{{\linewidth}}{{!}}{{\copy0}}\else\leavevmode\box0\fi
\end{{{environment}}}
"""
_LETTERS_IN_A_COLUMN = 54
_DPI = 150
_CAPTION_LETTERS_PER_INCH, _CAPTION_LINE_INCHES = 19, 0.108


@dataclass(frozen=True)
class Table:
    title: str
    description: str  # what a reader needs to understand the figures
    shown: pd.DataFrame  # as text
    numbers: pd.DataFrame | None = None  # behind the text, for the CSV
    typeset: pd.DataFrame | None = None  # its cells in LaTeX, where a paper prints it otherwise
    printed_description: str = ""  # and its description there

    def text(self, provenance: str = "") -> str:
        body = tabulate(self.shown.map(_one_line).to_numpy(), list(self.shown), disable_numparse=True)
        return f"\n{self.title}\n{body}\n{self.description} {provenance}".rstrip()

    def markdown(self, provenance: str = "") -> str:
        rows, header = self.shown.map(markdown_text).to_numpy(), list(map(markdown_text, self.shown))
        body = tabulate(rows, header, tablefmt="github", disable_numparse=True)
        title = f"**{markdown_text(self.title)}**\n\n" if self.title else ""
        return f"{title}{body}\n\n{markdown_prose(f'{self.description} {provenance}'.strip())}\n"

    def csv(self) -> str:
        frame = self.shown if self.numbers is None else self.numbers
        frame = frame.map(_never_a_formula).rename(columns=_never_a_formula)
        return str(frame.to_csv(index=False, float_format="%.6g", lineterminator="\n"))

    def latex(self, name: str, provenance: str = "") -> str:
        cells = self.shown.map(latex_text) if self.typeset is None else self.typeset
        plain = cells.replace(r"\\[a-z]+|[{}$^]", "", regex=True)
        width = sum(max(len(column), *map(len, plain[column]), 0) + 2 for column in plain)
        title = re.sub(r"^(Table|Figure) \d+: (.)", lambda match: match[2].upper(), self.title)
        caption = (
            f"{title}{'' if title.endswith('?') else '.'} {self.printed_description or self.description}"
        )
        return _LATEX_TABLE.format(
            comment="\n".join(f"% {line}" for line in textwrap.wrap(_one_line(provenance), 108)),
            environment="table*" if width > _LETTERS_IN_A_COLUMN else "table",
            caption=latex_text(re.sub(r'"([^"]*)"', r"“\1”", caption.replace("`", ""))),
            label=re.sub("[^A-Za-z0-9_]", "-", name),
            tabular=cells.rename(columns=latex_text).style.hide().to_latex(hrules=True),
        )

    def save(self, folder: Path, name: str, provenance: str = "") -> None:
        write_text(folder / f"{name}.csv", self.csv())
        write_text(folder / f"{name}.md", self.markdown(provenance))
        write_text(folder / f"{name}.tex", self.latex(name, provenance))


def save_figure(figure: Figure, folder: Path, name: str, caption: str = "") -> None:
    """The PNG has the caption under the picture. The PDF has it only as its subject."""
    for axis in figure.axes:  # A layout depends on where it starts, and showing the figure has moved that.
        if (place := axis.get_subplotspec()) and figure.get_layout_engine():
            axis.set_subplotspec(place)
    pixels = _rendered(figure)
    if caption:
        width = figure.get_figwidth()
        lines = textwrap.wrap(caption.replace("`", ""), int(width * _CAPTION_LETTERS_PER_INCH))
        below = Figure(figsize=(width, _CAPTION_LINE_INCHES * len(lines) + 0.1))
        below.text(0.02, 0.5, "\n".join(lines), va="center", fontsize=6.5, color="0.3", parse_math=False)
        below.set_layout_engine("none")
        pixels = np.vstack([pixels, _rendered(below)])
    with atomic_write(folder / f"{name}.png") as file:
        Image.fromarray(pixels).save(file, "png", dpi=(_DPI, _DPI))
    figure.set_layout_engine("none")  # The PNG has just laid it out, which is half of the work.
    with atomic_write(folder / f"{name}.pdf") as file:
        figure.savefig(file, format="pdf", metadata={"CreationDate": None, "Subject": caption})


def markdown_text(text: object) -> str:
    # An @ within a word is escaped too, or "mAP@0.5" becomes a mail link.
    return re.sub(r"([\\`*_\[\]|~$]|\b@)", r"\\\1", html.escape(_one_line(text), quote=False))


def markdown_prose(text: str) -> str:
    """Escape `text`, but keep its `commands` as code."""
    parts = re.split(r"(`[^`]+`)", _one_line(text))
    parts[::2] = map(markdown_text, parts[::2])  # Every second part is a command.
    return "".join(parts)


def latex_text(text: object) -> str:
    escaped = "".join(map(_spelled, _one_line(text)))
    return re.sub(r"(?<![^\s{}])-(?=\d)", "$-$", escaped)  # A hyphen that opens a number is a minus.


def _spelled(character: str) -> str:
    if character in _IN_LATEX:
        return _IN_LATEX[character]
    # pdflatex stops at characters that its default fonts lack.
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_latin = base.isascii() and ord(character) < 0x180
    has_known_accent = len(accents) < 2 and "\N{COMBINING OGONEK}" not in accents
    if (is_latin and has_known_accent) or character in "ßæÆøØœŒłŁ":
        return character
    return f"(U+{ord(character):04X})"


def _one_line(text: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", str(text))


def _never_a_formula(value: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value


def _rendered(figure: Figure) -> np.ndarray:
    buffer = io.BytesIO()
    # A user's matplotlibrc may crop what is saved.
    with matplotlib.rc_context({"savefig.bbox": "standard", "savefig.transparent": False}):
        figure.savefig(buffer, format="tiff", dpi=_DPI)
    return np.asarray(Image.open(buffer, formats=["TIFF"]).convert("RGB"))
