"""Reading any common image file as upright 8-bit RGB."""

import warnings
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cbmlib.kit.data.depth import deep_values, raw_mode, to_eight_bits
from cbmlib.kit.data.inspection import Inspection

_SUFFIXES = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "WEBP": ".webp",
    "BMP": ".bmp .dib",
    "TIFF": ".tif .tiff",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pbm .pnm",
    "AVIF": ".avif",
    "JPEG2000": ".jp2 .j2k",
}
EXTENSIONS = frozenset(" ".join(_SUFFIXES.values()).split())
MAX_PIXELS = 80_000_000
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS:,} pixels; scale it down"
# What makes a picture upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow stretches 2 and 4-bit grey to 8 bits, but not the value that stands for transparent.
_GREY_STEPS = {"L;2": 85, "L;4": 17}
_PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 262, 0


def open_image(file: Path | BinaryIO, inspection: Inspection | None = None) -> Image.Image:
    """Decode `file`, or raise ValueError or OSError with the reason."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _decode(file, inspection)
    except Image.DecompressionBombError:
        raise ValueError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise ValueError("not a readable image") from None
    except (ValueError, OSError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders meet damage with errors of many kinds.
        raise ValueError(f"damaged image ({error})") from None


def read_square(file: Path | BinaryIO, side: int, inspection: Inspection | None = None) -> np.ndarray:
    return to_square(open_image(file, inspection), side)


def to_square(image: Image.Image, side: int) -> np.ndarray:
    """Return (side, side, 3) uint8 pixels; the image is stretched, not cropped."""
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def from_array(values: np.ndarray, inspection: Inspection) -> Image.Image:
    """Read (height, width) or (height, width, channels) values as a file of them would be read."""
    values = np.atleast_3d(values)
    if values.dtype.kind == "b":
        values = values * np.uint8(255)
    if values.dtype != np.uint8:
        return _on_white(to_eight_bits(values, None, inspection), inspection.notes)
    return _on_white(Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values), inspection.notes)


def _decode(file: Path | BinaryIO, inspection: Inspection | None) -> Image.Image:
    notes = inspection.notes if inspection else []
    opener = partial(Image.open, file, formats=tuple(_SUFFIXES))
    with opener() as stored:
        if stored.width * stored.height > MAX_PIXELS:
            raise ValueError(_TOO_LARGE)
        # A camera's JPEG may carry a preview, which is no page.
        if stored.format != "MPO" and getattr(stored, "is_animated", False):
            notes.append("have several pages or frames, of which only the first is used")
        if (step := _GREY_STEPS.get(raw_mode(stored))) and stored.info.get("transparency", 255) * step <= 255:
            stored.info["transparency"] *= step
        values = deep_values(stored, opener)
        image = (
            stored if values is None else to_eight_bits(values, stored.info.get("transparency"), inspection)
        )
        # Pillow follows this tag only up to 8 bits.
        if values is not None and getattr(stored, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:
            image = ImageOps.invert(image)
        image = _on_white(image, notes)
        orientation = _orientation(stored, notes)
    if inspection:
        inspection.orientation = orientation
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _orientation(loaded: Image.Image, notes: list[str]) -> int:
    # ImageOps.exif_transpose would write the tags out again, and fail on any that is mistyped.
    try:
        value = loaded.getexif().get(ExifTags.Base.Orientation, 1)
        orientation = int(value[0] if isinstance(value, (tuple, bytes)) else value)
    except Exception:
        notes.append("have EXIF tags that cannot be read, and are not turned")
        return 1
    return orientation if orientation in _TURNS else 1


def _on_white(image: Image.Image, notes: list[str]) -> Image.Image:
    image.load()
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.getcolors(1) == [(image.width * image.height, (255, 255, 255, 255))]:
            notes.append("are blank once their transparent parts are white")
    return image.convert("RGB")
