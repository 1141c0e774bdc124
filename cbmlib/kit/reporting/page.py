"""The blocks that a page is made of. It shows each table's description, and leaves out its provenance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Union

from cbmlib.kit.reporting.text_table import Table


@dataclass(frozen=True)
class Heading:
    name: str  # of its anchor
    text: str


@dataclass(frozen=True)
class Items:
    texts: list[str]


@dataclass(frozen=True)
class Picture:
    """A PNG in the page's folder."""

    name: str
    title: str
    description: str = ""
    inches: tuple[float, float] | None = None  # of the picture above any caption that the file holds


@dataclass(frozen=True)
class Fold:
    summary: str
    blocks: Sequence["Block"]
    only_if_narrow: bool = False  # a wide screen shows it unfolded


@dataclass(frozen=True)
class SideBySide:
    blocks: Sequence["Block"]


class Contents:
    """Links to the headings."""


# A string is a paragraph, and a list is its blocks one under another.
Block = Union[str, Heading, Items, Picture, Fold, SideBySide, Contents, Table, list["Block"]]  # noqa: UP007


def headings(blocks: Sequence[Block]) -> list[Heading]:
    return [block for block in blocks if isinstance(block, Heading)]
