"""Calling the regimes' hooks, and checking what they return."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cbmlib.kit.regimes import Batch, EpochMean, Regime, hook_error, overrides
from cbmlib.kit.regimes.user_files import HookError
from cbmlib.kit.training.interface import Epoch
from cbmlib.kit.training.streams import stream_seed


class ChoiceError(HookError):
    """A regime's `select` chose no sample, or one that the run does not have."""


def start_regimes(regimes: list[Regime], epoch: int) -> None:
    clear_means(regimes)
    for regime in regimes:
        regime.set_epoch(epoch)


def clear_means(regimes: list[Regime]) -> None:
    for regime in regimes:
        for value in vars(regime).values():
            if isinstance(value, EpochMean):
                value.clear()


def applied_values(regimes: list[Regime]) -> Epoch:
    """Return what the regimes applied in the epoch, under names such as `cbm.ratio`."""
    values: Epoch = {}
    for regime in regimes:
        applied = regime.applied()
        try:
            values |= {f"{regime.name}.{name}": float(value) for name, value in applied.items()}
        except (AttributeError, TypeError, ValueError, RuntimeError):
            raise hook_error(regime, "applied", "must return a dict with one number for each name") from None
    return values


def regime_states(regimes: list[Regime]) -> dict[str, dict[str, Tensor]]:
    states = {}
    for regime in regimes:
        state = regime.state()
        if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
            raise hook_error(regime, "state", "must return a dict of tensors; keep numbers in tensors too")
        states[regime.name] = state
    return states


def declared_state(regimes: list[Regime]) -> dict[str, Tensor]:
    """Return the tensors that a checkpoint holds for the regimes, under names such as `dihcl.hardness`."""
    tensors: dict[str, Tensor] = {}
    for owner, state in regime_states(regimes).items():
        tensors |= {f"{owner}.{name}": value.detach() for name, value in state.items()}
    return tensors


def chosen_samples(regimes: list[Regime], order: Tensor, seed: int, epoch: int) -> Tensor:
    """Return what the regimes select of `order`, on the CPU."""
    for regime in regimes:
        if overrides(type(regime), "select"):
            device = regime.context.device
            # Forked, so that dropout draws as it does without this regime.
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                torch.manual_seed(stream_seed(seed, epoch, f"select {regime.name}"))
                order = _checked(regime, regime.select(order.to(device)), epoch)
    return order


def _checked(regime: Regime, chosen: object, epoch: int) -> Tensor:
    try:
        indices = torch.as_tensor(chosen).cpu()
    except (TypeError, ValueError, RuntimeError):
        raise hook_error(regime, "select", f"must return indices, not {type(chosen).__name__}") from None
    if indices.numel() == 0:
        problem = f"chose no sample in epoch {epoch + 1}; keep at least one"
        raise ChoiceError(str(hook_error(regime, "select", problem)))
    if indices.ndim != 1 or indices.is_floating_point() or indices.dtype == torch.bool:
        found = f"{indices.dtype} of shape {tuple(indices.shape)}"
        raise hook_error(
            regime, "select", f"must return one row of indices, such as order[mask], not {found}"
        )
    if indices.min() < 0 or indices.max() >= regime.context.samples:
        problem = f"chose an index outside 0 to {regime.context.samples - 1}"
        raise ChoiceError(str(hook_error(regime, "select", problem)))
    return indices.long()


def transformed_pixels(regimes: list[Regime], pixels: Tensor) -> Tensor:
    for regime in regimes:
        pixels = regime.transform_pixels(pixels)
        _check_type(regime, "transform_pixels", pixels, Tensor)
    return pixels


def transformed_batch(regimes: list[Regime], batch: Batch, noises: Sequence[Tensor]) -> Batch:
    for regime, noise in zip(regimes, noises, strict=True):
        changed = regime.transform_batch(batch, noise)
        _check_type(regime, "transform_batch", changed, Batch)
        if changed.images.shape[:2] != batch.images.shape[:2] or changed.targets.shape != batch.targets.shape:
            raise hook_error(
                regime, "transform_batch", "must keep the counts of images, channels and classes"
            )
        batch = changed
    return batch


def transformed_losses(regimes: list[Regime], losses: Tensor, logits: Tensor, batch: Batch) -> Tensor:
    for regime in regimes:
        losses = regime.transform_loss(losses, logits, batch)
        _check_type(regime, "transform_loss", losses, Tensor)
        if logits.requires_grad and not losses.requires_grad:
            raise hook_error(regime, "transform_loss", "returned losses that carry no gradient")
    return losses


def _check_type(regime: Regime, hook: str, returned: object, wanted: type) -> None:
    if not isinstance(returned, wanted):
        raise hook_error(regime, hook, f"must return {wanted.__name__}, not {type(returned).__name__}")
