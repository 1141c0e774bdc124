"""Patch saliency (Eq. 1-4) and masking (Algorithm 1), for batches of images or volumes."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib import _workers
from cbmlib._checks import check_all, check_choice, check_grid, check_integer, check_number, check_shape
from cbmlib.schedules import check_ratios

Grid = int | Sequence[int]
Offsets = Sequence[Tensor]  # Of a shifted grid, in pixels: (B, 1) for each axis. Empty for a fixed one.

_SAME_WIDTH_INTEGER = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def gradient_magnitude(images: Tensor, *, mode: str = "grey") -> Tensor:
    """Return the Sobel magnitude of each pixel, (B, H, W) or (B, D, H, W), in float32.

    "grey" converts to grey first, as the paper says. "channels" averages the channels'
    magnitudes, as the authors' code does.
    """
    check_grid(1, images)
    check_choice("mode", mode, ("grey", "channels"))
    planes = images.detach().float()
    if mode == "grey" and planes.shape[1] == 3:
        red, green, blue = planes.split(1, dim=1)
        planes = (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)
    elif mode == "grey":
        planes = planes.mean(1, keepdim=True)
    magnitude = _sobel_magnitude(planes.contiguous())
    return magnitude[:, 0] if magnitude.shape[1] == 1 else magnitude.mean(1)


def patch_saliency(images: Tensor, grid: Grid = 4, *, mode: str = "grey") -> Tensor:
    """Return each patch's masking probability, (B, patches), in row-major order.

    Rows sum to 1, and an image that is flat, or holds NaN, gets uniform probabilities.
    """
    return _saliency(images, check_grid(grid, images), mode, ())


def mask_patches(
    images: Tensor,
    ratio: float,
    grid: Grid = 4,
    probabilities: Tensor | None = None,
    generator: torch.Generator | None = None,
    *,
    replacement: bool = False,
    shift: bool = False,
) -> Tensor:
    """Return a copy of `images` with floor(patches * ratio) patches of each set to 0.

    `probabilities` holds weights, (B, patches) or (patches,), and defaults to `patch_saliency`. On a CPU
    and on CUDA they are checked to be finite and at least 0; compiled, or elsewhere, that is assumed.
    With `replacement` a patch can be drawn twice, so fewer may be hidden. `shift` moves each image's
    grid by a random part of a patch, wrapping round at the far edges.
    """
    counts = check_grid(grid, images)
    shape, hidden = (len(images), math.prod(counts)), hidden_count(math.prod(counts), ratio)
    if generator is not None and _workers.in_worker():
        warnings.warn("a loader's workers copy `generator`, so masks repeat: use MaskTransform", stacklevel=2)
    noise = _uniform_noise((shape[0], shape[1] + bool(shift) * len(counts)), images.device, generator)
    noise, offsets = _split_noise(noise, images, counts)
    if probabilities is None:
        weights = _saliency(images, counts, "grey", offsets)
    else:
        check_shape("probabilities", probabilities, shape, shape[1:])
        weights = probabilities.float()
        check_all(weights.clamp(0, 3e38) == weights, "probabilities must be finite and at least 0")
    return _hide(images, _draw(weights.to(images.device), hidden, noise, replacement), counts, offsets)


class SaliencyMasker(nn.Module):
    """Hide `ratios[epoch]` of each image's patches in training; the identity in eval mode.

    `saliency` is "grey", "channels" (see `gradient_magnitude`) or "uniform". For `replacement` and
    `shift` see `mask_patches`. The last two options are ours. With `random_count`, each image loses any
    number of patches from none up to the epoch's count. An image stops losing patches before they hold
    more than `saliency_cap` of its saliency, so a small subject is not erased.
    """

    hidden_counts: Tensor
    _always_own_stream, _rank = False, 0

    def __init__(
        self,
        ratios: Iterable[float],
        grid: Grid = 4,
        *,
        saliency: str = "grey",
        replacement: bool = False,
        generator: torch.Generator | None = None,
        shift: bool = False,
        random_count: bool = False,
        saliency_cap: float = 1.0,
    ) -> None:
        super().__init__()
        self.random_count = random_count
        self.saliency_cap = check_number("saliency_cap", saliency_cap, 0, 1)
        check_choice("saliency", saliency, ("grey", "channels", "uniform"))
        self.ratios = check_ratios(ratios)
        if isinstance(grid, (tuple, list)):
            if len(grid) not in (2, 3):
                raise ValueError(f"grid must be one integer, or 2 or 3 of them, got {grid!r}")
            self.grid: Grid = tuple(check_integer("grid", count, 1) for count in grid)
        else:
            self.grid = check_integer("grid", grid, 1)
        self.saliency, self.replacement, self.generator, self.shift = saliency, replacement, generator, shift
        # For images and for volumes. A tensor, so that a new epoch needs no recompilation.
        self.register_buffer("hidden_counts", torch.zeros(2, dtype=torch.long), persistent=False)
        self._shared_epoch = torch.tensor(0, device="cpu").share_memory_()  # What a loader's workers read.
        self.set_epoch(0)
        self._shared_epoch.fill_(-1)  # Nobody has told the epoch yet.

    def set_epoch(self, epoch: int) -> None:
        """Move to the 0-based `epoch` of the schedule."""
        self.epoch = check_integer("epoch", epoch, 0, len(self.ratios) - 1)
        counts = [hidden_count(self.patches(axes), self.ratio) for axes in (2, 3)]
        self.hidden_counts.copy_(torch.tensor(counts))
        self._shared_epoch.fill_(self.epoch)

    @property
    def ratio(self) -> float:
        return self.ratios[self.epoch]

    def patches(self, axes: int) -> int:
        return self.grid**axes if isinstance(self.grid, int) else math.prod(self.grid)

    def random_numbers(self, axes: int) -> int:
        """Return the width of `noise`: one a patch, one an axis for a shift, and one for a random count."""
        width = self.patches(axes)
        if self.shift:
            width += axes
        if self.random_count:
            width += 1
        return width

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        """Mask a batch, or one (1, H, W) or (3, H, W) image. `noise`, (B, random_numbers), stands in for
        the random draw; compiled, or off a CPU and CUDA, it is assumed to lie in [0, 1]."""
        if not self.training:
            return images
        if isinstance(images, Tensor) and images.ndim == 3 and len(images) in (1, 3):
            return self.forward(images[None], noise)[0]
        counts = check_grid(self.grid, images)
        shape = (len(images), self.random_numbers(len(counts)))
        hidden, generator = self._plan(len(counts))
        if noise is None:
            noise = _uniform_noise(shape, images.device, generator)
        else:
            check_shape("noise", noise, shape)
            check_all(noise.clamp(0, 1) == noise, "noise must lie in [0, 1], as torch.rand's does")
        if self.random_count:
            hidden = (noise[:, -1:] * (hidden + 1)).long().clamp(max=hidden)
            noise = noise[:, :-1]
        noise, offsets = _split_noise(noise, images, counts)
        uniform = self.saliency == "uniform"
        weights = torch.ones_like(noise) if uniform else _saliency(images, counts, self.saliency, offsets)
        if self.saliency_cap < 1:
            hidden = torch.as_tensor(hidden, device=images.device)  # Then the draw comes in its order.
        drawn = _draw(weights, hidden, noise, self.replacement)
        if self.saliency_cap < 1:
            saliency = _saliency(images, counts, "grey", offsets) if uniform else weights
            drawn = _within_cap(drawn, saliency, self.saliency_cap)
        return _hide(images, drawn, counts, offsets)

    def _plan(self, axes: int) -> tuple[int | Tensor, torch.Generator | None]:
        """Return how many patches to hide, and the generator that picks them."""
        if torch.compiler.is_compiling():
            return self.hidden_counts[axes - 2], self.generator
        worker, rank, generator = _workers.in_worker(), _workers.rank() or self._rank, self.generator
        told: Any = self._shared_epoch.tolist()
        epoch = told if worker and told >= 0 else self.epoch
        if told < 0 and len(set(self.ratios)) > 1:
            warnings.warn(f"the masker stays at epoch {epoch}: call set_epoch before each one", stacklevel=2)
        if self._always_own_stream or worker and (generator or rank):
            generator = _workers.own_stream(generator, rank, epoch)
        count = hidden_count(self.patches(axes), self.ratios[epoch])
        return count if worker or self._always_own_stream else self.hidden_counts[axes - 2], generator

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # Metadata, not a key: the weights still load into a model that has no masker.
        if self._shared_epoch >= 0 and hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["epoch"] = self.epoch
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *others: Any) -> None:
        super()._load_from_state_dict(state, prefix, metadata, *others)
        self._shared_epoch.fill_(-1)
        if metadata.get("epoch") in range(len(self.ratios)):
            self.set_epoch(metadata["epoch"])

    def __getstate__(self) -> dict[str, Any]:
        # For a spawned worker, which cannot ask for its rank, nor receive a generator as it is.
        packed = self.generator and (self.generator.device, self.generator.get_state().tolist())
        return {**super().__getstate__(), "_rank": _workers.rank(), "generator": packed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A masker that an earlier release pickled lacks the later options, and may share no epoch.
        super().__setstate__({"shift": False, "random_count": False, "saliency_cap": 1.0} | state)
        self._shared_epoch = state.get("_shared_epoch", torch.tensor(self.epoch)).cpu().share_memory_()
        if isinstance(packed := state["generator"], tuple):
            self.generator = torch.Generator(packed[0]).set_state(torch.ByteTensor(packed[1]))

    def extra_repr(self) -> str:
        return f"grid={self.grid}, saliency={self.saliency}, epoch={self.epoch}, ratio={self.ratio:.3g}"


def hidden_count(patches: int, ratio: float) -> int:
    """Return floor(patches * ratio), safe against round-off: 100 * 0.29 gives 29."""
    # The margin covers a ratio that has passed through float32.
    return min(patches, math.floor(patches * check_number("ratio", ratio, 0, 1) * (1 + 1e-7)))


def _sobel_magnitude(planes: Tensor) -> Tensor:
    axes = range(2, planes.ndim)
    if min(planes.shape[2:]) == 1:  # One pixel has nothing to mirror; repeated, it has no gradient either.
        doubled = planes.expand(-1, -1, *[max(side, 2) for side in planes.shape[2:]])
        return _sobel_magnitude(doubled)[tuple(slice(side) for side in planes.shape)]
    padded, squares = F.pad(planes, [1, 1] * len(axes), mode="reflect"), None
    for derived in axes:
        # Differences, not a convolution: flat regions come out as exactly 0.
        side = planes.shape[derived]
        gradient = padded.narrow(derived, 2, side) - padded.narrow(derived, 0, side)
        for axis in axes:
            if axis != derived:
                before, at, after = (gradient.narrow(axis, i, planes.shape[axis]) for i in range(3))
                gradient = (before + after).add_(at, alpha=2)
        squares = gradient.mul_(gradient) if squares is None else squares.addcmul_(gradient, gradient)
    assert squares is not None
    return squares.sqrt_()


def _saliency(images: Tensor, counts: tuple[int, ...], mode: str, offsets: Offsets) -> Tensor:
    means = gradient_magnitude(images, mode=mode)
    if not offsets and len(counts) == 2 and means.shape[1] % counts[0] == means.shape[2] % counts[1] == 0:
        means = F.avg_pool2d(means[:, None], (means.shape[1] // counts[0], means.shape[2] // counts[1]))
    else:
        for axis, count in enumerate(counts, 1):
            if offsets:  # Negative indices wrap round faster than a remainder.
                pixels = torch.arange(means.shape[axis], device=means.device)
                means = _take(means, axis, pixels[pixels + (offsets[axis - 1] - len(pixels))])
            means = _patch_means(means, axis, count)
    means = means.flatten(1)
    total = means.sum(1, keepdim=True)
    return torch.where(total > 0, means / total, 1 / means.shape[1])


def _split_noise(noise: Tensor, images: Tensor, counts: tuple[int, ...]) -> tuple[Tensor, Offsets]:
    """Return the patches' random numbers, and the offsets that any further ones stand for."""
    patches, sides = math.prod(counts), images.shape[2:]
    extra = range(noise.shape[1] - patches)
    return noise[:, :patches], [(noise[:, patches + i, None] * (sides[i] / counts[i])).long() for i in extra]


