"""Reading any common image file as upright 8-bit RGB."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.scale import FULL_RANGE, black_and_white, span_of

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
IMAGE_SUFFIXES = tuple(" ".join(_SUFFIXES.values()).split())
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
_WHITE_IS_ZERO = 0  # a value of TIFF's photometric tag
_FAINT = 8  # grey levels
# Pillow keeps the upper byte of 16-bit colour. Told the other byte order, it gives the lower one.
_OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}

ANIMATED = "are animations, of which the first frame is used"
BLANK = "are blank once their transparent parts are white"


def open_image(file: Path | BinaryIO, inspection: Inspection | None = None) -> Image.Image:
    """Decode `file`, or raise ValueError or OSError with the reason."""
    opener = partial(Image.open, file, formats=tuple(_SUFFIXES))
    with _plain_errors(), opener() as stored:
        return _decode(stored, inspection or Inspection(), opener)


def from_image(image: Image.Image, inspection: Inspection) -> Image.Image:
    """Read an image that Pillow holds as a file of it would be read."""
    file = getattr(image, "filename", "")
    if file and _raw_mode(image) and image.tell() == 0:  # Not loaded yet, so all its bits can still be had.
        return open_image(Path(file), inspection)
    with _plain_errors():
        return _decode(image, inspection, None)


def from_array(values: np.ndarray, inspection: Inspection) -> Image.Image:
    """Read (height, width) or (height, width, channels) values as a file of them would be read."""
    values = np.atleast_3d(values)
    if values.dtype.kind == "b":
        values = values * np.uint8(255)
    if values.dtype == np.uint8:
        image = Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)
    else:
        image = _to_eight_bits(values, None, inspection)
    return _on_white(image, inspection)


def read_square(file: Path | BinaryIO, side: int) -> np.ndarray:
    return to_square(open_image(file), side)


def to_square(image: Image.Image, side: int) -> np.ndarray:
    """Return (side, side, 3) uint8 pixels; the image is stretched, not cropped."""
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        raise ValueError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise ValueError("not a readable image") from None
    except (ValueError, OSError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders meet damage with errors of many kinds.
        raise ValueError(f"damaged image ({error})") from None


def _decode(
    stored: Image.Image, inspection: Inspection, reopen: Callable[[], Image.Image] | None
) -> Image.Image:
    if stored.width * stored.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    _check_pages(stored, inspection)
    step = _GREY_STEPS.get(_raw_mode(stored))
    if step and stored.info.get("transparency", 255) * step <= 255:
        stored.info["transparency"] *= step

    image, values = stored, _deep_values(stored, reopen)
    if values is not None:
        image = _to_eight_bits(values, stored.info.get("transparency"), inspection)
        # Pillow follows this tag only up to 8 bits.
        if getattr(stored, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            image = ImageOps.invert(image)
    image = _on_white(image, inspection)
    inspection.orientation = _orientation(stored, inspection.notes)
    if inspection.orientation in _TURNS:
        image = image.transpose(_TURNS[inspection.orientation])
    return image


def _check_pages(stored: Any, inspection: Inspection) -> None:
    # A camera's JPEG may carry a preview, which is no page.
    if stored.format == "MPO" or not getattr(stored, "is_animated", False):
        return
    if stored.format != "TIFF":
        inspection.notes.append(ANIMATED)
    elif not _has_only_previews(stored):
        inspection.loses_content(
            note="are stacks, of which only the first page is used",
            fault=f"a stack of {stored.n_frames} pages; save one page or a projection as the picture, "
            "or the stack as a volume",
        )


def _has_only_previews(tiff: Any) -> bool:
    """Say whether the later pages are at most half as wide, as thumbnails and a pyramid's levels are."""
    shown, widths = tiff.tell(), [page.width for page in ImageSequence.Iterator(tiff)]
    tiff.seek(shown)
    return 2 * max(widths[1:]) <= widths[0] + 1


def _orientation(loaded: Image.Image, notes: list[str]) -> int:
    # ImageOps.exif_transpose would write the tags out again, and fail on any that is mistyped.
    try:
        value = loaded.getexif().get(ExifTags.Base.Orientation, 1)
        orientation = int(value[0] if isinstance(value, (tuple, bytes)) else value)
    except Exception:
        notes.append("have EXIF tags that cannot be read, and are not turned")
        return 1
    return orientation if orientation in _TURNS else 1


def _on_white(image: Image.Image, inspection: Inspection) -> Image.Image:
    image.load()
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer = image.convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer).convert("RGB")
    is_drawn_in_alpha = np.ptp(np.asarray(layer.getchannel("A"))) > _FAINT
    if is_drawn_in_alpha and np.asarray(flat).min() > 255 - _FAINT:
        inspection.loses_content(
            note=BLANK,
            fault="it is white on a transparent ground, and so blank once that ground is white; "
            "save it on a dark ground",
        )
    return flat


def _raw_mode(image: Image.Image) -> str:
    """Return how the file lays out its pixels, which Pillow forgets once it has loaded them."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _deep_values(image: Image.Image, reopen: Callable[[], Image.Image] | None) -> np.ndarray | None:
    """Return the (height, width, channels) values of an image not yet loaded; None if it has 8 bits."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)[..., None]
    bands, _, order = _raw_mode(image).partition(";")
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


def _to_eight_bits(values: np.ndarray, transparent: Any, inspection: Inspection) -> Image.Image:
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
