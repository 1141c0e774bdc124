"""Taking steps that leave no trace."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cbmlib.kit.training.holdings import holdings
from cbmlib.kit.training.hooks import declared_state
from cbmlib.kit.training.step import Step


@contextmanager
def undone(step: Step) -> Iterator[None]:
    """Restore model, optimiser, regimes and generators in place: a graph holds their addresses."""
    saved = {tensor: tensor.detach().clone() for tensor in _tensors(step)}
    containers = []
    for regime in step.regimes:
        for value in (vars(regime), *vars(regime).values()):
            if isinstance(value, (list, dict)):
                containers.append((value, value.copy()))
    device = step.context.device
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        for container, content in containers:
            container.clear()
            if isinstance(container, dict):
                container.update(content)
            else:
                container.extend(content)
        for tensor, value in saved.items():
            tensor.detach().copy_(value)
        for moment in _moments(step):
            if moment not in saved:  # Made meanwhile: it starts from zero, as it would have.
                moment.zero_()


def _moments(step: Step) -> list[Tensor]:
    return [
        value
        for state in step.optimiser.state.values()
        for value in state.values()
        if isinstance(value, Tensor)
    ]


def _tensors(step: Step) -> set[Tensor]:
    held = [value for regime in step.regimes for value in holdings(regime).values()]
    # An expanded tensor cannot be written to, by the step or by us.
    writable = [value for value in held if isinstance(value, Tensor) and 0 not in value.stride()]
    declared = declared_state(step.regimes).values()
    return {
        *step.model.parameters(),
        *step.model.buffers(),
        *_moments(step),
        step.totals,
        *writable,
        *declared,
    }
