"""Reading a scan: one orientation, one scale of intensity, one size."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from cbmlib.kit.data.geometry import Geometry
from cbmlib.kit.data.inspection import Inspection

MAX_VOXELS = 512**3
VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nii.bz2", ".npy", ".mgz", ".mgh", ".hdr")
NO_SPACING = "an array has no voxel size, which volume_spacing needs; save it as NIfTI"

_STATED = "a stated orientation"
_ABSENT = "no orientation in the header (so it is taken as stored)"
_TORN = "an sform and a qform that disagree on left and right (so the sform is followed)"
_ANALYZE = "an Analyze header, with no orientation (so it is taken as radiological)"


def read_volume(
    path: Path,
    shape: tuple[int, int, int],
    fit: str,
    inspection: Inspection | None = None,
    spacing: float | None = None,
) -> np.ndarray:
    """Return (*shape, 1) float32 voxels, or raise ValueError or OSError with the reason.

    With `spacing`, the scan is resampled to voxels of that many mm and then padded, whatever `fit` is.
    """
    if not path.is_file():
        raise ValueError("no such file")
    if path.suffix.lower() == ".npy":
        if spacing:
            raise ValueError(NO_SPACING)
        return standardise(_read_array(path), shape, fit)

    voxels, geometry = _read_nifti(path)
    if inspection:
        inspection.geometry = geometry
        if geometry.orientation != _STATED:
            inspection.notes.append(f"have {geometry.orientation}")
    if not spacing:
        return standardise(voxels, shape, fit)
    resampled = tuple(max(1, round(size / spacing)) for size in geometry.extent)
    if np.greater(resampled, shape).any():
        raise ValueError(
            f"at {spacing:g} mm its shape {resampled} exceeds volume_shape {shape}; "
            "raise that or volume_spacing"
        )
    return _padded(_resized(_z_scored(voxels), resampled), shape)[..., None]


def standardise(voxels: np.ndarray, shape: tuple[int, int, int], fit: str) -> np.ndarray:
    """Z-score `voxels`, then resize them to `shape` or pad them to it with their background."""
    bring_to = _resized if fit == "resize" else _padded
    return bring_to(_z_scored(voxels), shape)[..., None]


def _z_scored(voxels: np.ndarray) -> np.ndarray:
    # Contiguous, so that sums round alike however the file was laid out.
    voxels = np.ascontiguousarray(voxels, dtype=np.float64)
    if bad := int((~np.isfinite(voxels)).sum()):
        raise ValueError(f"{bad} voxels are NaN or infinite; set them to the background value")
    if voxels.min() == voxels.max():
        raise ValueError("every voxel has the same value")
    _check_for_odd_voxels(voxels)
    return np.asarray((voxels - voxels.mean()) / voxels.std(), dtype=np.float32)


def _check_for_odd_voxels(voxels: np.ndarray) -> None:
    """A few values far from all others, such as -9999 for no data, would flatten the rest."""
    few = max(1, voxels.size // 1000)
    ranked = np.partition(voxels, [few, -1 - few], axis=None)
    low, high = ranked[few], ranked[-1 - few]
    if high > low and np.ptp(voxels) > 100 * (high - low):
        raise ValueError(
            f"its values run from {voxels.min():g} to {voxels.max():g}, but nearly all lie between {low:g} "
            f"and {high:g}; set the odd voxels to the background value"
        )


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
