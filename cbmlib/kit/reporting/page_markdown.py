"""A page as Markdown, with its pictures in files beside it."""

import html
from collections.abc import Sequence
from dataclasses import replace

from cbmlib.kit.reporting.page import Block, Contents, Fold, Heading, Items, Picture, SideBySide, headings
from cbmlib.kit.reporting.text_table import Table, markdown_prose, markdown_text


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
                return "".join(f"- [{markdown_text(h.text)}](<#{h.name}>)\n" for h in headings(blocks))
            case Picture():
                caption = markdown_text(block.title)
                return f"![{caption}](<{block.name}.png>)\n\n{caption}.\n"
            case Table():
                return replace(block, provenance="").without_constant_keys().markdown()
            case Fold(only_if_narrow=False):
                summary = f"<summary>{html.escape(block.summary)}</summary>"
                return f"<details>{summary}\n\n{text(list(block.blocks))}\n</details>\n"
            case Fold() | SideBySide():
                return text(list(block.blocks))
        return "\n".join(map(text, block))

    return f"# {markdown_text(title)}\n\n{text(list(blocks))}"
