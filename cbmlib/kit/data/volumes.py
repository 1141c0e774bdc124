"""Reading a scan: one orientation, one scale of intensity, one size."""

import zlib
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

MAX_VOXELS = 512**3


def read_volume(path: Path, shape: tuple[int, int, int], fit: str) -> np.ndarray:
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
        voxels = _read_nifti(path)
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


def _read_nifti(path: Path) -> np.ndarray:
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.orientations import OrientationError
    from nibabel.spatialimages import HeaderDataError, SpatialImage

    try:
        image = nibabel.load(path)
        if not isinstance(image, SpatialImage):
            raise ImageFileError("it holds no volume")
        _check_header(image.shape, image.get_data_dtype())
        return np.asarray(nibabel.as_closest_canonical(image).get_fdata(dtype=np.float32))
    except (ImageFileError, HeaderDataError, OrientationError, EOFError, OSError, zlib.error) as error:
        raise ValueError(f"not a whole NIfTI file ({str(error).splitlines()[0]})") from None


def _check_header(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) < 3 or np.prod(shape[3:]) > 1:
        raise ValueError(
            f"a {len(shape)}-D array of shape {tuple(map(int, shape))}; save one 3-D volume per file"
        )
    if np.prod(shape, dtype=np.float64) > MAX_VOXELS:
        raise ValueError(f"larger than the limit of {MAX_VOXELS:,} voxels; resample it")
    if dtype.kind not in "biuf":
        raise ValueError(f"its voxels are {dtype}, not real numbers")
