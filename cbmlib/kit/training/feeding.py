"""Batches of stored pixels on the training device."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from cbmlib.kit.data.dataset import Split

CPU_RESIDENT_BYTES = 256 * 2**20
_GPU_RESIDENT_SHARE = 0.25
_LOAD_BYTES = 64 * 2**20
_BATCHES_AHEAD = 3


class Feeder:
    """Holds a split on the device if it fits, and streams it from the cache if not."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.split, self.device = split, device
        self.resident: Tensor | None = None
        room = (
            torch.cuda.mem_get_info(device)[0] * _GPU_RESIDENT_SHARE
            if device.type == "cuda"
            else CPU_RESIDENT_BYTES
        )
        if len(split) * split.sample_bytes <= room:
            self.resident = torch.empty(
                len(split), *split.shape, dtype=getattr(torch, split.dtype.name), device=device
            )
            chunk = max(1, _LOAD_BYTES // split.sample_bytes)
            for start in range(0, len(split), chunk):
                positions = np.arange(start, min(start + chunk, len(split)))
                self.resident[start : start + chunk] = torch.from_numpy(split.read(positions))

    def batches(self, size: int, order: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (pixels, positions). Pixels are (B, C, ...) and channels-last in memory."""
        order = torch.arange(len(self.split)) if order is None else order
        sizes = batch_sizes(len(order), size)
        on_device = order.to(self.device).split(sizes)
        if self.resident is not None:
            for positions in on_device:
                yield self.resident.index_select(0, positions).movedim(-1, 1), positions
            return
        for pixels, positions in zip(self._stream(order.split(sizes)), on_device, strict=True):
            yield pixels.to(self.device, non_blocking=True).movedim(-1, 1), positions

    def _stream(self, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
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
    if rest == 1 and full:
        return [size] * (full - 1) + [size + 1]
    return [size] * full + [rest] * (rest > 0)
