"""A kept model on disk: one safetensors file of tensors, a JSON description and a checksum, never code."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError, field_validator
from torch import Tensor

from cbmlib.kit.models.architecture import Architecture
from cbmlib.kit.store.folder import KEY
from cbmlib.kit.store.record import Precision
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import atomic_write
from cbmlib.kit.support.settings import Recipe

FORMAT = 2  # Format 1 had no checksum.
Tensors = dict[str, Tensor]

_DESCRIPTION = "cbmlib"
_CHECKSUM = "cbmlib_sha256"
_GIVE_A_MODEL = "give a .safetensors file that a run kept, under RESULTS/PROFILE/models"
_GET_IT_AGAIN = "copy the file again, or train again"


class LastingRegime(BaseModel):
    """A regime that still changes the model's output when training is over."""

    name: str
    options: dict[str, Any]
    applied: dict[str, float]  # in the last epoch


class Description(BaseModel):
    """What the file says about its tensors. docs/models.md lists the fields."""

    format: int = FORMAT
    key: str
    classes: list[str]
    architecture: Architecture
    # A `Dataset.reading`: how a file is stored, before it is scaled to [-1, 1] and enlarged to the side.
    preprocessing: dict[str, Any]
    recipe: Recipe
    train_samples: int
    device: str
    hardware: str = ""  # Its run's record may name another, since a run can be trained again for its model.
    precision: Precision
    metrics: dict[str, float]
    regimes: list[LastingRegime] = []
    rebuildable: bool = True

    @field_validator("preprocessing")
    @classmethod
    def _whole_reading(cls, reading: dict[str, Any]) -> dict[str, Any]:
        needed = {"images": ("side", "levels"), "volumes": ("shape", "fit")}
        if any(name not in reading for name in needed[reading["kind"]]):
            raise ValueError("incomplete")
        return reading

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of a sample as the model sees it, without channels."""
        if self.preprocessing["kind"] == "volumes":
            return tuple(self.preprocessing["shape"])
        return self.recipe.side, self.recipe.side

    @property
    def detects(self) -> bool:
        return self.architecture.library == "ultralytics"


def write_model_file(path: Path, description: Description, tensors: Tensors) -> None:
    text = description.model_copy(update={"format": FORMAT}).model_dump_json()
    metadata = {"format": "pt", _DESCRIPTION: text, _CHECKSUM: _checksum(text, tensors)}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def read_model_file(path: Path) -> tuple[Description, Tensors]:
    """Return what was written, or raise UserError if the file is no longer that."""
    metadata = _read_metadata(path)
    description = _parse(metadata[_DESCRIPTION], path)
    # A run keeps its model under its key. Under any other name, a file may be any run's.
    if KEY.fullmatch(path.stem):
        _check_key(path, description, path.stem)
    tensors = safetensors.torch.load_file(path)
    if description.format == 1 and _CHECKSUM not in metadata:
        is_whole = all(_looks_trained(name, tensor) for name, tensor in tensors.items())
    else:
        is_whole = metadata.get(_CHECKSUM) == _checksum(metadata[_DESCRIPTION], tensors)
    if not is_whole or not tensors:
        raise UserError(f"{path}: it is damaged, and no longer holds what was saved; {_GET_IT_AGAIN}")
    return description, tensors


def read_description(path: Path) -> Description:
    """Return what the file says of its model, without reading or checking the tensors."""
    return _parse(_read_metadata(path)[_DESCRIPTION], path)


def check_model_file(path: Path, key: str) -> None:
    """Raise UserError unless `path` is the whole model of the run with this key."""
    description, _ = read_model_file(path)
    _check_key(path, description, key)


def rename_classes(path: Path, classes: Sequence[str]) -> None:
    """Give the model's outputs these names, in order. A file that has them already is not touched."""
    if read_description(path).classes == list(classes):
        return
    description, tensors = read_model_file(path)
    if len(classes) != len(description.classes):
        raise UserError(f"{path}: its model has {len(description.classes)} classes, not {len(classes)}")
    try:
        write_model_file(path, description.model_copy(update={"classes": list(classes)}), tensors)
    except OSError as error:
        raise UserError(
            f"{path}: it has the classes' old names, and cannot be rewritten ({error.strerror}); "
            "make its folder writable"
        ) from None


def _read_metadata(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise UserError(f"{path}: no such file; {_GIVE_A_MODEL}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata: dict[str, str] = file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"{path}: not a whole safetensors file ({error}); {_GIVE_A_MODEL}") from None
    if _DESCRIPTION not in metadata:
        raise UserError(f"{path}: it holds weights, but no classes or architecture; {_GIVE_A_MODEL}")
    return metadata


def _parse(text: str, path: Path) -> Description:
    try:
        values = json.loads(text)
        if values["format"] > FORMAT:
            raise UserError(f"{path}: a newer cbmlib wrote it; upgrade cbmlib")
        values["recipe"] = Recipe.IMPLIED | values["recipe"]
        return Description.model_validate(values)
    except (json.JSONDecodeError, KeyError, TypeError, ValidationError):
        raise UserError(f"{path}: its description is damaged; {_GET_IT_AGAIN}") from None


def _check_key(path: Path, description: Description, key: str) -> None:
    if description.key != key:
        raise UserError(f"{path}: it holds the model of run {description.key}, not of {key}; {_GET_IT_AGAIN}")


def _checksum(description: str, tensors: Tensors) -> str:
    checksum = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        checksum.update(tensor.flatten().view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def _looks_trained(name: str, tensor: Tensor) -> bool:
    """Without a checksum, damage shows only as values that no training leaves."""
    if name.startswith("regimes/"):
        return True
    if name.endswith(".weight") and tensor.ndim > 1 and not tensor.any():
        return False
    return bool(tensor.isfinite().all())
