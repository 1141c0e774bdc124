"""The checkpoint written after every epoch: tensors and plain values, never code."""

import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from cbmlib.kit.support.files import atomic_write

FORMAT = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    # Through memory, so that a full disk raises OSError and not torch's RuntimeError.
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, **state}, buffer)
    with atomic_write(path, durable=False) as file:
        file.write(buffer.getbuffer())


def load_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return the saved state, or None if there is none or it is damaged."""
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # Damage shows up as nearly any type of error.
        warnings.warn(f"the checkpoint {path.name} is damaged; its run starts again", stacklevel=2)
        return None
    return state
