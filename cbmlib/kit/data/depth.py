"""Pictures of over 8 bits: getting at their values, and bringing those to 8 bits."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from cbmlib.kit.data.inspection import FULL_RANGE, Inspection, Span

_MOST_CLIPPED = 0.05
# Pillow keeps the upper byte of 16-bit colour. Told the other byte order, it gives the lower one.
_OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def raw_mode(image: Image.Image) -> str:
    """Return how the file lays out its pixels, which Pillow forgets once it has loaded them."""
    tiles = getattr(image, "tile", None)
    layout = tiles[0].args if tiles else ""
    return str(layout[0] if isinstance(layout, tuple) and layout else layout)


def deep_values(image: Image.Image, reopen: Callable[[], Image.Image]) -> np.ndarray | None:
    """Return the (height, width, channels) values of an image not yet loaded; None if it has 8 bits."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)[..., None]
    bands, _, order = raw_mode(image).partition(";")
    if order not in _OTHER_ORDER or bands not in ("RGB", "RGBA", "RGBX", "LA"):
        return None
    upper = np.asarray(image).astype(np.uint16)
    # Grey with alpha has no other order, but its four bytes read as RGBA do.
    layout = "RGBA" if bands == "LA" else f"{bands};{_OTHER_ORDER[order]}"
    again: Any = reopen()
    with again:
        again.tile = [
            tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
            for tile in again.tile
        ]
        lower = np.asarray(again)
    values: np.ndarray = upper << 8 | (lower[..., [1, 1, 1, 3]] if bands == "LA" else lower)
    return values


def to_eight_bits(values: np.ndarray, transparent: Any, inspection: Inspection | None) -> Image.Image:
    """Scale (height, width, 1, 3 or 4) values. `transparent` is the one value that is not to be seen."""
    kind = "float" if values.dtype.kind == "f" else "integer"
    colours, alpha = values[..., :3], None
    if values.shape[-1] == 4:
        alpha = values[..., 3].clip(0, 1) * 255 if kind == "float" else values[..., 3] // 256
    elif transparent is not None:
        alpha = 255 * (colours != transparent).any(-1)
    seen = colours if alpha is None else colours[alpha > 0]
    if kind == "float" and not np.isfinite(seen).all():
        raise ValueError("it has pixels that are NaN or infinite; set them to the background value")

    black, white = ((inspection and inspection.levels) or {}).get(kind, FULL_RANGE[kind])
    if inspection and seen.size:
        inspection.span = Span(kind, seen.min().item(), seen.max().item())
    surveying = inspection is not None and inspection.levels is None
    if not surveying and ((seen < black) | (seen > white)).sum() > _MOST_CLIPPED * seen.size:
        raise ValueError(f"pixel values lie outside [{black:g}, {white:g}]; save it on that scale")

    if colours.shape[-1] == 3 and [black, white] == FULL_RANGE["integer"]:
        pixels = colours // 256  # As Pillow does.
    else:
        pixels = np.rint((colours.astype(np.float64) - black) * (255 / (white - black)))
    pixels = pixels.clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    if alpha is not None:
        image.putalpha(Image.fromarray(alpha.astype(np.uint8)))
    return image
