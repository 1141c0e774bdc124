"""Hiding patches (Algorithm 1), in batches of images or volumes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib import _workers
from cbmlib._checks import (
    check_all,
    check_channels_first,
    check_choice,
    check_grid,
    check_images,
    check_integer,
    check_number,
    check_shape,
)
from cbmlib._grid import Grid, Offsets, fitted_grid, spread_over_pixels
from cbmlib.saliency import shifted_saliency
from cbmlib.schedules import check_ratios

_NOT_SET = -1  # In place of an epoch, until `set_epoch` is called.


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

    `probabilities` holds weights, (B, patches) or (patches,), and defaults to `patch_saliency`.
    With `replacement` a patch can be drawn twice, so fewer may be hidden. `shift` moves each image's
    grid by a random part of a patch, wrapping round at the far edges.
    """
    counts = check_grid(grid, images)
    patches = math.prod(counts)
    count = hidden_count(patches, ratio)
    if generator is not None and _workers.in_worker():  # Each pass would start from the same copy of it.
        generator = _workers.own_stream(generator, _workers.rank())
    noise = _uniform_noise(images, _noise_width(counts, shift), generator)
    offsets = _offsets(noise, images, counts) if shift else ()
    if probabilities is None:
        weights = shifted_saliency(images, counts, offsets)
    else:
        weights = _checked_weights("probabilities", probabilities, images, patches)
    drawn = _draw(weights, noise[:, :patches], replacement)
    return _hide(images, _first(drawn, count), counts, offsets)


