"""Reading a scan: one orientation, one scale of intensity, one size."""

import math
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from cbmlib.kit.data.inspection import Geometry, Inspection, VolumeForm, digest_of_array
from cbmlib.kit.support.files import digest_of

MAX_VOXELS = 512**3
VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nii.bz2", ".npy", ".mgz", ".mgh", ".hdr")

_TOLERANCE = 0.05  # of a voxel's size
_STATED = "a stated orientation"
_ABSENT = "no orientation in the header (so it is taken as stored)"
_TORN = "an sform and a qform that disagree on left and right (so the sform is followed)"
_ANALYZE = "an Analyze header, with no orientation (so it is taken as radiological)"


def read_volume(path: Path, form: VolumeForm, inspection: Inspection | None = None) -> np.ndarray:
    """Return (*shape, 1) float32 voxels, or raise ValueError or OSError with the reason."""
    inspection = inspection or Inspection()
    if not path.is_file():
        raise ValueError("no such file")
    if path.suffix.lower() == ".npy":
        return standardise(_read_array(path), form, inspection)
    voxels, inspection.geometry = _read_nifti(path)
    if inspection.geometry.orientation != _STATED:
        inspection.notes.append(f"have {inspection.geometry.orientation}")
    return standardise(voxels, form, inspection)


def standardise(voxels: np.ndarray, form: VolumeForm, inspection: Inspection) -> np.ndarray:
    """Z-score `voxels`, then resize them to the form's shape or pad them to it with their background."""
    # Contiguous, so that sums round alike however the file was laid out.
    voxels = np.ascontiguousarray(voxels.reshape(voxels.shape[:3]), dtype=np.float64)
    _check_values(voxels)
    scored = np.asarray((voxels - voxels.mean()) / voxels.std(), dtype=np.float32)
    inspection.voxels, inspection.unturned = digest_of_array(scored), _digest_however_turned(voxels)
    if not form.spacing:
        return (_resized if form.fit == "resize" else _padded)(scored, form.shape)[..., None]
    if not inspection.geometry:
        raise ValueError("an array has no voxel size, which volume_spacing needs; save it as NIfTI")
    resampled = tuple(max(1, round(size / form.spacing)) for size in inspection.geometry.extent)
    if np.greater(resampled, form.shape).any():
        raise ValueError(
            f"at {form.spacing:g} mm its shape {resampled} exceeds volume_shape {form.shape}; "
            "raise that or volume_spacing"
        )
    return _padded(_resized(scored, resampled), form.shape)[..., None]


