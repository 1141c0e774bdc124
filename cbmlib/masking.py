"""Hiding patches (Algorithm 1), in batches of images or volumes."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cbmlib import _checks, _workers
from cbmlib._grid import ALL_BITS, Grid, keep_patches, per_axis
from cbmlib._samples import like, plain
from cbmlib.saliency import shifted_saliency
from cbmlib.schedules import check_ratios

LEAST_WEIGHT = 1e-36  # In place of 0, so that weightless patches come last, in random order.
_OPTIONS = ("saliency", "replacement", "shift", "random_count", "saliency_cap")


def hide_patches(
    images: Tensor,
    grid: tuple[int, ...],
    count: int | Tensor,
    noise: Tensor,
    weights: Tensor | None = None,
    *,
    saliency: str = "grey",
    replacement: bool = False,
    shift: bool = False,
    random_count: bool = False,
    saliency_cap: float = 1.0,
) -> Tensor:
    """Set `count` patches of each image to 0. The options are those of `SaliencyMasker`.

    All chance comes from `noise`, uniform in [0, 1). An image's row holds one number for each patch,
    then one for each axis if the grid shifts, and a last one if the count is random.
    """
    pixels, sides, patches = plain(images), images.shape[2:], math.prod(grid)

    # Lay the grid over each image.
    offsets = []
    if shift:
        for axis, side in enumerate(sides):
            offsets.append((noise[:, patches + axis, None] * (side / grid[axis])).long())

    # Weigh each patch by its share of the image's edges.
    by_edges = weights is None and saliency != "uniform"
    if by_edges or saliency_cap < 1:
        edges = shifted_saliency(pixels, grid, offsets, saliency if by_edges else "grey")
    if weights is None:
        weights = edges if by_edges else torch.ones(patches, device=images.device)

    # Draw patches, each in proportion to its weight. A count that is a tensor cannot size the draw.
    draws = count if isinstance(count, int) else patches
    if replacement:
        weights = weights.expand(len(images), patches)
        bounds = torch.where(weights.sum(1, keepdim=True) > 0, weights, 1).cumsum(1)
        points = noise[:, :draws] * bounds[:, -1:]
        drawn = torch.searchsorted(bounds, points, right=True).clamp(max=patches - 1)
    else:  # Ranking by log(noise) / weight equals drawing one by one (Efraimidis and Spirakis, 2006).
        drawn = (noise[:, :patches].log() / weights.clamp_min(LEAST_WEIGHT)).topk(draws).indices

    # Take back the draws that go beyond the cap or the count: they get a spare patch, with no pixels.
    if saliency_cap < 1:
        drawn = torch.where(edges.gather(1, drawn).cumsum(1) <= saliency_cap, drawn, patches)
    if random_count:
        count = (noise[:, -1:] * (count + 1)).long().clamp(max=count)
    if isinstance(count, Tensor):
        drawn = torch.where(torch.arange(draws, device=images.device) < count, drawn, patches)

    # Set the pixels of the others to 0.
    kept = torch.full((pixels.shape[0], patches + 1), ALL_BITS, dtype=torch.int32, device=pixels.device)
    kept = kept.scatter_(1, drawn, 0)[:, :patches]
    return like(images, keep_patches(pixels, kept, grid, offsets))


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
    grid = _checks.check_grid(grid, images)
    patches = math.prod(grid)
    count = hidden_count(patches, _checks.check_number("ratio", ratio, 0, 1))
    if probabilities is not None:
        probabilities = _checks.check_weights("probabilities", probabilities, images, patches)
    if generator is not None and _workers.in_worker():  # Each pass would start from the same copy of it.
        generator = _workers.own_stream(generator, _workers.rank())
    noise = _workers.uniform_noise((len(images), patches + shift * len(grid)), images.device, generator)
    return hide_patches(images, grid, count, noise, probabilities, replacement=replacement, shift=shift)


class SaliencyMasker(_workers.Scheduled):
    """Hide `ratios[epoch]` of each image's patches in training; the identity in eval mode.

    `saliency` is "grey", "channels" (see `gradient_magnitude`) or "uniform". For `replacement` and
    `shift` see `mask_patches`. The last three options are not the paper's:

    - `random_count`: each image loses any number of patches, from none up to the epoch's count.
    - `saliency_cap`: an image stops losing patches before they hold more than this share of its
      saliency, so a small subject is not erased.
    - `fit_grid`: an axis that is too short for the grid gets fewer patches, and is not refused.
    """

    hidden_counts: Tensor
    # A saved model may hold a masker that lacks these.
    shift, random_count, saliency_cap, fit_grid = False, False, 1.0, False
    _idle_reasons: dict[int, str | None] = {}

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
        super().__init__(check_ratios(ratios))
        _checks.check_choice("saliency", saliency, ("grey", "channels", "uniform"))
        self.grid = _checks.check_counts(grid)
        self.saliency = saliency
        self.replacement = replacement
        self.generator = generator
        self.shift = shift
        self.random_count = random_count
        self.saliency_cap = _checks.check_number("saliency_cap", saliency_cap, 0, 1)
        self.fit_grid = fit_grid
        # Ratios that are all 0 ask for no masks. Others that hide nothing are a mistake.
        checked_axes = (2, 3) if any(self.ratios) else ()
        self._idle_reasons = {axes: idle_reason(self.patches(axes), self.ratios) for axes in checked_axes}
        # The epoch's count for images and for volumes. A tensor, so that a new epoch needs no recompilation.
        self.register_buffer("hidden_counts", self._hidden_counts(), persistent=False)

    def set_epoch(self, epoch: int) -> None:
        """Move to the 0-based `epoch` of the schedule."""
        super().set_epoch(_checks.check_integer("epoch", epoch, 0, len(self.ratios) - 1))
        self.hidden_counts.copy_(self._hidden_counts())

    def forward(self, images: Tensor, noise: Tensor | None = None, scores: Tensor | None = None) -> Tensor:
        """Mask a batch, or one (1, H, W) or (3, H, W) image.

        `noise`, (B, random_numbers) in [0, 1], stands in for the random draw. `scores`, (B, patches)
        and at least 0, stand in for the saliency: a patch is drawn in proportion to its score.
        """
        if not self.training:
            return images
        if isinstance(images, Tensor) and images.ndim == 3 and len(images) in (1, 3):
            return like(images, self.forward(plain(images)[None], noise, scores)[0])
        grid = self._grid_for(images)
        axes, patches = len(grid), math.prod(grid)
        shape = (len(images), self._noise_width(grid))
        if noise is None:
            noise = self._noise(shape, images.device, self.epoch)
        else:
            _checks.check_noise(noise, shape)
        if scores is not None:
            if self.shift:
                raise ValueError("scores belong to the patches of a fixed grid, so shift must be false")
            scores = _checks.check_weights("scores", scores, images, patches)
        # A compiled step or a CUDA graph would freeze a Python number, so the buffer serves where it can.
        reachable = self.hidden_counts.device == images.device or torch.compiler.is_compiling()
        buffered = reachable and patches == self.patches(axes) and not _workers.in_worker()
        count = self.hidden_counts[axes - 2] if buffered else hidden_count(patches, self.ratio)
        options = {name: getattr(self, name) for name in _OPTIONS}
        return hide_patches(images, grid, count, noise, scores, **options)

    @property
    def ratio(self) -> float:
        return self.ratios[self.epoch]

    def patches(self, axes: int) -> int:
        return math.prod(per_axis(self.grid, axes))

    def random_numbers(self, axes: int) -> int:
        """Return the width of `noise`, for images (2 axes) or volumes (3)."""
        return self._noise_width(per_axis(self.grid, axes))

    def _noise_width(self, grid: tuple[int, ...]) -> int:
        return math.prod(grid) + self.shift * len(grid) + self.random_count

    def _hidden_counts(self) -> Tensor:
        return torch.tensor([hidden_count(self.patches(axes), self.ratio) for axes in (2, 3)])

    def _grid_for(self, images: Tensor) -> tuple[int, ...]:
        """Return the patches along each axis. Refuse a curriculum that would do nothing, or stand still."""
        grid = _checks.check_grid(self.grid, images, fit=self.fit_grid)
        self._check_epoch()
        if reason := self._idle_reasons.get(len(grid)):
            raise ValueError(f"{reason}: raise max_ratio, grid or the number of epochs")
        return grid

    def extra_repr(self) -> str:
        return f"grid={self.grid}, saliency={self.saliency}, epoch={self.epoch}, ratio={self.ratio:.3g}"


def hidden_count(patches: int, ratio: float) -> int:
    """Return floor(patches * ratio), safe against round-off: 100 * 0.29 gives 29."""
    return min(patches, math.floor(patches * ratio * (1 + 1e-7)))  # Also for a ratio that was a float32.


def idle_reason(patches: int, ratios: Sequence[float]) -> str | None:
    """Say why no epoch of a schedule hides a patch, if that is so."""
    most = max(ratios)
    if hidden_count(patches, most) > 0:
        return None
    return f"a ratio of at most {most:g} hides none of {patches} patches"
