"""A document of text, tables and plots, as Markdown and as one self-contained HTML page."""

import base64
import html
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Union

from PIL import Image

from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.text_table import Table, html_prose, markdown_prose, markdown_text

# CSS pixels to a figure's inch: at most, and at least, where its smallest type is still 8 px high.
_LARGEST, _SMALLEST = 135, 90
_VERDICTS = ("supported", "contradicted", "inconclusive", "no verdict")
_STYLE = """
:root { color-scheme: light }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 1rem auto; padding: 0 1rem;
  color: #1a1a1a; background: #fff; overflow-wrap: break-word }
h1 { font-size: 1.6rem; line-height: 1.2; margin: 0 0 .5rem }
h2 { font-size: 1.2rem; margin: 2rem 0 .5rem; padding-top: .7rem; border-top: 1px solid #ccc }
p, ul { margin: .5rem 0 } ul { padding-left: 1.2rem } a { color: #005a8d } nav ul { columns: 26rem }
code { font-size: .92em; background: #f1f1f1; padding: 0 .2em; overflow-wrap: anywhere }
.row { display: flex; flex-wrap: wrap; gap: 0 2rem; align-items: flex-start }
.row > * { flex: 1 1 24rem; min-width: 0 } .row > figure { flex: 0 1 auto }
figure { margin: .7rem 0; max-width: 100% } img { display: block; width: 100%; height: auto }
figcaption, .note { font-size: 13px; color: #505050; margin: .3rem 0 } .title { font-weight: 600 }
.scroll { overflow-x: auto } .cue { display: none; font-size: 13px; color: #005a8d; text-align: right }
.wide > .cue { display: block } .wide > .scroll { box-shadow: 7px 0 5px -5px #888 }
table { border-collapse: separate; border-spacing: 0; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: left; vertical-align: top; border-bottom: 1px solid #ddd }
th { border-bottom: 2px solid #222; vertical-align: bottom } td { white-space: nowrap }
.prose td { white-space: normal }
tr > :first-child { position: sticky; left: 0; background: #fff; padding-left: 0; white-space: normal;
  min-width: 6rem }
.wide tr > :first-child { border-right: 1px solid #ddd }
.supported, .contradicted { font-weight: 700 } .supported { color: #00694c } .contradicted { color: #a33f00 }
summary { cursor: pointer; color: #005a8d; margin: .4rem 0 }
@media (max-width: 40rem) {
  body { font-size: 14px } h1 { font-size: 1.3rem } table { font-size: 12.5px }
  th, td { padding: .2rem .3rem }
  .prose td:nth-child(2)::after { content: ":" } .prose thead { display: none }
  .prose tr { display: block; border-bottom: 1px solid #ddd; padding: .3rem 0 }
  .prose td { display: inline; border: 0; padding: 0 .4rem 0 0 }
  .prose tr > :first-child { display: block; position: static; font-weight: 600 }
}
"""
# Marks what is cut off, whenever its size changes or its fold opens.
_SCRIPT = """
const watcher = new ResizeObserver(boxes => boxes.forEach(({target}) =>
  target.parentElement.classList.toggle("wide", target.scrollWidth > target.clientWidth + 1)));
document.querySelectorAll(".scroll").forEach(box => watcher.observe(box));
"""


@dataclass(frozen=True)
class Heading:
    name: str  # of its anchor
    text: str


@dataclass(frozen=True)
class Items:
    texts: list[str]


@dataclass(frozen=True)
class Picture:
    """A PNG in the document's folder."""

    name: str
    title: str
    caption: str = ""
    inches: tuple[float, float] | None = None  # of the picture above any caption that the file holds

    @classmethod
    def of(cls, plot: Plot) -> "Picture":
        return cls(
            plot.name, plot.title, plot.caption, (plot.figure.get_figwidth(), plot.figure.get_figheight())
        )


@dataclass(frozen=True)
class Fold:
    summary: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class SideBySide:
    blocks: Sequence["Block"]


class Contents:
    """Links to the headings."""


Block = Union[str, Heading, Items, Picture, Fold, SideBySide, Contents, Table, list["Block"]]  # noqa: UP007


