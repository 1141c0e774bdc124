"""How a scan lies in space, and whether the scans of a set can be compared."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_TOLERANCE = 0.05


class Geometry(NamedTuple):
    orientation: str  # reads on from "it has"
    spacing: Sequence[float]  # the size of a voxel along each axis, in mm
    extent: Sequence[float]  # the size of the scan along each axis, in mm


class VolumeForm(NamedTuple):
    """What every scan of a set is brought to."""

    shape: tuple[int, int, int]
    fit: str = "pad"
    spacing: float | None = None  # if given, a scan is resampled to it and then padded


def usual_geometry(geometries: Sequence[Geometry]) -> Geometry:
    """Return the commonest orientation, with the sizes of the scan whose spacing is the median."""
    orientation = Counter(geometry.orientation for geometry in geometries).most_common(1)[0][0]
    by_spacing = sorted(geometries, key=lambda geometry: (geometry.spacing, geometry.extent))
    return by_spacing[len(by_spacing) // 2]._replace(orientation=orientation)


def orientation_fault(geometry: Geometry, usual: Geometry) -> str:
    if geometry.orientation == usual.orientation:
        return ""
    return (
        f"it has {geometry.orientation}, but the training scans have {usual.orientation}, "
        "so left and right may be swapped; correct the headers"
    )


def spacing_fault(geometry: Geometry, usual: Geometry, form: VolumeForm) -> str:
    if form.spacing or np.allclose(geometry.spacing, usual.spacing, rtol=_TOLERANCE):
        return ""
    if form.fit == "resize" and np.allclose(geometry.extent, usual.extent, rtol=_TOLERANCE):
        return ""  # Resizing gives both the same spacing.
    return f"its voxels measure {_sizes(geometry)} mm, but the training scans' {_sizes(usual)} mm"


def unlike_scans(geometries: Mapping[str, Geometry], usual: Geometry, form: VolumeForm) -> list[str]:
    """Return a problem for each scan of another orientation, and one for all those of another spacing."""
    problems, spaced_otherwise = [], []
    for name, geometry in geometries.items():
        if fault := orientation_fault(geometry, usual):
            problems.append(f"{name}: {fault}")
        if fault := spacing_fault(geometry, usual, form):
            spaced_otherwise.append(f"{name}: {fault}")
    if spaced_otherwise:
        largest = np.max([geometry.extent for geometry in geometries.values()], axis=0)
        fitting = max(min(usual.spacing), *(largest / form.shape))
        problems.append(
            f"{len(spaced_otherwise):,} scan(s) have another spacing, such as {spaced_otherwise[0]}; "
            f'resample all of them with SET="volume_spacing={math.ceil(fitting * 100) / 100:g}"'
        )
    return problems


def _sizes(geometry: Geometry) -> str:
    return " x ".join(f"{size:.3g}" for size in geometry.spacing)
