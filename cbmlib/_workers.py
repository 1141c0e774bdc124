"""What lets a masker work in a DataLoader's workers, on several ranks, and in a saved model."""

import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import get_worker_info

_NOT_SET = -1  # In place of an epoch, until `set_epoch` is called.


def in_worker() -> bool:
    return not torch.compiler.is_compiling() and get_worker_info() is not None


def rank() -> int:
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if joined else int(os.environ.get("RANK") or 0)


def own_stream(source: torch.Generator | None, *key: int) -> torch.Generator:
    """Return a generator seeded from `source`, which differs by `key`, by worker and by loader pass."""
    device = "cpu" if source is None else source.device
    drawn = int(torch.randint(2**60, (), generator=source, device=device))
    worker = get_worker_info()
    worker_seed = 0 if worker is None else worker.seed
    return torch.Generator().manual_seed(hash((drawn, *key, worker_seed)))


def uniform_noise(shape: tuple[int, ...], device: torch.device, generator: torch.Generator | None) -> Tensor:
    drawn_on = device if generator is None else generator.device
    return torch.rand(shape, device=drawn_on, generator=generator).to(device)


class Drawing(nn.Module):
    """A module that draws from `generator`, or from torch's global one, and differently in each worker."""

    generator: torch.Generator | None = None
    _differs_by_rank = False  # Also outside a loader's workers, where the ranks share a seed.
    _rank = 0  # Of the process that pickled this module: a spawned worker cannot ask for it.

    def _noise(self, shape: tuple[int, ...], device: torch.device, *key: int) -> Tensor:
        generator = self.generator
        if not torch.compiler.is_compiling():
            own_rank = rank() or self._rank
            # torch seeds each worker's global generator anew, but not a copied one, nor differently by rank.
            if self._differs_by_rank or (in_worker() and (generator is not None or own_rank > 0)):
                generator = own_stream(generator, own_rank, *key)
        return uniform_noise(shape, device, generator)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {**super().__getstate__(), "_rank": rank()}
        if self.generator is not None:  # A spawned worker cannot receive it as it is.
            state["generator"] = (self.generator.device, self.generator.get_state().tolist())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(state["generator"], tuple):
            device, numbers = state["generator"]
            self.generator = torch.Generator(device).set_state(torch.ByteTensor(numbers))


class Scheduled(Drawing):
    """A module with a ratio for each epoch. Its epoch reaches its copies in workers, and its state_dict."""

    _ratios_change = False
    _epoch_is_set = False  # For compiled code, which cannot read shared memory.

    def __init__(self, ratios: list[float]) -> None:
        super().__init__()
        self.ratios = ratios
        self._ratios_change = min(ratios) != max(ratios)
        self.epoch = 0
        self._shared_epoch = torch.tensor(_NOT_SET, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self._shared_epoch.fill_(epoch)
        self._epoch_is_set = True

    def _check_epoch(self) -> None:
        """Bring a worker's copy up to date, and refuse a schedule that would stand still without a word."""
        if in_worker() and (shared := int(self._shared_epoch)) != _NOT_SET:
            vars(self).update(epoch=shared, _epoch_is_set=True)
        if self._ratios_change and not self._epoch_is_set:
            raise RuntimeError(
                "the masker has not been told the epoch, so its schedule would stand still: "
                "call set_epoch(epoch) before each epoch, or set_epoch(0) to look at a sample"
            )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # Metadata, not a key: the weights still load into a model that has no masker.
        if self._epoch_is_set and hasattr(destination, "_metadata"):
            destination._metadata[prefix.removesuffix(".")]["epoch"] = self.epoch
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *others: Any) -> None:
        super()._load_from_state_dict(state, prefix, metadata, *others)
        if metadata.get("epoch") in range(len(self.ratios)):
            self.set_epoch(metadata["epoch"])
        else:
            self._shared_epoch.fill_(_NOT_SET)
            self._epoch_is_set = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._shared_epoch = state.get("_shared_epoch", torch.tensor(self.epoch)).cpu().share_memory_()
