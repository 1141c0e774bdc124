"""Argument checks of the core. None reads a value back from a GPU."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

from cbmlib._grid import Grid, fitted_grid, per_axis


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> int:
    if type(value) is int and low <= value <= high:  # The usual case, before a message is made.
        return value
    allowed = f"an integer of at least {low}" if high == math.inf else f"an integer in [{low}, {high}]"
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be {allowed}, got {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be {allowed}, got {value!r}")
    return int(value)


def check_number(name: str, value: object, low: float, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number in [{low}, {high}], got {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number in [{low}, {high}], got {value!r}")
    return float(value)


def check_positive(name: str, value: object) -> float:
    number = check_number(name, value, 0)
    if number == 0:
        raise ValueError(f"{name} must be a number above 0, got {value!r}")
    return number


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")


def check_shape(name: str, value: Tensor, *shapes: tuple[int, ...]) -> None:
    check_tensor(name, value)
    if value.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, got {tuple(value.shape)}")


def check_all(valid: Tensor, message: str) -> None:
    """Raise at once on a CPU, and by a device-side assertion on CUDA. Elsewhere, and compiled, assume it."""
    if valid.device.type in ("cpu", "cuda") and not torch.compiler.is_compiling():
        try:
            torch._assert_async(valid.all(), message)
        except RuntimeError as error:
            raise ValueError(str(error)) from None


def check_images(images: Tensor) -> None:
    check_tensor("images", images)
    if images.ndim not in (4, 5) or 0 in images.shape[1:]:
        got = f"got {tuple(images.shape)}; for one image pass image[None], or use MaskTransform"
        raise ValueError(f"images must have shape (B, C, H, W) or (B, C, D, H, W), {got}")


def check_channels_first(shape: Sequence[int]) -> None:
    """Refuse an image that ends in what looks like colours, and has too many channels for a picture."""
    if shape[-1] in (1, 3, 4) and shape[0] > 4:
        raise ValueError(
            f"an image must be (C, H, W) or (C, D, H, W), and {tuple(shape)} seems to have its "
            "channels last: move them to the front"
        )


def check_counts(grid: object) -> int | tuple[int, ...]:
    if not isinstance(grid, (tuple, list)):
        return check_integer("grid", grid, 1)
    if len(grid) not in (2, 3):
        raise ValueError(f"grid must be one integer, or 2 or 3 of them, got {grid!r}")
    return tuple(check_integer("grid", count, 1) for count in grid)


def check_grid(grid: Grid, images: Tensor, fit: bool = False) -> tuple[int, ...]:
    """Return one patch count per spatial axis of `images`. `fit` lowers a count that is too high."""
    check_images(images)
    shape = tuple(images.shape[1:])
    sides = shape[1:]
    if fit:
        check_channels_first(shape)
        return fitted_grid(grid, sides)
    counts = per_axis(grid, len(sides))
    if len(counts) != len(sides):
        raise ValueError(f"grid must be one integer or {len(sides)} of them, got {grid!r}")
    return tuple([check_integer("grid", n, 1, side) for n, side in zip(counts, sides, strict=True)])


def check_noise(noise: Tensor, shape: tuple[int, ...]) -> None:
    check_shape("noise", noise, shape)
    check_all((noise >= 0) & (noise <= 1), "noise must lie in [0, 1], as torch.rand's does")


def check_weights(name: str, weights: Tensor, images: Tensor, patches: int) -> Tensor:
    check_shape(name, weights, (len(images), patches), (patches,))
    weights = weights.detach().float()
    check_all(
        weights.clamp(0, torch.finfo(torch.float32).max) == weights, f"{name} must be finite and at least 0"
    )
    return weights.to(images.device)
