"""Reading any common image file as upright 8-bit RGB."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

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
_WHITE_IS_ZERO = 0  # a value of TIFF's photometric tag
_FAINT = 8  # grey levels

ANIMATED = "are animations, of which the first frame is used"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS


def open_image(file: Path | BinaryIO, inspection: Inspection | None = None) -> Image.Image:
    """Decode `file`, or raise ValueError or OSError with the reason."""
    opener = partial(Image.open, file, formats=tuple(_SUFFIXES))
    with _plain_errors(), opener() as stored:
        return _decode(stored, inspection or Inspection(), opener)


def from_image(image: Image.Image, inspection: Inspection) -> Image.Image:
    """Read an image that Pillow holds as a file of it would be read."""
    file = getattr(image, "filename", "")
    if file and raw_mode(image) and image.tell() == 0:  # Not loaded yet, so all its bits can still be had.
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
        image = to_eight_bits(values, None, inspection)
    return _on_white(image, inspection)


def read_square(file: Path | BinaryIO, side: int, inspection: Inspection | None = None) -> np.ndarray:
    return to_square(open_image(file, inspection), side)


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
    step = _GREY_STEPS.get(raw_mode(stored))
    if step and stored.info.get("transparency", 255) * step <= 255:
        stored.info["transparency"] *= step

    image, values = stored, deep_values(stored, reopen)
    if values is not None:
        image = to_eight_bits(values, stored.info.get("transparency"), inspection)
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
    shown, widths = tiff.tell(), []
    for page in range(tiff.n_frames):
        tiff.seek(page)
        widths.append(tiff.width)
    tiff.seek(shown)
    return bool(2 * max(widths[1:]) <= widths[0] + 1)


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
            note="are blank once their transparent parts are white",
            fault="it is white on a transparent ground, and so blank once that ground is white; "
            "save it on a dark ground",
        )
    return flat