def _take(values: Tensor, axis: int, index: Tensor) -> Tensor:
    """Select along `axis` by one row of `index` for each image."""
    index = index.view(len(index), *[1] * (axis - 1), index.shape[1]).expand(*values.shape[:axis], -1)
    if axis == values.ndim - 1:
        return values.gather(axis, index)
    rows = values.flatten(0, axis)  # Copying whole rows is several times faster than gathering.
    starts = torch.arange(0, len(rows), values.shape[axis], device=rows.device).view(*index.shape[:-1], 1)
    return rows.index_select(0, (starts + index).flatten()).view(*index.shape, *rows.shape[1:])


def _patch_means(values: Tensor, axis: int, count: int) -> Tensor:
    """Average `values` over each of `count` patches along `axis`."""
    side = values.shape[axis]
    if side % count == 0:
        return torch.unflatten(values, axis, (count, -1)).mean(axis + 1)
    patch = _patch_of_pixel(side, count, values.device)
    sizes = (torch.arange(count + 1, device=values.device) * side // count).diff()
    sums = torch.zeros_like(values.narrow(axis, 0, count)).index_add_(axis, patch, values)
    return sums / sizes.reshape(-1, *[1] * (values.ndim - axis - 1))


def _patch_of_pixel(side: int, count: int, device: torch.device) -> Tensor:
    """Patch i starts at floor(i * side / count), so every pixel is in exactly one."""
    return torch.arange(count - 1, count * side + count - 1, count, device=device) // side


def _uniform_noise(shape: tuple[int, int], device: torch.device, generator: torch.Generator | None) -> Tensor:
    return torch.rand(shape, device=generator.device if generator else device, generator=generator).to(device)


def _draw(weights: Tensor, count: int | Tensor, noise: Tensor, replacement: bool) -> Tensor:
    """Return the patches to hide, (B, draws). An index one past the last patch stands for none."""
    patches = noise.shape[1]
    draws = count if isinstance(count, int) else patches
    if replacement:
        weights = weights.expand_as(noise)
        bounds = torch.where(weights.sum(1, keepdim=True) > 0, weights, 1).cumsum(1)
        drawn = torch.searchsorted(bounds, noise[:, :draws] * bounds[:, -1:], right=True)
        drawn = drawn.clamp(max=patches - 1)
    else:
        # An exponential race equals drawing one by one. Weightless patches finish last, in random order.
        drawn = noise.log().div_(weights.clamp_min(1e-36)).topk(draws, sorted=draws == patches).indices
    if isinstance(count, int):
        return drawn
    # A count on the device cannot size a tensor, so the surplus draws are voided.
    return torch.where(torch.arange(patches, device=drawn.device) < count, drawn, patches)


def _within_cap(drawn: Tensor, saliency: Tensor, cap: float) -> Tensor:
    """Void each image's draws from the first that takes its hidden saliency above `cap`."""
    patches = saliency.shape[1]
    hidden_saliency = F.pad(saliency, (0, 1)).gather(1, drawn).cumsum(1)
    return torch.where(hidden_saliency <= cap, drawn, patches)


def _hide(images: Tensor, drawn: Tensor, counts: tuple[int, ...], offsets: Offsets) -> Tensor:
    shape, patches, integer = images.shape, math.prod(counts), _SAME_WIDTH_INTEGER[images.element_size()]
    kept_bits = torch.full((shape[0], patches + 1), -1, dtype=integer, device=images.device)
    kept_bits = kept_bits.scatter_(1, drawn, 0).narrow(1, 0, patches).view(shape[0], 1, *counts)
    # Where the grid divides the first axis, that axis is broadcast and no full-size mask is built.
    banded = not offsets and images.shape[2] % counts[0] == 0
    for axis in range(images.ndim - 1, 2 if banded else 1, -1):
        side, count = images.shape[axis], counts[axis - 2]
        if offsets:
            moved = torch.arange(side, device=images.device) - offsets[axis - 2]
            kept_bits = _take(kept_bits, axis, _patch_of_pixel(side, count, images.device)[moved])
        elif side % count == 0:
            kept_bits = kept_bits.repeat_interleave(side // count, dim=axis)
        else:
            kept_bits = kept_bits.index_select(axis, _patch_of_pixel(side, count, images.device))
    if images.stride(1) == 1:  # Channels-last vectorises only against a mask laid out alike.
        kept_bits = torch.stack([kept_bits[:, 0]] * images.shape[1], dim=-1).movedim(-1, 1)
    if banded:
        images = images.view(*shape[:2], counts[0], shape[2] // counts[0], *shape[3:])
        kept_bits = kept_bits.unsqueeze(3)
    if images.requires_grad or torch.compiler.is_compiling():
        return images.masked_fill(kept_bits == 0, 0).reshape(shape)
    # As fast as multiplying, and it clears NaN and infinity too.
    return (images.view(integer) & kept_bits).view(images.dtype).reshape(shape)