class SaliencyMasker(nn.Module):
    """Hide `ratios[epoch]` of each image's patches in training; the identity in eval mode.

    `saliency` is "grey", "channels" (see `gradient_magnitude`) or "uniform". For `replacement` and
    `shift` see `mask_patches`. The last three options are not the paper's:

    - `random_count`: each image loses any number of patches, from none up to the epoch's count.
    - `saliency_cap`: an image stops losing patches before they hold more than this share of its
      saliency, so a small subject is not erased.
    - `fit_grid`: an axis that is too short for the grid gets fewer patches, and is not refused.
    """

    hidden_counts: Tensor
    # Whether the masks differ between ranks that share a seed, also outside a loader's workers.
    _always_own_stream = False
    _rank = 0  # Of the process that pickled this masker: a spawned worker cannot ask for it.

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
        fit_grid: bool = False,
    ) -> None:
        super().__init__()
        check_choice("saliency", saliency, ("grey", "channels", "uniform"))
        self.ratios = check_ratios(ratios)
        self.grid = _checked_grid(grid)
        self.saliency = saliency
        self.replacement = replacement
        self.generator = generator
        self.shift = shift
        self.random_count = random_count
        self.saliency_cap = check_number("saliency_cap", saliency_cap, 0, 1)
        self.fit_grid = fit_grid
        # The epoch's count for images and for volumes. A tensor, so that a new epoch needs no recompilation.
        self.register_buffer("hidden_counts", torch.zeros(2, dtype=torch.long), persistent=False)
        # In shared memory, where a loader's workers read it.
        self._shared_epoch = torch.tensor(_NOT_SET, device="cpu").share_memory_()
        self.set_epoch(0)
        self._forget_epoch()
        self._examine_ratios()

    def _examine_ratios(self) -> None:
        """Work out once what `_check_that_it_acts` needs for every batch."""
        self._ratios_change = min(self.ratios) != max(self.ratios)
        self._idle_reasons = {}
        if any(self.ratios):  # Ratios that are all 0 ask for no masks, and get none.
            self._idle_reasons = {axes: idle_reason(self.patches(axes), self.ratios) for axes in (2, 3)}

    def set_epoch(self, epoch: int) -> None:
        """Move to the 0-based `epoch` of the schedule."""
        self.epoch = check_integer("epoch", epoch, 0, len(self.ratios) - 1)
        counts = [hidden_count(self.patches(axes), self.ratio) for axes in (2, 3)]
        self.hidden_counts.copy_(torch.tensor(counts))
        self._shared_epoch.fill_(self.epoch)
        self._epoch_is_set = True  # For compiled code, which cannot read the shared epoch.

    def _forget_epoch(self) -> None:
        self._shared_epoch.fill_(_NOT_SET)
        self._epoch_is_set = False

    @property
    def ratio(self) -> float:
        return self.ratios[self.epoch]

    def patches(self, axes: int) -> int:
        return math.prod(self._counts(axes))

    def random_numbers(self, axes: int) -> int:
        """Return the width of `noise`, for images (2 axes) or volumes (3)."""
        return _noise_width(self._counts(axes), self.shift, self.random_count)

    def _counts(self, axes: int) -> tuple[int, ...]:
        return (self.grid,) * axes if isinstance(self.grid, int) else self.grid

    def forward(self, images: Tensor, noise: Tensor | None = None, scores: Tensor | None = None) -> Tensor:
        """Mask a batch, or one (1, H, W) or (3, H, W) image.

        `noise`, (B, random_numbers) in [0, 1], stands in for the random draw. `scores`, (B, patches)
        and at least 0, stand in for the saliency: a patch is drawn in proportion to its score.
        """
        if not self.training:
            return images
        if isinstance(images, Tensor) and images.ndim == 3 and len(images) in (1, 3):
            return self.forward(images[None], noise, scores)[0]
        counts = self._counts_for(images)
        patches = math.prod(counts)
        self._check_that_it_acts(len(counts))
        noise = self._noise_for(images, counts, noise)

        count = self._hidden_count(counts, images.device)
        if self.random_count:
            count = (noise[:, -1:] * (count + 1)).long().clamp(max=count)
        offsets = _offsets(noise, images, counts) if self.shift else ()
        weights = self._weights(images, counts, offsets, scores)
        drawn = _first(_draw(weights, noise[:, :patches], self.replacement), count)
        if self.saliency_cap < 1:
            if scores is None and self.saliency != "uniform":
                saliency = weights
            else:
                saliency = shifted_saliency(images, counts, offsets)
            drawn = _within_cap(drawn, saliency, self.saliency_cap)
        return _hide(images, drawn, counts, offsets)

    def _counts_for(self, images: Tensor) -> tuple[int, ...]:
        if not self.fit_grid:
            return check_grid(self.grid, images)
        check_images(images)
        check_channels_first(images)
        return fitted_grid(self.grid, images.shape[2:])

    def _check_that_it_acts(self, axes: int) -> None:
        """Refuse a curriculum that would do nothing, or stand still, without a word."""
        epoch_is_set = int(self._shared_epoch) != _NOT_SET if _workers.in_worker() else self._epoch_is_set
        if self._ratios_change and not epoch_is_set:
            raise RuntimeError(
                "the masker has not been told the epoch, so its schedule would stand still: "
                "call set_epoch(epoch) before each epoch, or set_epoch(0) to look at a sample"
            )
        if reason := self._idle_reasons.get(axes):
            raise ValueError(f"{reason}: raise max_ratio, grid or the number of epochs")

    def _present_epoch(self) -> int:
        """A worker holds a copy of this masker, whose own `epoch` is that of the time of copying."""
        if _workers.in_worker() and int(self._shared_epoch) != _NOT_SET:
            return int(self._shared_epoch)
        return self.epoch

    def _hidden_count(self, counts: tuple[int, ...], device: torch.device) -> int | Tensor:
        """Return the buffer's entry where it holds, since a compiled step would freeze a Python number."""
        axes = len(counts)
        buffer_holds = counts == self._counts(axes) and not _workers.in_worker()
        if buffer_holds and (self.hidden_counts.device == device or torch.compiler.is_compiling()):
            return self.hidden_counts[axes - 2]
        return hidden_count(math.prod(counts), self.ratios[self._present_epoch()])

    def _noise_for(self, images: Tensor, counts: tuple[int, ...], given: Tensor | None) -> Tensor:
        width = _noise_width(counts, self.shift, self.random_count)
        if given is None:
            return _uniform_noise(images, width, self._stream())
        check_shape("noise", given, (len(images), width))
        check_all((given >= 0) & (given <= 1), "noise must lie in [0, 1], as torch.rand's does")
        return given

    def _stream(self) -> torch.Generator | None:
        """Return the generator to draw from. None stands for torch's global one."""
        if torch.compiler.is_compiling():
            return self.generator
        rank = _workers.rank() or self._rank
        # torch seeds each worker's global generator anew, but not a copied one, nor differently by rank.
        would_repeat = _workers.in_worker() and (self.generator is not None or rank > 0)
        if self._always_own_stream or would_repeat:
            return _workers.own_stream(self.generator, rank, self._present_epoch())
        return self.generator

    def _weights(
        self, images: Tensor, counts: tuple[int, ...], offsets: Offsets, scores: Tensor | None
    ) -> Tensor:
        if scores is not None:
            if self.shift:
                raise ValueError("scores belong to the patches of a fixed grid, so shift must be false")
            return _checked_weights("scores", scores, images, math.prod(counts))
        if self.saliency == "uniform":
            return torch.ones(len(images), math.prod(counts), device=images.device)
        return shifted_saliency(images, counts, offsets, self.saliency)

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
            self._forget_epoch()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {**super().__getstate__(), "_rank": _workers.rank()}
        if self.generator is not None:  # A spawned worker cannot receive it as it is.
            state["generator"] = (self.generator.device, self.generator.get_state().tolist())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A masker that an earlier release pickled lacks the later options, and may share no epoch.
        later_options = {"shift": False, "random_count": False, "saliency_cap": 1.0, "fit_grid": False}
        super().__setstate__(later_options | state)
        self._shared_epoch = state.get("_shared_epoch", torch.tensor(self.epoch)).cpu().share_memory_()
        self._epoch_is_set = int(self._shared_epoch) != _NOT_SET
        self._examine_ratios()
        if isinstance(state["generator"], tuple):
            device, numbers = state["generator"]
            self.generator = torch.Generator(device).set_state(torch.ByteTensor(numbers))

    def extra_repr(self) -> str:
        return f"grid={self.grid}, saliency={self.saliency}, epoch={self.epoch}, ratio={self.ratio:.3g}"


