"""What reading one sample tells about the set: its range of values, and what to warn of."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Levels = dict[str, list[float]]  # black and white, for "integer" and for "float" pixels of over 8 bits

FULL_RANGE: Levels = {"integer": [0, 65535], "float": [0, 1]}
_FEW_LEVELS = 32


class Span(NamedTuple):
    kind: str
    low: float
    high: float


@dataclass
class Inspection:
    levels: Levels | None = None  # None while the set's range is still being surveyed
    notes: list[str] = field(default_factory=list)  # each reads on from "3 file(s)"
    span: Span | None = None  # of a picture with over 8 bits
    orientation: int = 1  # the EXIF turn that was applied


def common_levels(spans: Iterable[Span | None]) -> Levels:
    """Return one scale for the whole set, so that a darker picture stays darker."""
    deep, levels = [span for span in spans if span], {}
    for kind in sorted({span.kind for span in deep}):
        low = min(span.low for span in deep if span.kind == kind)
        high = max(span.high for span in deep if span.kind == kind)
        white = 1 if kind == "float" and high <= 1 else 2 ** max(8, math.ceil(high).bit_length()) - 1
        # Signed values, and a band far from black as thermal cameras give, fit no depth in bits.
        fits_a_depth = low >= 0 and high - low >= white / 4
        levels[kind] = [0, white] if fits_a_depth or low == high else [low, high]
    return levels


def counted_notes(names: Sequence[str], inspections: Sequence[Inspection], levels: Levels) -> list[str]:
    """Return the scale that was chosen, and each kind of note with its count and an example."""
    named = defaultdict(list)
    for name, inspection in zip(names, inspections, strict=True):
        for note in dict.fromkeys(inspection.notes):
            named[note].append(name)
        if span := inspection.span:
            black, white = levels[span.kind]
            if 0 < 256 * (span.high - span.low) < _FEW_LEVELS * (white - black):
                named[f"keep under {_FEW_LEVELS} grey levels at the set's one scale"].append(name)
    scales = [
        f"{kind} pixels get one scale for the whole set: {black:g} is black, {white:g} white"
        for kind, (black, white) in levels.items()
        if [black, white] != FULL_RANGE[kind]
    ]
    return scales + [f"{len(some):,} file(s) {note}, such as {some[0]}" for note, some in named.items()]
