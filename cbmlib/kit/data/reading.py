"""Reading one new sample exactly as a data set's own samples were read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbmlib.kit.data.images import from_array, from_image, open_image, to_square
from cbmlib.kit.data.inspection import Geometry, Inspection, VolumeForm
from cbmlib.kit.data.scale import FLATTENED, is_flattened, scale_fault
from cbmlib.kit.data.volumes import geometry_fault, read_volume, standardise
from cbmlib.kit.support.errors import UserError

# How a set was read, as `Dataset.reading` gives it and a kept model stores it:
#   {"kind": "images", "side", "levels", "lenient"}
#   {"kind": "volumes", "shape", "fit", "spacing", "geometry"}
# Earlier releases stored no "lenient", "spacing" or "geometry". They were lenient, and compared no scans.
Reading = Mapping[str, Any]
NewSample = Path | np.ndarray | Image.Image  # An array has its channels last.


def read_sample(sample: NewSample, reading: Reading, notes: list[str] | None = None) -> np.ndarray:
    """Return what the cache would hold: (side, side, 3) uint8 pixels, or (*shape, 1) float32 voxels.

    What would stop a training raises UserError, and what a check would warn of is added to `notes`.
    """
    if reading["kind"] == "images":
        return to_square(read_picture(sample, reading, notes), reading["side"])
    with _named_errors(sample):
        return _read_scan(sample, reading, [] if notes is None else notes)


def read_picture(sample: NewSample, reading: Reading, notes: list[str] | None = None) -> Image.Image:
    """Return a picture at its own size: upright, in 8-bit RGB, on the scale of the training pictures."""
    levels = reading.get("levels", {})
    inspection = Inspection(levels, [] if notes is None else notes, reading.get("lenient", True))
    with _named_errors(sample):
        if isinstance(sample, Image.Image):
            picture = from_image(sample, inspection)
        elif isinstance(sample, np.ndarray):
            _check_array(sample, "images")
            picture = from_array(sample, inspection)
        else:
            picture = open_image(sample, inspection)
        if fault := scale_fault(inspection.span, levels):
            raise ValueError(fault)
    if is_flattened(inspection.span, levels):
        inspection.notes.append(FLATTENED)
    return picture


def _read_scan(sample: NewSample, reading: Reading, notes: list[str]) -> np.ndarray:
    form = VolumeForm(tuple(reading["shape"]), reading["fit"], reading.get("spacing"))
    inspection = Inspection(notes=notes)
    if isinstance(sample, (np.ndarray, Image.Image)):
        _check_array(np.asarray(sample), "volumes")
        return standardise(np.asarray(sample), form, inspection)
    voxels = read_volume(sample, form, inspection)
    own, usual = inspection.geometry, reading.get("geometry")
    if own and usual and (fault := geometry_fault(own, Geometry(*usual), form)):
        raise ValueError(fault)
    return voxels


def _check_array(values: np.ndarray, kind: str) -> None:
    shape = values.shape
    if kind == "volumes":
        is_one = len(shape) >= 3 and shape[3:] in ((), (1,)) and shape[2] not in (1, 3, 4)
    else:
        is_one = len(shape) >= 2 and shape[2:] in ((), (1,), (3,), (4,))
    if not is_one or not values.size or values.dtype.kind not in "biuf":
        raise ValueError(f"this model takes {kind}, and got {values.dtype} values of shape {shape}")


@contextmanager
def _named_errors(sample: NewSample) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise UserError(f"{sample}: {reason}" if isinstance(sample, Path) else reason) from None
