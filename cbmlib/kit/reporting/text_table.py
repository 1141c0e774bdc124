"""A table of text, and its forms. Whatever a cell holds stays text in each of them."""

import html
import re
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cbmlib.kit.reporting.latex import Entry, Typeset, one_line, table_source
from cbmlib.kit.support.files import write_text

NOTHING = "–"


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    frame: pd.DataFrame | None = None  # the numbers behind the text, for the CSV
    keys: int = 1  # leading columns that name a row
    typeset: Typeset | None = None  # its form in a paper, where that is another

    def text(self) -> str:
        lines = [[one_line(cell) for cell in line] for line in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        to_the_left = [f"{{:<{width + 1}}}".format for width in widths]
        body = pd.DataFrame(lines).to_string(index=False, header=False, formatters=to_the_left)
        return "\n".join(["", self.title, *map(str.rstrip, body.split("\n")), self.caption])

    def markdown(self) -> str:
        header, *rows = [
            "| " + " | ".join(map(markdown_text, line)) + " |" for line in (self.header, *self.rows)
        ]
        rule = "|" + " --- |" * len(self.header)
        return "\n".join(
            [
                f"**{markdown_text(self.title)}**",
                "",
                header,
                rule,
                *rows,
                "",
                markdown_prose(self.caption),
                "",
            ]
        )

    def html(self) -> str:
        """Return the bare <table>."""
        frame = pd.DataFrame(self.rows, columns=self.header)
        with pd.option_context("display.max_colwidth", None):
            return str(frame.to_html(index=False, border=0, justify="left"))

    def latex(self) -> str:
        if self.typeset:
            return table_source(self.name, self.title, self.typeset)
        table = self.without_constant_keys()
        rows = [[Entry(cell) for cell in row] for row in table.rows]
        plain = Typeset(table.caption, [("", heading) for heading in table.header], rows, table.keys)
        return table_source(self.name, self.title, plain)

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

    def without_constant_keys(self) -> "Table":
        """Move what all rows share, such as their model, to the caption."""
        constant = [i for i in range(self.keys - 1) if len({row[i] for row in self.rows}) == 1]
        if not constant:
            return self
        header, *rows = [
            [cell for i, cell in enumerate(line) if i not in constant] for line in (self.header, *self.rows)
        ]
        caption = f"{', '.join(self.rows[0][i] for i in constant)}. {self.caption}"
        return replace(self, caption=caption, header=header, rows=rows, keys=self.keys - len(constant))

    def _repr_html_(self) -> str:
        parts = f"<b>{html.escape(self.title)}</b>{self.html()}<p>{html_prose(self.caption)}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'

    def __repr__(self) -> str:
        return self.text()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(one_line(text), quote=False))


def markdown_prose(text: str) -> str:
    """Escape `text`, but keep its `commands` as code."""
    parts = re.split(r"(`[^`]+`)", one_line(text))
    return "".join(part if number % 2 else markdown_text(part) for number, part in enumerate(parts))


def html_prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


def _never_a_formula(value: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )
