"""Telling a DataLoader's workers, and distributed ranks, apart."""

import os

import torch
from torch.utils.data import get_worker_info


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
