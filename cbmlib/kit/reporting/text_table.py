"""A table of text, and its forms. Whatever a cell holds stays text in each of them."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from cbmlib.kit.reporting.latex import Entry, Heading, Typeset, one_line, table_source
from cbmlib.kit.support.files import write_text

NOTHING = "–"


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    description: str  # what a reader needs to understand the figures
    header: list[str]
    rows: list[list[str]]
    frame: pd.DataFrame | None = None  # the numbers behind the text, for the CSV
    keys: int = 1  # leading columns that name a row
    typeset: Typeset | None = None  # its form in a paper, where that is another
    provenance: str = ""  # where the figures come from

    @property
    def caption(self) -> str:
        return f"{self.description} {self.provenance}".strip()

    def text(self) -> str:
        return "\n".join(["", self.title, self._tabulated("simple", one_line, align="left"), self.caption])

    def markdown(self) -> str:
        parts = [f"**{markdown_text(self.title)}**"] if self.title else []
        parts += [self._tabulated("github", markdown_text), markdown_prose(self.caption)]
        return "\n\n".join(parts) + "\n"

    def html(self) -> str:
        """Return the bare <table>."""
        return self._tabulated("html", one_line)  # This format escapes by itself.

    def latex(self) -> str:
        if self.typeset:
            return table_source(self.name, self.title, self.typeset, comment=self.caption)
        table = self.without_constant_keys()
        header = [Heading(text) for text in table.header]
        rows = [[Entry(cell) for cell in row] for row in table.rows]
        plain = Typeset(table.description, header, rows, table.keys)
        return table_source(self.name, self.title, plain, comment=self.provenance)

    def csv(self) -> str:
        frame = pd.DataFrame(self.rows, columns=self.header) if self.frame is None else self.frame
        frame = frame.map(_never_a_formula).rename(columns=_never_a_formula)
        return str(frame.to_csv(index=False, float_format="%.6g", lineterminator="\n"))

    def save(self, folder: Path) -> None:
        for suffix, text in (("csv", self.csv()), ("md", self.markdown()), ("tex", self.latex())):
            write_text(folder / f"{self.name}.{suffix}", text)

    def without_constant_keys(self) -> "Table":
        """Move what all rows share, such as their model, to the description."""
        constant = [key for key in range(self.keys - 1) if len({row[key] for row in self.rows}) == 1]
        if not constant:
            return self

        def shortened(line: list[str]) -> list[str]:
            return [cell for column, cell in enumerate(line) if column not in constant]

        shared = ", ".join(self.rows[0][key] for key in constant)
        return replace(
            self,
            description=f"{shared}. {self.description}",
            header=shortened(self.header),
            rows=[shortened(row) for row in self.rows],
            keys=self.keys - len(constant),
        )

    def _tabulated(self, form: str, escape: Callable[[str], str], align: str | None = None) -> str:
        rows = [list(map(escape, row)) for row in self.rows]
        header = list(map(escape, self.header))
        return str(tabulate(rows, header, tablefmt=form, disable_numparse=True, stralign=align))

    def _repr_html_(self) -> str:
        parts = f"<b>{html.escape(self.title)}</b>{self.html()}<p>{html_prose(self.caption)}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'

    def __repr__(self) -> str:
        return self.text()


def markdown_text(text: str) -> str:
    # An @ within a word is escaped too, or "mAP@0.5" becomes a mail link.
    return re.sub(r"([\\`*_\[\]|~$]|\b@)", r"\\\1", html.escape(one_line(text), quote=False))


def markdown_prose(text: str) -> str:
    """Escape `text`, but keep its `commands` as code."""
    parts = re.split(r"(`[^`]+`)", one_line(text))
    parts[::2] = map(markdown_text, parts[::2])  # Every second part is a command.
    return "".join(parts)


def html_prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


def _never_a_formula(value: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
