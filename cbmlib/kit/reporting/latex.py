"""LaTeX for a one- or two-column paper. It needs no package, and uses booktabs and graphicx if loaded."""

import re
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
_COLUMN, _PAGE, _LONGEST_LINE = 54, 108, 44


class Entry(NamedTuple):
    text: str
    bold: bool = False
    mark: str = ""  # set after the text, outside the column's width


@dataclass(frozen=True)
class Typeset:
    """A table as a paper prints it."""

    caption: str
    header: list[tuple[str, str]]  # a heading that neighbours may share, and the column's own
    rows: list[list[Entry]]
    keys: int  # leading columns that name a row; all but the last are printed once for a group of rows
    centred: bool = False


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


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

    escaped = "".join(_SPELLED.get(character) or spelled(character) for character in one_line(text))
    return re.sub(r"(?<![^\s{}])-(?=\d)", "$-$", escaped)


def caption_and_label(kind: str, name: str, title: str, caption: str) -> list[str]:
    title = re.sub(r"^(Table|Figure) \d+: (.)", lambda match: match[2].upper(), title).rstrip(".")
    title += "" if title.endswith("?") or not title else "."
    text = re.sub(r'"([^"]*)"', r"“\1”", f"{title} {caption}".replace("`", "")).strip()
    return [rf"\caption{{{latex_text(text)}}}", rf"\label{{{kind}:{re.sub('[^A-Za-z0-9_]', '-', name)}}}"]


def table_source(name: str, title: str, table: Typeset) -> str:
    widths = [
        max([len(own), *(len(row[index].text) for row in table.rows)])
        for index, (_, own) in enumerate(table.header)
    ]
    groups = groupby(zip(table.header, widths, strict=True), lambda column: column[0][0])
    width = sum(
        max(len(shared) + 2, sum(min(w, _LONGEST_LINE) + 2 for _, w in some)) for shared, some in groups
    )
    columns = "".join(
        rf"p{{{_LONGEST_LINE * 0.4:g}em}}"
        if size > _LONGEST_LINE
        else "lc"[table.centred and index >= table.keys]
        for index, size in enumerate(widths)
    )
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *_heading(table), *_body(table)]
    lines += [r"\bottomrule", r"\end{tabular}"]
    # Shrunk only where it is wider than the line, whatever the page.
    fitted = [
        r"\setbox0=\hbox{%",
        *lines,
        r"}\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\copy0}\else\leavevmode\box0\fi",
    ]
    environment = "table*" if width > _COLUMN else "table"
    size = r"\footnotesize" if width > _PAGE else r"\small"
    return "\n".join(
        [
            rf"\begin{{{environment}}}[tp]",
            _FALLBACKS,
            *caption_and_label("tab", name, title, table.caption),
            rf"\smallskip\centering{size}\setlength{{\tabcolsep}}{{5pt}}",
            *fitted,
            rf"\end{{{environment}}}",
            "",
        ]
    )


def _heading(table: Typeset) -> list[str]:
    shared = [
        rf"\multicolumn{{{len(list(group))}}}{{c}}{{{latex_text(heading)}}}"
        for heading, group in groupby(table.header, lambda column: column[0])
    ]
    own = [latex_text(text) for _, text in table.header]
    lines = [shared, own] if any(heading for heading, _ in table.header) else [own]
    return [" & ".join(line) + r" \\" for line in lines]


def _body(table: Typeset) -> list[str]:
    def source(entry: Entry) -> str:
        text = rf"\textbf{{{latex_text(entry.text)}}}" if entry.bold else latex_text(entry.text)
        return text + (rf"\rlap{{{latex_text(entry.mark)}}}" if entry.mark else "")

    lines, shared = [], max(table.keys - 1, 0)
    for _, group in groupby(table.rows, lambda row: row[:shared]):
        lines.append(r"\midrule")
        for number, row in enumerate(group):
            blank = shared if number else 0
            lines.append(" & ".join([""] * blank + [source(entry) for entry in row[blank:]]) + r" \\")
    return lines
