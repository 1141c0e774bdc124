"""Running a model in the middle of training without changing how the training goes on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Afterwards, put back each layer's mode, the batch statistics and torch's random state."""
    modes = {layer: layer.training for layer in model.modules()}
    statistics: dict[Tensor, Tensor] = {}
    for layer in batch_norms(model):
        statistics |= {buffer: buffer.clone() for buffer in layer.buffers()}
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    try:
        with torch.random.fork_rng(list(gpus)):
            yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode
        for buffer, value in statistics.items():
            buffer.copy_(value)  # In place, since a CUDA graph holds its address.
