"""Keeping a run's model, and loading it for use. See docs/models.md."""

import json
import math
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cbmlib.kit.data.cache import INDEX
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.data.reading import read_picture, read_sample
from cbmlib.kit.inference.assembling import assemble, regime_tensors, with_lasting_regimes
from cbmlib.kit.inference.model_file import Description, read_model_file, write_model_file
from cbmlib.kit.inference.samples import channels_last
from cbmlib.kit.models.architecture import Architecture, describe, library_tensors
from cbmlib.kit.regimes import REGISTRY, load_regime_file
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.interface import Outcome, Task


class SavedModel(nn.Module):
    """Maps a batch of preprocessed samples to logits, in the order of `classes`."""

    def __init__(self, network: nn.Module, description: Description) -> None:
        super().__init__()
        self.network = network
        self.description = description
        self.classes = description.classes

    @property
    def detects(self) -> bool:
        return self.description.detects

    def forward(self, samples: Tensor) -> Any:
        return self.network(samples)

    def preprocess(self, sample: Image.Image | np.ndarray | Tensor | str | Path) -> Tensor:
        """Return one picture or volume, in memory or in a file, as the model takes it, with no batch axis."""
        reading = self.description.preprocessing
        if isinstance(sample, str):
            sample = Path(sample)
        elif isinstance(sample, (np.ndarray, Tensor)):
            sample = channels_last(np.asarray(sample), reading["kind"])
        if self.detects:
            from cbmlib.kit.models.detectors import letterbox

            return letterbox(read_picture(sample, reading), reading["side"])
        return self.normalise(read_sample(sample, reading)[None])[0]

    def normalise(self, stored: np.ndarray) -> Tensor:
        """Return the model's input for a batch of samples as the cache stores them."""
        return normalise(torch.tensor(stored).movedim(-1, 1), self.description.recipe.side)


def save_model(path: str | Path, outcome: Outcome, task: Task, hardware: str = "") -> None:
    """Write `outcome.model`, with all that `load_model` needs to make it give the same answers."""
    assert outcome.model is not None
    architecture = describe(outcome.model, task.recipe)
    metrics = outcome.model_metrics or outcome.metrics
    description = Description(
        key=task.key,
        classes=outcome.classes,
        architecture=architecture,
        preprocessing=_reading(task, architecture),
        recipe=task.recipe,
        train_samples=outcome.details["train_samples"],
        device=torch.device(task.device).type,
        hardware=hardware,
        precision=task.precision,
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
    )
    weights = library_tensors(outcome.model, architecture)
    description = with_lasting_regimes(description, weights, outcome, task)
    if not description.rebuildable:
        warnings.warn(_not_rebuildable(path, description), stacklevel=2)
    tensors = weights | regime_tensors(description.regimes, outcome)
    # safetensors takes neither channels-last nor shared memory.
    copies = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    write_model_file(Path(path), description, copies)


def load_model(path: str | Path, regime_files: Iterable[str | Path] = (), device: str = "cpu") -> SavedModel:
    """Return a kept model in evaluation mode, with `.classes` and `.preprocess`.

    Nothing in the file is executed. If a regime of your own is still at work in the model, name its
    file in `regime_files`.
    """
    description, tensors = read_model_file(Path(path))
    for file in regime_files:
        load_regime_file(Path(file).absolute())
    if not description.rebuildable:
        raise UserError(_not_rebuildable(path, description))
    for regime in description.regimes:
        if regime.name not in REGISTRY:
            raise UserError(
                f"{path}: the regime '{regime.name}' is still at work in this model, and a model file holds "
                "no code; name the .py file that defines it (--regime-file, or regime_files in load_model)"
            )
    try:
        network = assemble(description, tensors, torch.device(device))
    except (RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"{path}: cannot rebuild the model: {str(error).splitlines()[0]}") from error
    return SavedModel(network, description).eval()


def _reading(task: Task, architecture: Architecture) -> dict[str, Any]:
    """Return how the run's samples were read."""
    if architecture.library != "ultralytics":
        return Dataset(task.data).reading
    index = json.loads((task.data / INDEX).read_bytes())
    scale = {"levels": index["levels"], "lenient": index["lenient"]}
    return {"kind": "images", "side": task.recipe.side, "letterbox": True, **scale}


def _not_rebuildable(path: str | Path, description: Description) -> str:
    names = " or ".join(f"'{regime.name}'" for regime in description.regimes)
    return (
        f"{path} holds the weights, but not what the regime {names} left in the model. Let that follow "
        "from the regime's options and the epoch, or return it from the regime's state(), and train again"
    )
