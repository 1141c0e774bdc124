"""Reading any common image file as upright 8-bit RGB."""

import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"}
)
MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS:,} pixels; scale it down"


def open_image(file: Path | BinaryIO) -> Image.Image:
    """Decode `file`, or raise ValueError or OSError with the reason."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(_TOO_LARGE)
                return _to_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise ValueError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise ValueError("not a readable image") from None
    except (SyntaxError, EOFError) as error:
        raise ValueError(f"damaged image ({error})") from None


def read_square(file: Path | BinaryIO, side: int) -> np.ndarray:
    return to_square(open_image(file), side)


def to_square(image: Image.Image, side: int) -> np.ndarray:
    """Return (side, side, 3) uint8 pixels; the image is stretched, not cropped."""
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, dtype=np.float64)
        white = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"pixel values lie outside [0, {white}]; save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