def as_markdown(title: str, blocks: Sequence[Block]) -> str:
    def text(block: Block) -> str:
        match block:
            case str():
                return markdown_prose(block) + "\n"
            case Heading():
                return f'<a id="{html.escape(block.name)}"></a>\n\n## {markdown_text(block.text)}\n'
            case Items():
                return "".join(f"- {markdown_prose(item)}\n" for item in block.texts)
            case Contents():
                return "".join(f"- [{markdown_text(h.text)}](<#{h.name}>)\n" for h in _headings(blocks))
            case Picture():
                return (
                    f"![{markdown_text(block.title)}](<{block.name}.png>)\n\n{markdown_text(block.title)}.\n"
                )
            case Table():
                return block.without_constant_keys().markdown().removeprefix("****\n\n")
            case Fold():
                return _folded(block.summary, f"\n\n{text(list(block.blocks))}\n") + "\n"
            case SideBySide():
                return text(list(block.blocks))
        return "\n".join(map(text, block))

    return f"# {markdown_text(title)}\n\n{text(list(blocks))}"


def as_html(title: str, blocks: Sequence[Block], folder: Path) -> str:
    def markup(block: Block) -> str:
        match block:
            case str():
                return f"<p>{html_prose(block)}</p>"
            case Heading():
                return f'<h2 id="{html.escape(block.name)}">{html.escape(block.text)}</h2>'
            case Items():
                return f"<ul>{''.join(f'<li>{html_prose(item)}</li>' for item in block.texts)}</ul>"
            case Contents():
                links = (
                    f'<li><a href="#{html.escape(h.name)}">{html.escape(h.text)}</a></li>'
                    for h in _headings(blocks)
                )
                return (
                    f'<nav aria-label="Contents"><p class="title">Contents</p><ul>{"".join(links)}</ul></nav>'
                )
            case Picture():
                return _figure(block, folder)
            case Table():
                return _table(block)
            case Fold():
                return _folded(block.summary, markup(list(block.blocks)))
            case SideBySide():
                return f'<div class="row">{"".join(map(markup, block.blocks))}</div>'
        return "<div>" + "\n".join(map(markup, block)) + "</div>"

    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style></head><body>\n"
        f"<h1>{html.escape(title)}</h1>\n{markup(list(blocks))}\n<script>{_SCRIPT}</script></body></html>\n"
    )


def _headings(blocks: Sequence[Block]) -> list[Heading]:
    return [block for block in blocks if isinstance(block, Heading)]


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{html.escape(summary)}</summary>{content}</details>"


def _scrolling(content: str) -> str:
    return (
        f'<div class="cue">Scroll sideways for more →</div><div class="scroll" tabindex="0">{content}</div>'
    )


def _table(table: Table) -> str:
    """One first column names the row, and stays in view."""
    table = table.without_constant_keys()
    header, *rows = [
        [", ".join(line[: table.keys]), *line[table.keys :]] for line in (table.header, *table.rows)
    ]
    content = replace(table, header=header, rows=rows).html()
    for verdict in _VERDICTS:
        content = content.replace(
            f"<td>{verdict}</td>", f'<td class="{verdict.replace(" ", "-")}">{verdict}</td>'
        )
    prose = ' class="prose"' * (header[0] in ("Claim", "Comparison", "Setting, Comparison"))
    title = f'<p class="title">{html.escape(table.title)}</p>' * bool(table.title)
    return f'<div{prose}>{title}{_scrolling(content)}<p class="note">{html_prose(table.caption)}</p></div>'


def _figure(picture: Picture, folder: Path) -> str:
    buffer = io.BytesIO()
    with Image.open(folder / f"{picture.name}.png") as image:
        width, height = picture.inches or (image.width / 150, image.height / 150)
        # The caption goes under it as text.
        shown = image.crop((0, 0, image.width, min(image.height, round(image.width * height / width))))
    shown.save(buffer, "png", compress_level=3)
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    image_tag = (
        f'<img src="{source}" alt="{html.escape(picture.title)}" '
        f'width="{shown.width}" height="{shown.height}" style="min-width: {width * _SMALLEST:.0f}px">'
    )
    caption = f"<figcaption><b>{html.escape(picture.title)}.</b> {html_prose(picture.caption)}</figcaption>"
    return f'<figure style="width: {width * _LARGEST:.0f}px">{_scrolling(image_tag)}{caption}</figure>'
