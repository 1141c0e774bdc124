"""Reading one new file exactly as a data set's own files were read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib.kit.data.images import EXTENSIONS, read_square
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.volumes import VOLUME_SUFFIXES, read_volume
from cbmlib.kit.support.errors import UserError


def read_sample(path: Path, reading: Mapping[str, Any], notes: list[str] | None = None) -> np.ndarray:
    """Return the array that the cache would hold for `path`, given a `Dataset.reading`.

    That is (side, side, 3) uint8 for {"kind": "images", "side", "levels"}, and (*shape, 1) float32 for
    {"kind": "volumes", "shape", "fit"}. What a check would warn of is added to `notes`.
    """
    inspection = Inspection(reading.get("levels", {}), [] if notes is None else notes)
    try:
        if reading["kind"] == "volumes":
            return read_volume(path, tuple(reading["shape"]), reading["fit"], inspection)
        return read_square(path, reading["side"], inspection)
    except (ValueError, OSError) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def is_sample(path: Path, reading: Mapping[str, Any]) -> bool:
    """Say, by its name, whether `path` is a file of the kind that `reading` is for."""
    return path.name.lower().endswith(VOLUME_SUFFIXES if reading["kind"] == "volumes" else tuple(EXTENSIONS))
