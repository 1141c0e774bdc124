"""Noting the way that images take through a real training step, to send whole images along it later.

A step may update a teacher, step an optimiser or log, so it can never be run a second time. What is
noted are its calls of networks, and the tensor operations that lead from the images to those.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from cbmlib._samples import change_tensors, parts_of, with_parts
from cbmlib.integrations._statistics import batch_norms, copy_to, tensors_in, values_of


class _Place(int):
    """Stands for a tensor that a replay makes anew. They are counted from the images on."""


class Recorder(TorchFunctionMode):
    """`root` is the module whose step is watched. It, or one of the `holders`, may keep averaged copies."""

    def __init__(self, root: nn.Module, holders: list[Any]) -> None:
        self.root, self.holders = root, [root, *holders]
        self.networks = nn.ModuleList()  # The outermost parts of `root` that images have reached.
        self._trained: set[nn.Module] = set()  # Those of them that were in training mode.
        self._watching = ExitStack()
        self._at_start = {layer: values_of(layer) for layer in batch_norms(self._everything()).values()}

    def record(self, clean: list[Tensor], masked: list[Tensor], step: Callable[[], Any]) -> tuple[Any, Any]:
        """Run `step`, which meets `masked`. Return its result, and what `replay` needs to use `clean`."""
        self._places = WeakTensorKeyDictionary({images: _Place(n) for n, images in enumerate(masked)})
        self._made, self._device = len(masked), masked[0].device.type
        self._calls: list[Any] = []
        self._needed = 0  # The calls after the last batch normalisation are of no use.
        self._parts = set(self.root.modules()) - {self.root}
        with self._watching:
            self._watch()
            result = step()
        calls, self._calls = self._calls[: self._needed], []
        return result, (clean, copy_to("cpu", calls))

    def _watch(self) -> None:
        # As torch.fx does. A hook would be copied and saved with the model, and recompile it.
        kind: Any = nn.Module
        self._watching.callback(setattr, kind, "__call__", kind.__call__)
        self._call, kind.__call__ = kind.__call__, lambda *given, **named: self._call_module(given, named)
        self._watching.enter_context(torch.compiler.set_stance("force_eager"))
        self._watching.enter_context(self)

    def _call_module(self, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        module = given[0]
        if module not in self._parts or not (batch_norms(module) or list(module.parameters())):
            return self._call(*given, **named)
        self._watching.close()  # A network runs as if nobody watched.
        try:
            return self._note(module, given[1:], named)
        finally:
            self._watch()

    def __torch_function__(self, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        return self._note(function, given, named or {})

    def _note(self, called: Any, given: Any, named: Any) -> Any:
        name, places = getattr(called, "__name__", ""), self._places
        from_images = any(tensor in places for tensor in tensors_in((given, named)))
        if not from_images or name == "grad":  # A gradient, as for adversarial images, is used as it was.
            return called(*given, **named)
        inputs = change_tensors((given, named), lambda x: places[x] if x in places else x.detach().clone())
        result = called(*given, **named)
        if isinstance(called, nn.Module):
            network = getattr(called, "_orig_mod", called)  # What a compiled one holds.
            if network not in self.networks:
                self.networks.append(network)
            if network.training:
                self._trained.add(network)
            if batch_norms(network):
                self._needed = len(self._calls) + 1
            called = list(self.networks).index(network)
        made = tensors_in(given[0] if name == "__setitem__" else result)
        if made or isinstance(called, int):
            precision = torch.is_autocast_enabled(self._device) and torch.get_autocast_dtype(self._device)
            self._calls.append((called, inputs, precision))
        for tensor in made:
            places[tensor], self._made = _Place(self._made), self._made + 1
        return result

    def replay(self, networks: nn.ModuleList, recorded: Any) -> None:
        made, calls = recorded

        def filled(value: Any) -> Any:
            parts = {key: filled(part) for key, part in parts_of(value).items()}
            return made[value] if isinstance(value, _Place) else with_parts(value, parts)

        for called, inputs, precision in calls:
            given, named = filled(inputs)
            with torch.autocast(made[0].device.type, precision or None, enabled=bool(precision)):
                result = (networks[called] if isinstance(called, int) else called)(*given, **named)
            made += tensors_in(given[0] if called is Tensor.__setitem__ else result)

    def copies(self) -> list[nn.ModuleList]:
        """Return `networks` again for each averaged copy, with the copy's parts in the places of its own."""
        left = self.moved() - {part for network in self._trained for part in network.modules()}
        copies: list[nn.ModuleList] = []
        twins: dict[nn.Module, nn.Module] = {}  # Those of a copied backbone serve a copied head too.
        for other in self._everything().modules():  # A whole copy comes before its parts.
            parts = dict(other.named_modules())
            if left.isdisjoint(parts.values()):
                continue
            for original in (own for own in self.root.modules() if type(own) is type(other)):
                pairs = {
                    own: parts.get(at, own) for at, own in original.named_modules() if own in self._trained
                }
                if pairs and all(a is not b and _shapes(a) == _shapes(b) for a, b in pairs.items()):
                    twins |= pairs
                    copies.append(nn.ModuleList(twins.get(part, part) for part in self.networks))
                    left -= set(copies[-1].modules())
                    break
        return copies

    def moved(self) -> set[nn.Module]:
        """Return the layers whose statistics have followed the training. A frozen teacher's have not."""
        layers = batch_norms(self._everything()).values()
        before = self._at_start
        return {layer for layer in layers if layer not in before or not values_of(layer).equal(before[layer])}

    def _everything(self) -> nn.Module:
        """Return the modules that the holders keep: by name, in a list, or within a plain object."""
        kept = [value for holder in self.holders for value in vars(holder).values()]
        within = [part for value in kept for part in parts_of(getattr(value, "__dict__", value)).values()]
        return nn.ModuleList(part for part in [self.root, *kept, *within] if isinstance(part, nn.Module))


def _shapes(module: nn.Module) -> list[Any]:
    return [(name, weight.shape) for name, weight in module.named_parameters()]
