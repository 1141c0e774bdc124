"""A run's samples, and batches of their stored pixels on the training device."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cbmlib.kit.data.dataset import Dataset, Split
from cbmlib.kit.training.interface import Task

CPU_RESIDENT_BYTES = 256 * 2**20
_GPU_RESIDENT_SHARE = 0.25
_LOAD_BYTES = 64 * 2**20
_BATCHES_AHEAD = 3


class FewSamples:
    """Samples in memory, which stand in for a `Split`. They take the classes in turn."""

    def __init__(self, pixels: np.ndarray, classes: int) -> None:
        self.pixels = pixels
        self.labels = np.arange(len(pixels)) % classes
        self.shape = pixels.shape[1:]
        self.dtype = pixels.dtype
        self.sample_bytes = pixels[0].nbytes

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(self.pixels[positions])


@dataclass(frozen=True)
class RunData:
    classes: list[str]
    training: Split | FewSamples
    scored: Split | FewSamples
    validation: Split | None = None  # scored too, where `scored` is the test set
    left_out: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, task: Task) -> Self:
        dataset, recipe = Dataset(task.data), task.recipe
        training, scored = dataset.splits_for(recipe)
        validation = None
        if recipe.evaluate_on == "test" and (dataset.count("validation") or recipe.hold_out_validation):
            validation = dataset.splits_for(recipe.model_copy(update={"evaluate_on": "validation"}))[1]
        return cls(dataset.classes, training, scored, validation, dataset.left_out, dataset.notes)

    def details(self) -> dict[str, Any]:
        """Return what a record says of its data."""
        details: dict[str, Any] = {
            "train_samples": len(self.training),
            "class_counts": np.bincount(self.training.labels, minlength=len(self.classes)).tolist(),
        }
        if self.validation is not None:
            details["validation_samples"] = len(self.validation)
        if self.left_out:
            details["left_out"] = self.left_out
        if self.notes:
            details["data_notes"] = self.notes
        return details


class Feeder:
    """Holds a split on the device if it fits, and streams it from the cache if not."""

    def __init__(self, split: Split | FewSamples, device: torch.device) -> None:
        self.split, self.device = split, device
        fits = len(split) * split.sample_bytes <= _room_on(device)
        self.resident = self._load() if fits else None

    def batches(self, size: int, order: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (pixels, positions). Pixels are (B, C, ...) and channels-last in memory."""
        if order is None:
            order = torch.arange(len(self.split))
        return self.batches_of(order, batch_sizes(len(order), size))

    def batches_of(self, order: Tensor, sizes: list[int]) -> Iterator[tuple[Tensor, Tensor]]:
        """As `batches`, with each one's size given."""
        on_device = order.to(self.device).split(sizes)
        if self.resident is not None:
            for positions in on_device:
                yield self.resident.index_select(0, positions).movedim(-1, 1), positions
            return
        for pixels, positions in zip(self._stream(order.split(sizes)), on_device, strict=True):
            yield pixels.to(self.device, non_blocking=True).movedim(-1, 1), positions

    def _load(self) -> Tensor:
        split = self.split
        dtype = getattr(torch, split.dtype.name)
        resident = torch.empty(len(split), *split.shape, dtype=dtype, device=self.device)
        chunk = max(1, _LOAD_BYTES // split.sample_bytes)
        for start in range(0, len(split), chunk):
            positions = np.arange(start, min(start + chunk, len(split)))
            resident[start : start + chunk] = torch.from_numpy(split.read(positions))
        return resident

    def _stream(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        with ThreadPoolExecutor(1) as reader:
            ahead: deque[Future[np.ndarray]] = deque()
            for number in range(len(batches) + _BATCHES_AHEAD):
                if number < len(batches):
                    ahead.append(reader.submit(self.split.read, batches[number].numpy()))
                if number >= _BATCHES_AHEAD:
                    pixels = torch.from_numpy(ahead.popleft().result())
                    # Pinned here: on the reader's thread it could spoil a CUDA graph's capture.
                    yield pixels.pin_memory() if self.device.type == "cuda" else pixels


def batch_sizes(samples: int, size: int) -> list[int]:
    """A last batch of one joins the batch before it, because batch norm cannot train on one."""
    full, rest = divmod(samples, size)
    sizes = [size] * full
    if rest == 1 and sizes:
        sizes[-1] += 1
    elif rest:
        sizes.append(rest)
    return sizes


def _room_on(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] * _GPU_RESIDENT_SHARE
    return CPU_RESIDENT_BYTES
