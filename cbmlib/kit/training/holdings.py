"""The tensors and numbers that a regime holds, whether or not it declares them."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from cbmlib.kit.regimes import Regime

_DEPTH = 3


def holdings(regime: Regime) -> dict[str, Any]:
    """Return them by a path that starts with the attribute's name, such as `ages.student`."""
    held: dict[str, Any] = {}
    for name, value in vars(regime).items():
        if name not in ("context", "options"):
            held.update(_walk(name, value, _DEPTH))
    return held


def _walk(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (Tensor, np.ndarray, np.number, int, float)):
        yield path, value
    elif depth:
        for name, part in _parts(value).items():
            yield from _walk(f"{path}.{name}", part, depth - 1)


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, nn.Module):
        return dict([*value.named_parameters(), *value.named_buffers()])
    if isinstance(value, Mapping):
        return value
    if isinstance(value, (list, tuple, deque)):
        return dict(enumerate(value))
    return getattr(value, "__dict__", {})
