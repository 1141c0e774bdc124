"""A run's random numbers, in one stream for each purpose and epoch.

So resuming changes nothing, and two arms with one seed differ only in what their regimes do.
"""

import hashlib

import torch


def stream_seed(seed: int, epoch: int, stream: str) -> int:
    digest = hashlib.sha256(f"{seed} {epoch} {stream}".encode()).digest()
    return int.from_bytes(digest[:7])


def stream_generator(
    seed: int, epoch: int, stream: str, device: torch.device | str = "cpu"
) -> torch.Generator:
    return torch.Generator(device).manual_seed(stream_seed(seed, epoch, stream))
