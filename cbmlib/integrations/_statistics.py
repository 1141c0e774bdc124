"""Measuring batch normalisation anew on unmasked images, without changing anything else in a run.

A model that has trained on masked images holds their mean and variance, and so misjudges whole ones.
"""

import random
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import update_bn

from cbmlib._samples import change_tensors

# Batch normalisation's own running mean rests on about as many batches.
_MOST_BATCHES = 16
_FEWEST_BATCHES = 2
_MOST_BYTES = 512 * 2**20

Forward = Callable[[Any, Any], object]  # Takes a model and a batch, and passes the one through the other.


class CleanStatistics:
    """Keeps a few of the training batches as they were before masking, and measures a model on them."""

    def __init__(self) -> None:
        self.batches: list[Any] = []
        self.stale = False  # Whether the model has trained since it was last measured.
        self._capacity = _MOST_BATCHES
        self._offered = 0
        self._random = random.Random(0)
        self._in_training: set[str] = set()

    @property
    def is_full(self) -> bool:
        return len(self.batches) >= self._capacity

    def start_epoch(self) -> None:
        """Let the coming batches replace those kept so far."""
        self._offered = 0

    def offer(self, batch: Any) -> None:
        """Maybe keep a copy of `batch`. All of an epoch have the same chance (reservoir sampling)."""
        if not self.batches:
            self._capacity = min(max(_MOST_BYTES // _size(batch), _FEWEST_BATCHES), _MOST_BATCHES)
        self._offered += 1
        slot = self._offered - 1
        if slot >= self._capacity:
            slot = self._random.randrange(self._offered)
        if slot == len(self.batches) and not self.is_full:
            self.batches.append(_copy_to("cpu", batch))
        elif slot < self._capacity:
            self.batches[slot] = _copy_to("cpu", batch)

    def note_step(self, model: nn.Module) -> None:
        """Call this after a training step. A layer in eval mode then is frozen, and stays as it is."""
        self._in_training = {name for name, module in model.named_modules() if module.training}
        self.stale = True

    def refresh(self, models: list[Any], forward: Forward) -> None:
        """Measure the model that trains, or copies of it such as a moving average, unless that is done."""
        if not self.stale:
            return
        self.stale = False
        for model in models:
            try:
                self._measure(model, forward)
            except Exception as error:
                raise RuntimeError(
                    f"CBM could not measure batch normalisation on unmasked images ({error!r}). Pass "
                    "refresh_statistics=False, and call torch.optim.swa_utils.update_bn after training"
                ) from error

    def _measure(self, model: nn.Module, forward: Forward) -> None:
        layers = [
            module
            for name, module in model.named_modules()
            if name in self._in_training and _keeps_statistics(module)
        ]
        if not layers:
            return
        device = layers[0].running_mean.device
        with torch.inference_mode(False), torch.compiler.set_stance("force_eager"):
            with same_random_state(device), _changes_undone(model):
                for name, module in model.named_modules():
                    module.training = name in self._in_training
                    if isinstance(module, nn.SyncBatchNorm):  # Ranks may differ in what they have kept.
                        vars(module)["forward"] = partial(_BatchNorm.forward, module)
                # update_bn would keep only the first part of a batch that is a tuple.
                batches = ({"batch": _copy_to(device, batch)} for batch in self.batches)
                update_bn(batches, _Layers(layers, lambda wrapped: forward(model, wrapped["batch"])))
                reached = [layer for layer in layers if layer.num_batches_tracked > 0]
                measured = {layer: (layer.running_mean, layer.running_var) for layer in reached}
            for layer, (mean, variance) in measured.items():
                layer.running_mean.copy_(mean)
                layer.running_var.copy_(variance)


def has_batch_norm(model: nn.Module) -> bool:
    return any(_keeps_statistics(module) for module in model.modules())


@contextmanager
def same_random_state(device: torch.device) -> Iterator[None]:
    """Put the global generators of Python, NumPy and torch back afterwards."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    devices = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(devices, device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class _Layers(nn.ModuleList):
    """Stands in for the model in `update_bn`, which resets every batch-norm layer that it finds."""

    def __init__(self, layers: list[nn.Module], run: Callable[[Any], object]) -> None:
        super().__init__(layers)
        self.run = run

    def forward(self, batch: Any) -> None:
        self.run(batch)


@contextmanager
def _changes_undone(model: nn.Module) -> Iterator[None]:
    """Let the modules work on copies of their attributes and buffers, such as counters and metrics."""
    originals = {module: dict(vars(module)) for module in model.modules()}
    try:
        for module, attributes in originals.items():
            vars(module).update(_copied(attributes))
        yield
    finally:
        for module, attributes in originals.items():
            vars(module).clear()
            vars(module).update(attributes)


def _copied(value: Any) -> Any:
    """Copy plain containers and tensors. Parameters, modules and other objects are shared."""
    if type(value) is Tensor and not value.requires_grad:
        return value.clone()
    if type(value) is list:
        return [_copied(entry) for entry in value]
    if type(value) in (dict, OrderedDict, defaultdict):
        copied = copy(value)
        for key, entry in value.items():
            copied[key] = _copied(entry)
        return copied
    return value


def _keeps_statistics(module: nn.Module) -> bool:
    # A momentum of 0 is one more way to freeze a layer.
    return isinstance(module, _BatchNorm) and module.track_running_stats and module.momentum != 0


def _copy_to(device: torch.device | str, batch: Any) -> Any:
    return change_tensors(batch, lambda tensor: tensor.detach().to(device, copy=True))


def _size(batch: Any) -> int:
    sizes = [1]
    change_tensors(batch, lambda tensor: sizes.append(tensor.numel() * tensor.element_size()))
    return sum(sizes)
