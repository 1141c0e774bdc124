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
    worker, device = get_worker_info(), source.device if source else "cpu"
    drawn = int(torch.randint(2**60, (), generator=source, device=device))
    return torch.Generator().manual_seed(hash((drawn, *key, worker.seed if worker else 0)))