def hidden_count(patches: int, ratio: float) -> int:
    """Return floor(patches * ratio), safe against round-off: 100 * 0.29 gives 29."""
    # The margin covers a ratio that has passed through float32.
    return min(patches, math.floor(patches * check_number("ratio", ratio, 0, 1) * (1 + 1e-7)))


def idle_reason(patches: int, ratios: Sequence[float]) -> str | None:
    """Say why no epoch of a schedule hides a patch, if that is so."""
    most = max(ratios)
    if hidden_count(patches, most) > 0:
        return None
    return f"a ratio of at most {most:g} hides none of {patches} patches"


def _checked_grid(grid: Grid) -> int | tuple[int, ...]:
    if not isinstance(grid, (tuple, list)):
        return check_integer("grid", grid, 1)
    if len(grid) not in (2, 3):
        raise ValueError(f"grid must be one integer, or 2 or 3 of them, got {grid!r}")
    return tuple(check_integer("grid", count, 1) for count in grid)


def _checked_weights(name: str, weights: Tensor, images: Tensor, patches: int) -> Tensor:
    check_shape(name, weights, (len(images), patches), (patches,))
    weights = weights.detach().float()
    check_all(weights.isfinite() & (weights >= 0), f"{name} must be finite and at least 0")
    return weights.to(images.device)


def _noise_width(counts: tuple[int, ...], shift: bool, random_count: bool = False) -> int:
    """An image's noise is one number a patch, then one an axis for a shift, then one for a random count."""
    width = math.prod(counts)
    if shift:
        width += len(counts)
    if random_count:
        width += 1
    return width


def _uniform_noise(images: Tensor, width: int, generator: torch.Generator | None) -> Tensor:
    device = images.device if generator is None else generator.device
    return torch.rand((len(images), width), device=device, generator=generator).to(images.device)


def _offsets(noise: Tensor, images: Tensor, counts: tuple[int, ...]) -> Offsets:
    """Turn the numbers that follow the patches' own into a shift of less than a patch on each axis."""
    offsets = []
    for axis, count in enumerate(counts):
        column = math.prod(counts) + axis
        patch_length = images.shape[2 + axis] / count
        offsets.append((noise[:, column, None] * patch_length).long())
    return offsets


def _draw(weights: Tensor, noise: Tensor, replacement: bool) -> Tensor:
    """Draw as many patches as there are, each in proportion to its weight. Return them in their order."""
    patches = noise.shape[1]
    if replacement:
        weights = weights.expand_as(noise)
        bounds = torch.where(weights.sum(1, keepdim=True) > 0, weights, 1).cumsum(1)
        return torch.searchsorted(bounds, noise * bounds[:, -1:], right=True).clamp(max=patches - 1)
    # Ranking by log(noise) / weight equals drawing one by one (Efraimidis and Spirakis, 2006).
    # Weightless patches come last, in random order.
    return (noise.log() / weights.clamp_min(1e-36)).topk(patches).indices


def _first(drawn: Tensor, count: int | Tensor) -> Tensor:
    """Keep each image's first `count` draws."""
    return _void_unless(torch.arange(drawn.shape[1], device=drawn.device) < count, drawn)


def _within_cap(drawn: Tensor, saliency: Tensor, cap: float) -> Tensor:
    """Keep each image's draws up to the first that takes its hidden saliency above `cap`."""
    hidden_saliency = F.pad(saliency, (0, 1)).gather(1, drawn).cumsum(1)
    return _void_unless(hidden_saliency <= cap, drawn)


def _void_unless(kept: Tensor, drawn: Tensor) -> Tensor:
    """A void draw is the index one past the last patch. So every image has as many draws as the others."""
    return torch.where(kept, drawn, drawn.shape[1])


def _hide(images: Tensor, drawn: Tensor, counts: tuple[int, ...], offsets: Offsets) -> Tensor:
    patches = math.prod(counts)
    hidden = torch.zeros(len(images), patches + 1, dtype=torch.bool, device=images.device)
    hidden = hidden.scatter(1, drawn, True)[:, :patches]  # The last column took the void draws.
    hidden_pixels = spread_over_pixels(hidden, counts, images.shape[2:], offsets)
    return torch.where(hidden_pixels[:, None], images.new_zeros(()), images)
