"""Pictures of over 8 bits: getting at their values, and bringing those to 8 bits."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.scale import FULL_RANGE, black_and_white, span_of

# Pillow keeps the upper byte of 16-bit colour. Told the other byte order, it gives the lower one.
_OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def raw_mode(image: Image.Image) -> str:
    """Return how the file lays out its pixels, which Pillow forgets once it has loaded them."""
    tiles = getattr(image, "tile", None)
    if not tiles:
        return ""
    arguments = tiles[0].args
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def deep_values(image: Image.Image, reopen: Callable[[], Image.Image] | None) -> np.ndarray | None:
    """Return the (height, width, channels) values of an image not yet loaded; None if it has 8 bits."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)[..., None]
    bands, _, order = raw_mode(image).partition(";")
    if reopen is None or order not in _OTHER_ORDER or bands not in ("RGB", "RGBA", "RGBX", "LA"):
        return None
    upper = np.asarray(image).astype(np.uint16)
    if bands == "LA":  # Grey with alpha has no other order, but its four bytes can be read as RGBA.
        lower = _read_as(reopen(), "RGBA")[..., [1, 1, 1, 3]]
    else:
        lower = _read_as(reopen(), f"{bands};{_OTHER_ORDER[order]}")
    values: np.ndarray = 256 * upper + lower
    return values


def _read_as(image: Any, layout: str) -> np.ndarray:
    with image:
        image.tile = [
            tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
            for tile in image.tile
        ]
        return np.asarray(image)


def to_eight_bits(values: np.ndarray, transparent: Any, inspection: Inspection) -> Image.Image:
    """Scale (height, width, 1, 3 or 4) values. `transparent` is the one value that is not to be seen."""
    colours, alpha = values[..., :3], _alpha(values, transparent)
    seen = colours if alpha is None else colours[alpha > 0]
    if not np.isfinite(seen).all():
        raise ValueError("it has pixels that are NaN or infinite; set them to the background value")
    if not seen.size:
        return Image.new("RGB", (values.shape[1], values.shape[0]), "white")

    inspection.span = span_of(seen)
    black, white = black_and_white(inspection.span, inspection.levels)
    if colours.shape[-1] == 3 and [black, white] == FULL_RANGE["integer"]:
        pixels = colours // 256  # As Pillow does.
    else:
        pixels = np.rint((colours.astype(np.float64) - black) * (255 / (white - black)))
    pixels = np.nan_to_num(pixels).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    if alpha is not None:
        image.putalpha(Image.fromarray(alpha.astype(np.uint8)))
    return image


def _alpha(values: np.ndarray, transparent: Any) -> np.ndarray | None:
    """Return how opaque each pixel is, from 0 to 255."""
    if values.shape[-1] != 4:
        return None if transparent is None else 255 * (values != transparent).any(-1)
    alpha: np.ndarray = values[..., 3]
    if values.dtype.kind == "f" and alpha.max() <= 1:
        return np.asarray(255 * alpha.clip(0))
    return alpha.clip(0) if alpha.max() <= 255 else alpha // 256
