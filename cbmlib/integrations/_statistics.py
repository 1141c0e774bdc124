"""Measuring batch normalisation anew on unmasked images, without changing anything else in a run.

A model that has trained on masked images holds their mean and variance, and so misjudges whole ones.
"""

import random
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy, deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cbmlib._samples import change_tensors, parts_of, with_parts

_MOST_BATCHES = 16  # Batch normalisation's own running mean rests on about as many.
_MOST_BYTES = 512 * 2**20

Forward = Callable[[Any, Any], object]  # Takes a model and a batch, and passes the one through the other.


class CleanStatistics:
    """Keeps a few of the training batches as they were before masking, and measures a model on them."""

    def __init__(self) -> None:
        self.batches: list[Any] = []
        self.capacity = _MOST_BATCHES
        self.replaced: dict[nn.Module, tuple[Tensor, Tensor]] = {}  # What training had, and what we put in.
        self.stale = False  # Whether the model holds statistics of masked images.
        self._offered = 0
        self._random = random.Random(0)
        self._in_training: set[str] = set()

    def start_epoch(self) -> None:
        """Let the coming batches replace those kept so far."""
        self._offered = 0

    def wants_next(self) -> bool:
        """Whether to `keep` the next batch. All of an epoch have the same chance (reservoir sampling)."""
        self._offered += 1
        self._slot = (
            self._offered - 1 if self._offered <= self.capacity else self._random.randrange(self._offered)
        )
        return self._slot < self.capacity

    def keep(self, batch: Any) -> None:
        if not self.batches:
            size = sum(tensor.nbytes for tensor in tensors_in(batch))
            self.capacity = min(max(_MOST_BYTES // (size + 1), 2), _MOST_BATCHES)
        self.batches[self._slot : self._slot + 1] = [batch]

    def offer(self, batch: Any) -> None:
        if self.wants_next():
            self.keep(copy_to("cpu", batch))

    def note_step(self, model: nn.Module) -> None:
        """Call this after a training step. A layer in eval mode then is frozen, and stays as it is."""
        self._in_training = {name for name, module in model.named_modules() if module.training}
        self.stale = True

    def refresh(self, models: list[Any], forward: Forward) -> None:
        """Measure the model that trains, and copies of it such as a moving average. Every rank must."""
        if not self.stale:
            return
        self.stale, self.replaced = False, {}
        # A model may talk to the other ranks, so all of them make the same number of passes.
        batches = self.batches[: min(_from_each_rank(len(self.batches)))]
        for model in models:
            try:
                sums = _from_each_rank(self._sums(model, batches, forward))
            except Exception as error:
                raise RuntimeError(
                    f"CBM could not measure batch normalisation on unmasked images ({error!r}). Pass "
                    "refresh_statistics=False, and call torch.optim.swa_utils.update_bn after training"
                ) from error
            for name, layer in batch_norms(model).items():
                if layer not in self.replaced and (found := [some[name] for some in sums if name in some]):
                    count, total, squares = torch.stack(found).sum(0)
                    variance = (squares - total**2 / count) / (count - 1).clamp(min=1)
                    held = values_of(layer)
                    _put(layer, torch.stack([total / count, variance.clamp(min=0)]).float())
                    self.replaced[layer] = held, values_of(layer)

    def restore(self) -> None:
        """Give training its own statistics back, which a teacher may copy. Those set since then stay."""
        for layer, (held, measured) in self.replaced.items():
            if values_of(layer).equal(measured):
                _put(layer, held)
            self.stale = True
        self.replaced = {}

    def _sums(self, model: nn.Module, batches: list[Any], forward: Forward) -> dict[str, Any]:
        """Return for each layer the count, the sum and the sum of squares of each channel's inputs."""
        layers = {name: layer for name, layer in batch_norms(model).items() if name in self._in_training}
        sums: dict[str, Any] = {}

        def add(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            values = inputs[0].detach().float()
            count = values.numel() // values.shape[1]
            # A lone value has no variance to be normalised by, unless other ranks add theirs.
            layer.training = count > 1 or (isinstance(layer, nn.SyncBatchNorm) and _has_ranks())
            if count:
                moments = torch.var_mean(values, [0, *range(2, values.ndim)], correction=0)
                variance, mean = torch.stack(moments).cpu().double()  # An Apple GPU has no float64.
                sums[name] = sums.get(name, 0) + count * torch.stack([mean**0, mean, variance + mean**2])

        if not layers:
            return sums
        device = next(iter(layers.values())).running_mean.device
        with _changes_undone(model, device), torch.no_grad(), torch.compiler.set_stance("force_eager"):
            for name, module in model.named_modules():
                module.training = name in self._in_training
            for name, layer in layers.items():
                layer.register_forward_pre_hook(partial(add, name))
            for batch in batches:
                forward(model, copy_to(device, batch))
        return sums


def batch_norms(model: nn.Module) -> dict[str, Any]:
    """Return the layers that keep statistics. A momentum of 0 is one more way to freeze them."""
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, _BatchNorm)}
    return {
        name: layer for name, layer in layers.items() if layer.track_running_stats and layer.momentum != 0
    }


def values_of(layer: Any) -> Tensor:
    return torch.stack([layer.running_mean, layer.running_var]).cpu()


def copy_to(device: torch.device | str, batch: Any) -> Any:
    return change_tensors(batch, lambda tensor: tensor.detach().to(device, copy=True))


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [tensor for part in parts_of(value).values() for tensor in tensors_in(part)]


def _put(layer: Any, values: Tensor) -> None:
    layer.running_mean.data.copy_(values[0])
    layer.running_var.data.copy_(values[1])


def _has_ranks() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def _from_each_rank(value: Any) -> list[Any]:
    values = [value] * (distributed.get_world_size() if _has_ranks() else 1)
    if _has_ranks():
        with torch.inference_mode(False):
            distributed.all_gather_object(values, value)
    return values


@contextmanager
def _changes_undone(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Let the model work on copies of its state: a `forward` may draw, count, or move a momentum teacher."""
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(
            torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)
        )
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        for module in model.modules():
            undo.callback(object.__setattr__, module, "__dict__", vars(module))
            object.__setattr__(module, "__dict__", _copied(vars(module)))
        for weight in model.parameters():
            if type(weight) is nn.Parameter:  # The memory of a sharded one cannot be exchanged.
                undo.callback(setattr, weight, "data", weight.data)
                weight.data = weight.data.clone()
        yield


def _copied(value: Any) -> Any:
    """Copy plain containers, tensors and generators. Parameters, modules and other objects are shared."""
    if type(value) is Tensor and not value.requires_grad:
        return value.clone()
    if type(value) is list:
        return [_copied(entry) for entry in value]
    if type(value) in (dict, OrderedDict, defaultdict):
        return with_parts(copy(value), {key: _copied(entry) for key, entry in value.items()})
    is_generator = isinstance(
        value, (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
    )
    return deepcopy(value) if is_generator else value
