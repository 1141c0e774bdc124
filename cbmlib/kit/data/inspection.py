"""What reading one sample tells about it, and how its set wants it to be read."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cbmlib.kit.data.scale import Levels, Span


class Geometry(NamedTuple):
    orientation: str  # reads on from "it has"
    spacing: Sequence[float]  # the size of a voxel along each axis, in mm
    extent: Sequence[float]  # the size of the scan along each axis, in mm


class VolumeForm(NamedTuple):
    """What every scan of a set is brought to."""

    shape: tuple[int, int, int]
    fit: str = "pad"
    spacing: float | None = None  # if given, a scan is resampled to it and then padded


@dataclass
class Inspection:
    # Given to the reader:
    levels: Levels = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # each reads on from "3 file(s)"
    lenient: bool = False  # read even a picture that loses its content, as the paper's data sets are read
    # Filled in by the reader:
    span: Span | None = None  # of a picture with over 8 bits
    orientation: int = 1  # the EXIF turn that was applied
    geometry: Geometry | None = None  # of a scan with a header
    voxels: str = ""  # the digest of a scan at its own size
    unturned: str = ""  # one that stays the same when the scan is mirrored or turned
    boxes: list[Any] = field(default_factory=list)  # of a picture for detection, each with its `label`

    def loses_content(self, note: str, fault: str) -> None:
        if not self.lenient:
            raise ValueError(fault)
        self.notes.append(note)


def counted_notes(inspections: Mapping[str, Inspection]) -> list[str]:
    """Return each kind of note with its count and an example, given the inspections by file name."""
    names_of: dict[str, list[str]] = {}
    for name, inspection in inspections.items():
        for note in dict.fromkeys(inspection.notes):
            names_of.setdefault(note, []).append(name)
    return [f"{len(names):,} file(s) {note}, such as {names[0]}" for note, names in names_of.items()]


def digest_of_array(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:16]
