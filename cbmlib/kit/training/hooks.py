"""Calling the regimes' hooks within a step, and checking what they return."""

from collections.abc import Sequence

from torch import Tensor

from cbmlib.kit.regimes import Batch, Regime, hook_error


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