def _check_values(voxels: np.ndarray) -> None:
    if bad := int((~np.isfinite(voxels)).sum()):
        raise ValueError(f"{bad} voxels are NaN or infinite; set them to the background value")
    lowest, highest = voxels.min(), voxels.max()
    if lowest == highest:
        raise ValueError("every voxel has the same value")
    # A mark for no data, such as -9999 or 3e38, would flatten the rest. No lesion is that bright.
    few = max(1, voxels.size // 1000)
    low, high = np.partition(voxels, [few, -1 - few], axis=None)[[few, -1 - few]]
    if high > low and (low - lowest > 100 * (high - low) or highest - high > 100_000 * (high - low)):
        raise ValueError(
            f"its values run from {lowest:g} to {highest:g}, but nearly all lie between {low:g} "
            f"and {high:g}; set the odd voxels to the background value"
        )


def _digest_however_turned(voxels: np.ndarray) -> str:
    """Hash each slice's sum, along each axis. The bits are summed as integers, so no order rounds them."""
    bits = voxels.astype(np.float32).view(np.uint32)
    sums = [bits.sum(axes, dtype=np.uint64).tolist() for axes in ((0, 1), (0, 2), (1, 2))]
    return digest_of(sorted(min(line, line[::-1]) for line in sums))


def _resized(voxels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    volume = torch.from_numpy(voxels)[None, None]
    # Averaging where an axis shrinks, since interpolation alone would alias.
    shrunk: Any = tuple(map(min, voxels.shape, shape))
    volume = F.adaptive_avg_pool3d(volume, shrunk)
    return F.interpolate(volume, tuple(shape), mode="trilinear")[0, 0].numpy()


def _padded(voxels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    margins = [target - side for side, target in zip(voxels.shape, shape, strict=True)]
    if min(margins) < 0:
        raise ValueError(
            f"its shape {voxels.shape} exceeds volume_shape {shape}; raise that or set volume_fit=resize"
        )
    padding = [(margin // 2, margin - margin // 2) for margin in margins]
    return np.pad(voxels, padding, constant_values=voxels.min())


def _read_array(path: Path) -> np.ndarray:
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise ValueError("not a whole .npy array of numbers") from None
    _check_header(stored.shape, stored.dtype)
    return np.asarray(stored, dtype=np.float32).reshape(stored.shape[:3])


def _read_nifti(path: Path) -> tuple[np.ndarray, Geometry]:
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.orientations import OrientationError
    from nibabel.spatialimages import HeaderDataError, SpatialImage

    try:
        image = nibabel.load(path)
        if not isinstance(image, SpatialImage):
            raise ImageFileError("it holds no volume")
        _check_header(image.shape, image.get_data_dtype())
        orientation = _orientation(image)
        if orientation != _ABSENT:  # For a header without one, nibabel makes up a mirror.
            image = nibabel.as_closest_canonical(image)
        voxels = np.asarray(image.get_fdata(dtype=np.float32)).reshape(image.shape[:3])
    except (ImageFileError, HeaderDataError, OrientationError, EOFError, OSError, zlib.error) as error:
        raise ValueError(f"not a whole NIfTI file ({str(error).splitlines()[0]})") from None
    spacing = np.linalg.norm(image.affine[:3, :3], axis=0)
    return voxels, Geometry(orientation, spacing.tolist(), (spacing * voxels.shape).tolist())


def _orientation(image: Any) -> str:
    header = image.header
    if not hasattr(header, "get_sform"):
        return _ANALYZE if "img" in image.valid_exts[0] else _STATED
    stated = [affine for affine, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    if not stated:
        return _ABSENT
    handedness = {np.linalg.det(affine) > 0 for affine in stated}
    return _TORN if len(handedness) > 1 else _STATED


def _check_header(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) < 3 or np.prod(shape[3:]) > 1:
        raise ValueError(
            f"a {len(shape)}-D array of shape {tuple(map(int, shape))}; save one 3-D volume per file"
        )
    if np.prod(shape, dtype=np.float64) > MAX_VOXELS:
        raise ValueError(f"larger than the limit of {MAX_VOXELS:,} voxels; resample it")
    if dtype.kind not in "biuf":
        raise ValueError(f"its voxels are {dtype}, not real numbers")


def usual_geometry(geometries: Sequence[Geometry]) -> Geometry:
    """Return the commonest orientation, with the sizes of the scan whose spacing is the median."""
    orientation = Counter(geometry.orientation for geometry in geometries).most_common(1)[0][0]
    by_spacing = sorted(geometries, key=lambda geometry: (geometry.spacing, geometry.extent))
    return by_spacing[len(by_spacing) // 2]._replace(orientation=orientation)


def geometry_fault(geometry: Geometry, usual: Geometry, form: VolumeForm) -> str:
    """Say why a scan cannot be compared with the training scans; nothing if it can."""
    if geometry.orientation != usual.orientation:
        return (
            f"it has {geometry.orientation}, but the training scans have {usual.orientation}, "
            "so left and right may be swapped; correct the headers"
        )
    if form.spacing or np.allclose(geometry.spacing, usual.spacing, rtol=_TOLERANCE):
        return ""
    if form.fit == "resize" and np.allclose(geometry.extent, usual.extent, rtol=_TOLERANCE):
        return ""  # Resizing gives both the same spacing.
    own, others = (" x ".join(f"{size:.3g}" for size in some.spacing) for some in (geometry, usual))
    return f"its voxels measure {own} mm, but the training scans' {others} mm; resample it to that"


def unlike_scans(geometries: Mapping[str, Geometry], usual: Geometry, form: VolumeForm) -> list[str]:
    """Return a problem for each scan that is unlike the others, with a spacing that would fit them all."""
    largest = np.max([geometry.extent for geometry in geometries.values()], axis=0)
    fitting = math.ceil(100 * max(min(usual.spacing), *(largest / form.shape))) / 100
    remedy = f', or all of them with SET="volume_spacing={fitting:g}"'
    return [
        f"{name}: {fault}{remedy if geometry.orientation == usual.orientation else ''}"
        for name, geometry in geometries.items()
        if (fault := geometry_fault(geometry, usual, form))
    ]
