"""A page as one self-contained HTML file."""

import base64
import html
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from cbmlib.kit.analysis.claims import VERDICTS
from cbmlib.kit.reporting.page import Block, Contents, Fold, Heading, Items, Picture, SideBySide, headings
from cbmlib.kit.reporting.text_table import Table, html_prose

# CSS pixels to a figure's inch: at most, and at least, where its smallest type is still 8 px high.
_LARGEST = 135
_SMALLEST = 90
# Tables that begin with these hold sentences, which wrap. A narrow screen shows a stacked row as a
# paragraph with no headings, so its cells must explain themselves.
_CLASSES = {
    "Claim": "prose stacked",
    "Comparison": "prose stacked",
    "Setting, Comparison": "prose stacked",
    "Case": "prose",
}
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
  body { font-size: 14px } h1 { font-size: 1.3rem } h2 { font-size: 1.05rem; margin-top: 1rem }
  table { font-size: 12.5px }
  th, td { padding: .2rem .3rem }
  .supported::after, .contradicted::after, .inconclusive::after, .no-verdict::after { content: ":" }
  .stacked thead { display: none }
  .stacked tr { display: block; border-bottom: 1px solid #ddd; padding: .3rem 0 }
  .stacked td { display: inline; border: 0; padding: 0 .4rem 0 0 }
  .stacked tr > :first-child { display: block; position: static; font-weight: 600 }
}
"""
# Unfolds what a wide screen has room for, and marks what is cut off whenever its size changes.
_SCRIPT = """
if (innerWidth > 900) document.querySelectorAll(".if-narrow").forEach(fold => fold.open = true);
const watcher = new ResizeObserver(boxes => boxes.forEach(({target}) =>
  target.parentElement.classList.toggle("wide", target.scrollWidth > target.clientWidth + 1)));
document.querySelectorAll(".scroll").forEach(box => watcher.observe(box));
"""


def as_html(title: str, blocks: Sequence[Block], folder: Path) -> str:
    def markup(block: Block) -> str:
        match block:
            case str():
                return f"<p>{html_prose(block)}</p>"
            case Heading():
                return f'<h2 id="{html.escape(block.name)}">{html.escape(block.text)}</h2>'
            case Items():
                return _list([html_prose(item) for item in block.texts])
            case Contents():
                return _contents(headings(blocks))
            case Picture():
                return _figure(block, folder)
            case Table():
                return _table(block)
            case Fold():
                opening = '<details class="if-narrow">' if block.only_if_narrow else "<details>"
                summary = f"<summary>{html.escape(block.summary)}</summary>"
                return f"{opening}{summary}{markup(list(block.blocks))}</details>"
            case SideBySide():
                return f'<div class="row">{"".join(map(markup, block.blocks))}</div>'
        return "<div>" + "\n".join(map(markup, block)) + "</div>"

    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style></head><body>\n"
        f"<h1>{html.escape(title)}</h1>\n{markup(list(blocks))}\n<script>{_SCRIPT}</script></body></html>\n"
    )


def _list(items: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{item}</li>" for item in items) + "</ul>"


def _contents(targets: list[Heading]) -> str:
    links = [f'<a href="#{html.escape(target.name)}">{html.escape(target.text)}</a>' for target in targets]
    return f'<nav aria-label="Contents"><p class="title">Contents</p>{_list(links)}</nav>'


def _scrolling(content: str) -> str:
    return (
        f'<div class="cue">Scroll sideways for more →</div><div class="scroll" tabindex="0">{content}</div>'
    )


def _table(table: Table) -> str:
    table = table.without_constant_keys()

    def with_one_key(line: list[str]) -> list[str]:
        """One first column names the row, and stays in view."""
        return [", ".join(line[: table.keys]), *line[table.keys :]]

    header = with_one_key(table.header)
    content = replace(table, header=header, rows=list(map(with_one_key, table.rows))).html()
    for verdict in VERDICTS:
        css_class = verdict.replace(" ", "-")
        content = content.replace(f"<td>{verdict}</td>", f'<td class="{css_class}">{verdict}</td>')
    opening = f'<div class="{_CLASSES[header[0]]}">' if header[0] in _CLASSES else "<div>"
    title = f'<p class="title">{html.escape(table.title)}</p>' if table.title else ""
    return f'{opening}{title}{_scrolling(content)}<p class="note">{html_prose(table.description)}</p></div>'


def _figure(picture: Picture, folder: Path) -> str:
    with Image.open(folder / f"{picture.name}.png") as image:
        width, height = picture.inches or (image.width / 150, image.height / 150)
        # The file's own caption is cut off, since the description goes under it as text.
        shown = image.crop((0, 0, image.width, min(image.height, round(image.width * height / width))))
    buffer = io.BytesIO()
    shown.save(buffer, "png", compress_level=3)
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    title = html.escape(picture.title)
    image_tag = (
        f'<img src="{source}" alt="{title}" '
        f'width="{shown.width}" height="{shown.height}" style="min-width: {width * _SMALLEST:.0f}px">'
    )
    caption = f"<figcaption><b>{title}.</b> {html_prose(picture.description)}</figcaption>"
    return f'<figure style="width: {width * _LARGEST:.0f}px">{_scrolling(image_tag)}{caption}</figure>'
