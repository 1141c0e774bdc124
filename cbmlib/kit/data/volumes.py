"""Reading a scan: one orientation, one scale of intensity, one size."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from cbmlib.kit.data.inspection import Inspection

MAX_VOXELS = 512**3
VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nii.bz2", ".npy", ".mgz", ".mgh", ".hdr")


def read_volume(
    path: Path, shape: tuple[int, int, int], fit: str, inspection: Inspection | None = None
) -> np.ndarray:
    """Return (*shape, 1) float32 voxels, or raise ValueError or OSError with the reason."""
    if not path.is_file():
        raise ValueError("no such file")
    if path.suffix.lower() == ".npy":
        try:
            stored = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError):
            raise ValueError("not a whole .npy array of numbers") from None
        _check_header(stored.shape, stored.dtype)
        voxels = np.asarray(stored, dtype=np.float32)
    else:
        voxels = _read_nifti(path, inspection.notes if inspection else [])
    return standardise(voxels.reshape(voxels.shape[:3]), shape, fit)


def standardise(voxels: np.ndarray, shape: tuple[int, int, int], fit: str) -> np.ndarray:
    """Z-score `voxels`, then resize them to `shape` or pad them to it with their background."""
    # Contiguous, so that sums round alike however the file was laid out.
    voxels = np.ascontiguousarray(voxels, dtype=np.float64)
    if bad := int((~np.isfinite(voxels)).sum()):
        raise ValueError(f"{bad} voxels are NaN or infinite; set them to the background value")
    if voxels.min() == voxels.max():
        raise ValueError("every voxel has the same value")
    voxels = ((voxels - voxels.mean()) / voxels.std()).astype(np.float32)
    if fit == "resize":
        volume = torch.from_numpy(voxels)[None, None]
        # Averaging where an axis shrinks, since interpolation alone would alias.
        volume = F.adaptive_avg_pool3d(volume, tuple(map(min, voxels.shape, shape)))  # type: ignore[arg-type]
        return F.interpolate(volume, shape, mode="trilinear")[0, 0, ..., None].numpy()
    margins = [target - side for side, target in zip(voxels.shape, shape, strict=True)]
    if min(margins) < 0:
        raise ValueError(
            f"its shape {voxels.shape} exceeds volume_shape {shape}; raise that or set volume_fit=resize"
        )
    padding = [(margin // 2, margin - margin // 2) for margin in margins]
    return np.pad(voxels, padding, constant_values=voxels.min())[..., None]


def _read_nifti(path: Path, notes: list[str]) -> np.ndarray:
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.orientations import OrientationError
    from nibabel.spatialimages import HeaderDataError, SpatialImage

    try:
        image = nibabel.load(path)
        if not isinstance(image, SpatialImage):
            raise ImageFileError("it holds no volume")
        _check_header(image.shape, image.get_data_dtype())
        if _is_oriented(image, notes):
            image = nibabel.as_closest_canonical(image)
        return np.asarray(image.get_fdata(dtype=np.float32))
    except (ImageFileError, HeaderDataError, OrientationError, EOFError, OSError, zlib.error) as error:
        raise ValueError(f"not a whole NIfTI file ({str(error).splitlines()[0]})") from None


def _is_oriented(image: Any, notes: list[str]) -> bool:
    """Say whether to follow the image's affine: for a header without one, nibabel makes up a mirror."""
    header = image.header
    if not hasattr(header, "get_sform"):
        if "img" in image.valid_exts[0]:
            notes.append("are Analyze files, which have no orientation and are taken as radiological")
        return True
    stated = [affine for affine, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    if not stated:
        notes.append("have no orientation in their header and are taken as stored, so check left and right")
    elif len({np.linalg.det(affine) > 0 for affine in stated}) > 1:
        notes.append("have an sform and a qform that disagree on left and right; the sform is followed")
    return bool(stated)


def _check_header(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) < 3 or np.prod(shape[3:]) > 1:
        raise ValueError(
            f"a {len(shape)}-D array of shape {tuple(map(int, shape))}; save one 3-D volume per file"
        )
    if np.prod(shape, dtype=np.float64) > MAX_VOXELS:
        raise ValueError(f"larger than the limit of {MAX_VOXELS:,} voxels; resample it")
    if dtype.kind not in "biuf":
        raise ValueError(f"its voxels are {dtype}, not real numbers")
