"""The one scale on which a set's pictures of over 8 bits are brought to 8 bits."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

Levels = dict[str, list[float]]  # black and white, for "integer" and for "float" pixels

FULL_RANGE: Levels = {"integer": [0, 65535], "float": [0, 1]}
_FEW_GREYS = 16
FLATTENED = f"keep under {_FEW_GREYS} grey levels on the training pictures' scale"
_FEWEST_VALUES_TO_JUDGE = 16


class Span(NamedTuple):
    """The values of one picture, without odd ones such as a hot pixel or -9999 for no data."""

    kind: str  # "integer" or "float"
    low: float
    high: float
    bulk_low: float  # 5% of the pixels lie below
    bulk_high: float  # 5% of the pixels lie above


def span_of(values: np.ndarray) -> Span:
    # Each value counts once. So a wide border of no data is as odd as one pixel of it, and a few bright
    # cells on a dark ground are not odd at all.
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) >= _FEWEST_VALUES_TO_JUDGE:
        ends = max(2, len(distinct) // 100)
        inner_low, inner_high = float(distinct[ends]), float(distinct[-1 - ends])
        reach = inner_high - inner_low
        usual = (distinct >= inner_low - reach) & (distinct <= inner_high + reach)
        distinct, counts = distinct[usual], counts[usual]
    bulk = np.quantile(distinct, [0.05, 0.95], weights=counts, method="inverted_cdf")
    kind = "float" if values.dtype.kind == "f" else "integer"
    return Span(kind, distinct[0].item(), distinct[-1].item(), float(bulk[0]), float(bulk[1]))


def common_levels(spans: Iterable[Span | None]) -> Levels:
    """Return one scale for all the pictures, so that a darker picture stays darker."""
    deep, levels = [span for span in spans if span], {}
    for kind in sorted({span.kind for span in deep}):
        low = min(span.low for span in deep if span.kind == kind)
        high = max(span.high for span in deep if span.kind == kind)
        bits = max(8, math.ceil(high).bit_length())
        white = 1 if kind == "float" and high <= 1 else 2**bits - 1
        # Signed values, and a band far from black as thermal cameras give, fit no depth in bits.
        fits_a_depth = low >= 0 and high - low >= white / 4
        levels[kind] = [0, white] if fits_a_depth or low == high else [low, high]
    return levels


def black_and_white(span: Span, levels: Levels) -> list[float]:
    """Return the scale for one picture, also where no training picture had its type of number."""
    if span.kind in levels:
        return levels[span.kind]
    if span.kind == "float" and span.low >= 0 and span.high <= 1:
        return FULL_RANGE["float"]
    for kind, scale in levels.items():
        if scale != FULL_RANGE[kind]:
            return scale
    if span.kind == "integer" and span.low >= 0 and span.high <= 255:
        return [0, 255]
    return FULL_RANGE[span.kind]


def is_flattened(span: Span | None, levels: Levels) -> bool:
    """Say whether a picture that has some contrast keeps next to none."""
    if span is None:
        return False
    black, white = black_and_white(span, levels)
    greys = 256 * (span.high - span.low) / (white - black)
    return 0 < greys < _FEW_GREYS


def scale_fault(span: Span | None, levels: Levels) -> str:
    """Say why a picture cannot be read on the training pictures' scale; nothing if it can."""
    if span is None:
        return ""
    black, white = black_and_white(span, levels)
    margin = (white - black) / 4  # A somewhat brighter or darker picture is clipped.
    if span.bulk_low < black - margin or span.bulk_high > white + margin:
        return f"pixel values lie outside [{black:g}, {white:g}]; save it on that scale"
    if span.kind not in levels and [black, white] != [0, 255] and is_flattened(span, levels):
        return (
            f"its values, {span.low:g} to {span.high:g}, all but vanish on the scale [{black:g}, {white:g}]; "
            "save it as the training pictures are saved"
        )
    return ""


def scale_notes(levels: Levels) -> list[str]:
    return [
        f"{kind} pixels get one scale, from the training pictures: {black:g} is black, {white:g} white"
        for kind, (black, white) in levels.items()
        if [black, white] != FULL_RANGE[kind]
    ]
