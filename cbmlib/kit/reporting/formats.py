"""A table of text, and its forms. Whatever a cell holds stays text in each of them."""

import html
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cbmlib.kit.support.files import write_text

_LATEX = {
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
    "–": "--",
}
# With booktabs and graphicx the table looks its best; these let it compile without them.
_LATEX_FALLBACKS = (
    r"\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}"
    r"\providecommand{\bottomrule}{\hline}\providecommand{\resizebox}[3]{#3}"
)
_LATEX_FITTING_CHARACTERS = 70


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    frame: pd.DataFrame | None = None  # the numbers behind the text, for the CSV

    def text(self) -> str:
        widths = self._widths()
        lines = [self.header, ["-" * width for width in widths], *self.rows]
        body = [
            "  ".join(_one_line(c).ljust(w) for c, w in zip(line, widths, strict=True)).rstrip()
            for line in lines
        ]
        return "\n".join(["", self.title, *body, self.caption])

    def markdown(self) -> str:
        header, *rows = [
            "| " + " | ".join(map(markdown_text, line)) + " |" for line in (self.header, *self.rows)
        ]
        rule = "|" + " --- |" * len(self.header)
        return "\n".join(
            [f"**{markdown_text(self.title)}**", "", header, rule, *rows, "", markdown_text(self.caption), ""]
        )

    def latex(self) -> str:
        header, *rows = [" & ".join(map(latex_text, line)) + r" \\" for line in (self.header, *self.rows)]
        tabular = [rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", r"\toprule", header, r"\midrule", *rows]
        tabular += [r"\bottomrule", r"\end{tabular}"]
        if sum(self._widths()) + 2 * len(self.header) > _LATEX_FITTING_CHARACTERS:
            tabular = [r"\resizebox{\linewidth}{!}{%", *tabular, "}"]
        title = re.sub(r"^(Table|Figure) \d+: (.)", lambda match: match[2].upper(), self.title).rstrip(".")
        title += "" if title.endswith("?") else "."
        caption = rf"\caption{{{latex_text(title)} {latex_text(self.caption)}}}"
        return "\n".join(
            [r"\begin{table}", _LATEX_FALLBACKS, r"\centering\small", caption, *tabular, r"\end{table}", ""]
        )

    def csv(self) -> str:
        frame = pd.DataFrame(self.rows, columns=self.header) if self.frame is None else self.frame
        return str(
            frame.map(_never_a_formula)
            .rename(columns=_never_a_formula)
            .to_csv(index=False, float_format="%.6g", lineterminator="\n")
        )

    def save(self, folder: Path) -> None:
        for suffix, text in (("csv", self.csv()), ("md", self.markdown()), ("tex", self.latex())):
            write_text(folder / f"{self.name}.{suffix}", text)

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = row(self.header, "th") + "".join(row(cells, "td") for cells in self.rows)
        parts = f"<b>{html.escape(self.title)}</b><table>{body}</table><p>{html.escape(self.caption)}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'

    def __repr__(self) -> str:
        return self.text()

    def _widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(_one_line(text), quote=False))


def latex_text(text: str) -> str:
    def spelled(character: str) -> str:
        # pdflatex stops at characters that its default fonts lack.
        base, *accents = list(unicodedata.normalize("NFD", character))
        known = (
            base.isascii()
            and len(accents) < 2
            and "\N{COMBINING OGONEK}" not in accents
            and ord(character) < 0x180
        )
        return character if known or character in "ßæÆøØœŒłŁ" else f"(U+{ord(character):04X})"

    return "".join(_LATEX.get(character) or spelled(character) for character in _one_line(text))


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _never_a_formula(value: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )
