"""LaTeX for a one- or two-column paper. It needs no package, and uses booktabs and graphicx if loaded."""

import re
import textwrap
import unicodedata
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

_SPELLED = {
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
_FALLBACKS = (
    r"\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}"
    r"\providecommand{\bottomrule}{\hline}\providecommand{\resizebox}[3]{#3}"
)
# In characters of \small type.
_COLUMN = 54
_PAGE = 108
_LONGEST_LINE = 44


class Heading(NamedTuple):
    text: str
    group: str = ""  # a heading above it, which neighbours may share


class Entry(NamedTuple):
    text: str
    bold: bool = False
    mark: str = ""  # set after the text, outside the column's width


@dataclass(frozen=True)
class Typeset:
    """A table as a paper prints it."""

    caption: str
    header: list[Heading]
    rows: list[list[Entry]]
    keys: int  # leading columns that name a row; all but the last are printed once for a group of rows
    centred: bool = False


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def latex_text(text: str) -> str:
    escaped = "".join(map(_spelled, one_line(text)))
    # A hyphen that opens a number is a minus.
    return re.sub(r"(?<![^\s{}])-(?=\d)", "$-$", escaped)


def caption_and_label(kind: str, name: str, title: str, caption: str) -> list[str]:
    # The paper that takes it has its own numbering.
    title = re.sub(r"^(Table|Figure) \d+: (.)", lambda match: match[2].upper(), title)
    if title and not title.endswith((".", "?")):
        title += "."
    text = f"{title} {caption}".replace("`", "").strip()
    text = re.sub(r'"([^"]*)"', r"“\1”", text)
    label = re.sub("[^A-Za-z0-9_]", "-", name)
    return [rf"\caption{{{latex_text(text)}}}", rf"\label{{{kind}:{label}}}"]


def comment_lines(text: str) -> list[str]:
    lines = textwrap.wrap(one_line(text), 108, break_long_words=False, break_on_hyphens=False)
    return [f"% {line}" for line in lines]


def table_source(name: str, title: str, table: Typeset, comment: str) -> str:
    width = _width(table)
    environment = "table*" if width > _COLUMN else "table"
    size = r"\footnotesize" if width > _PAGE else r"\small"
    lines = [
        *comment_lines(comment),
        rf"\begin{{{environment}}}[tp]",
        _FALLBACKS,
        *caption_and_label("tab", name, title, table.caption),
        rf"\smallskip\centering{size}\setlength{{\tabcolsep}}{{5pt}}",
        r"\setbox0=\hbox{%",
        rf"\begin{{tabular}}{{{_alignments(table)}}}",
        r"\toprule",
        *_heading(table),
        *_body(table),
        r"\bottomrule",
        r"\end{tabular}",
        # Shrunk only where it is wider than the line, whatever the page.
        r"}\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\copy0}\else\leavevmode\box0\fi",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _spelled(character: str) -> str:
    if character in _SPELLED:
        return _SPELLED[character]
    # pdflatex stops at characters that its default fonts lack.
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_latin = base.isascii() and ord(character) < 0x180
    has_known_accent = len(accents) < 2 and "\N{COMBINING OGONEK}" not in accents
    if (is_latin and has_known_accent) or character in "ßæÆøØœŒłŁ":
        return character
    return f"(U+{ord(character):04X})"


def _longest_text(table: Typeset, column: int) -> int:
    texts = [table.header[column].text, *(row[column].text for row in table.rows)]
    return max(map(len, texts))


def _width(table: Typeset) -> int:
    """Return the table's width in characters, with two between columns."""
    total = 0
    for group, columns in groupby(range(len(table.header)), lambda column: table.header[column].group):
        below = sum(min(_longest_text(table, column), _LONGEST_LINE) + 2 for column in columns)
        total += max(len(group) + 2, below)
    return total


def _alignments(table: Typeset) -> str:
    alignments = []
    for column in range(len(table.header)):
        if _longest_text(table, column) > _LONGEST_LINE:
            alignments.append(rf"p{{{_LONGEST_LINE * 0.4:g}em}}")
        elif table.centred and column >= table.keys:
            alignments.append("c")
        else:
            alignments.append("l")
    return "".join(alignments)


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _heading(table: Typeset) -> list[str]:
    own = _line([latex_text(heading.text) for heading in table.header])
    if not any(heading.group for heading in table.header):
        return [own]
    groups = [
        rf"\multicolumn{{{len(list(headings))}}}{{c}}{{{latex_text(group)}}}"
        for group, headings in groupby(table.header, lambda heading: heading.group)
    ]
    return [_line(groups), own]


def _body(table: Typeset) -> list[str]:
    shared = max(table.keys - 1, 0)
    lines = []
    for _, rows in groupby(table.rows, lambda row: row[:shared]):
        lines.append(r"\midrule")
        for number, row in enumerate(rows):
            cells = [_entry_source(entry) for entry in row]
            if number > 0:
                cells[:shared] = [""] * shared
            lines.append(_line(cells))
    return lines


def _entry_source(entry: Entry) -> str:
    source = latex_text(entry.text)
    if entry.bold:
        source = rf"\textbf{{{source}}}"
    if entry.mark:
        source += rf"\rlap{{{latex_text(entry.mark)}}}"
    return source
