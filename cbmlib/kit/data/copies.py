"""Telling which pictures are copies of one: mirrored, turned, slightly cropped, resized or recompressed.

A quick search pairs the sketch of each picture with the few that look most like it. Each pair is then laid
one over the other, and is one picture if only the noise of resampling is left. docs/data.md gives the error
rates, which `python -m benchmarks preparation` measures.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SKETCH_SIDE = 32
SMALLEST_SIDE = 16  # Smaller pictures are too often alike by chance.

_LOOK_SIDE, _LEAST_LIKENESS = 6, 0.7
_NEIGHBOURS, _TREES, _LEAF = 5, 5, 256
_LEAST_WARP, _MOST_WARP = 0.015, 0.3  # of half the side
_MOST_NOISE = 0.22  # as a share of the picture's detail
_LEAST_DETAIL, _MOST_TINT, _LEAST_DEFECT = 2, 5, 4  # in levels of 255
_DEFECT = 7.5  # A spot that differs this many times as much as the whole is a defect, and no noise.
_UNWARPED = torch.eye(2, 3)


def copy_groups(sketches: np.ndarray) -> np.ndarray:
    """Return a number for each of the (count, 32, 32, 3) uint8 sketches. Copies share theirs."""
    from scipy.sparse import coo_array, csgraph

    pictures = torch.from_numpy(sketches).permute(0, 3, 1, 2)
    groups = rows = np.arange(len(pictures))
    while len(rows) > 1 and len(pairs := rows[_copies_among(pictures[rows])]):
        links = coo_array((np.ones(len(pairs)), tuple(groups[pairs].T)), shape=(len(groups),) * 2)
        groups = csgraph.connected_components(links, directed=False)[1][groups]
        # Many copies fill each other's places as neighbours. So one of each group is compared again.
        _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        rows = firsts[sizes > 1]
    return groups


def _copies_among(pictures: Tensor) -> np.ndarray:
    """Return the pairs of rows that show one picture."""
    pairs, verdicts = _likely_pairs(pictures), [torch.zeros(3, 0)]
    for first, second, turn in (some.T for some in pairs.split(512) if len(some)):
        order = _turns(SKETCH_SIDE)[turn, None].expand(-1, 3, -1)
        turned = pictures[second].flatten(2).gather(2, order).unflatten(2, (SKETCH_SIDE, SKETCH_SIDE))
        verdicts.append(_compare(pictures[first].float(), turned.float()))
    noise, is_spotless, warp = torch.cat(verdicts, 1)
    # Plain shapes match by chance: one disc is a crop of any other, and often its mirror image. So no crop
    # of a plain shape is believed, and no turn of a picture that has more near misses than copies.
    is_plain = torch.cat([_has_two_tones(some.float()) for some in pictures.split(1024)])[pairs[:, 0]]
    is_copy = (noise < _MOST_NOISE) & is_spotless.bool() & (~is_plain | (warp < _LEAST_WARP))
    votes = torch.where(is_copy, -1.0, (noise < 2 * _MOST_NOISE).float())
    is_crowded = torch.zeros(len(pictures)).index_add(0, pairs[:, 0], votes) > 1
    is_copy &= ~is_crowded[pairs[:, :2]].any(1) | ((pairs[:, 2] == 0) & (warp < _LEAST_WARP))
    return pairs[is_copy, :2].numpy()


def _has_two_tones(pictures: Tensor) -> Tensor:
    greys = _grey(pictures[..., ::2, ::2]).flatten(1)
    tones = greys.quantile(torch.tensor([0.05, 0.95]), dim=1, keepdim=True)
    return ((greys - tones).abs() < 8).any(0).float().mean(1) > 0.8


def _turns(side: int) -> Tensor:
    """Return the order of a square's pixels in each of the 8 ways to turn and mirror it."""
    places = torch.arange(side * side).view(side, side)
    return torch.stack([face.rot90(k).flatten() for face in (places, places.T) for k in range(4)])


def _likely_pairs(pictures: Tensor) -> Tensor:
    """Return a row, a neighbour and the turn that the neighbour needs, for each row's nearest few."""
    looks = torch.cat([_look(some.float()) for some in pictures.split(1024)])
    best = torch.zeros(len(looks), _NEIGHBOURS)  # likenesses
    nearest, random = torch.full(best.shape, -1), np.random.default_rng(0)
    for _ in range(_TREES if len(looks) > _LEAF else 1):
        for leaf in _leaves(looks, torch.arange(len(looks)), random):
            likeness = _likeness(looks[leaf], looks[leaf]).amax(1).fill_diagonal_(-1)
            rows, places = torch.isin(nearest[leaf], leaf).nonzero().T  # An earlier tree has found these.
            likeness[rows, torch.searchsorted(leaf, nearest[leaf[rows], places])] = -1
            best[leaf], places = torch.cat([best[leaf], likeness], 1).topk(_NEIGHBOURS)
            nearest[leaf] = torch.cat([nearest[leaf], leaf.expand_as(likeness)], 1).gather(1, places)
    rows, others = (best > _LEAST_LIKENESS).nonzero()[:, 0], nearest[best > _LEAST_LIKENESS]
    by_turn = [(looks[rows] * looks[others][..., order]).sum((1, 2)) for order in _turns(_LOOK_SIDE)]
    return torch.stack([rows, others, torch.stack(by_turn).argmax(0)], 1)


def _look(pictures: Tensor) -> Tensor:
    """Return the coarse layout of light and colour. The rim, which a crop changes, counts for less."""
    coarse = _blurred(pictures, 2, _LOOK_SIDE)
    weight = torch.hann_window(_LOOK_SIDE + 2, periodic=False)[1:-1].sqrt()
    weight = weight[:, None] * weight
    centred = coarse - (coarse * weight).sum((2, 3), keepdim=True) / weight.sum()
    return F.normalize((centred * weight).flatten(1), eps=1).view(len(pictures), 3, -1)


def _likeness(looks: Tensor, others: Tensor) -> Tensor:
    """Return the correlation of each look, for each turn, with each of the others."""
    turned = others[..., _turns(_LOOK_SIDE)].permute(2, 0, 1, 3).reshape(8 * len(others), -1)
    return (looks.flatten(1) @ turned.T).view(len(looks), 8, len(others))


def _leaves(looks: Tensor, rows: Tensor, random: np.random.Generator) -> Iterator[Tensor]:
    """Halve `rows` again and again, by which of two random ones each is more like: n log n steps in all."""
    if len(rows) <= _LEAF:
        yield rows.sort().values
        return
    likeness = _likeness(looks[rows], looks[rows[random.choice(len(rows), 2, replace=False)]]).amax(1)
    for half in rows[(likeness[:, 0] - likeness[:, 1]).argsort(stable=True)].chunk(2):
        yield from _leaves(looks, half, random)


def _compare(fixed: Tensor, moving: Tensor) -> Tensor:
    """Return each pair's noise, whether it is free of a tint and a defect, and how far it is warped."""
    verdicts = torch.full((3, len(fixed)), torch.inf)
    coarse = _blurred(_grey(fixed), 2, 12), _blurred(_grey(moving), 2, 12)
    warp, rest = _aligned(*coarse, _UNWARPED.expand(len(fixed), 2, 3), steps=3)
    if not (close := rest < 0.2).any():
        return verdicts
    fixed, moving = _blurred(fixed[close], 1), _blurred(moving[close], 1)
    warp, _ = _aligned(_grey(fixed), _grey(moving), warp[close], steps=4)
    laid, seen = _warped(moving, warp)
    # Resizing softens a picture, which is no difference.
    softening, difference = (fixed + laid - _blurred(fixed + laid, 1)) * seen, (fixed - laid) * seen
    share = (softening * difference).sum((1, 2, 3)) / softening.square().sum((1, 2, 3)).clamp(min=1)
    difference = difference - share.view(-1, 1, 1, 1) * softening
    grey, detail = _grey(difference), _size(_grey(fixed) - _blurred(_grey(fixed), 3), seen)
    is_spotless = _size(_blurred(difference - grey, 2), seen) < _MOST_TINT
    for part, least in ((grey, _LEAST_DEFECT), (difference - grey, 4 * _LEAST_DEFECT)):  # JPEG smears colour.
        is_spotless &= part.abs().amax((1, 2, 3)) < (_DEFECT * _size(part, seen)).clamp(min=least)
    moved = (warp - _UNWARPED).abs().amax((1, 2))
    noise = (_size(grey, seen) / detail).where((detail > _LEAST_DETAIL) & (moved < _MOST_WARP), torch.inf)
    verdicts[:, close] = torch.stack([noise, is_spotless, moved])
    return verdicts


def _aligned(fixed: Tensor, moving: Tensor, warp: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Improve the affine `warp` that lays `moving` over `fixed`, by Lucas and Kanade's method.

    Also return the difference that remains, as a share of the contrast.
    """
    side = fixed.shape[-1]
    laid, seen = _warped(moving, warp)
    down, across = torch.gradient(fixed, spacing=2 / side, dim=(2, 3))
    slopes = ((torch.cat([across, down], 1) * seen).flatten(2)[:, :, None] * _places(side)).flatten(1, 2)
    curvature = slopes @ slopes.mT
    damping = 1 + curvature.diagonal(dim1=1, dim2=2).mean(1).view(-1, 1, 1) / 1000
    inverse = torch.linalg.inv(curvature + damping * torch.eye(6))
    for _ in range(steps):
        step = inverse @ (slopes * ((fixed - laid) * seen).flatten(2)).sum(2, keepdim=True)
        warp = warp + warp[:, :, :2] @ step.view(-1, 2, 3)
        laid, seen = _warped(moving, warp)
    return warp, _size(fixed - laid, seen) / fixed.std((1, 2, 3))


def _places(side: int) -> Tensor:
    """Return x, y and 1 for each pixel, from -1 at one edge to 1 at the other."""
    line = (2 * torch.arange(side) + 1) / side - 1
    return torch.stack([line.repeat(side), line.repeat_interleave(side), torch.ones(side * side)])


def _warped(pictures: Tensor, warp: Tensor) -> tuple[Tensor, Tensor]:
    """Return the warped pictures, and 1 where both they and their frame are clear of the rim."""
    side = pictures.shape[-1]
    grid = (warp.flatten(0, 1) @ _places(side)).view(-1, 2, side, side)
    reach = grid.abs().amax(1, keepdim=True).maximum(_places(side)[:2].abs().amax(0).view(side, side))
    return F.grid_sample(pictures, grid.movedim(1, -1), "bilinear", "border", False), (reach < 0.88).float()


def _blurred(pictures: Tensor, sigma: float, side: int = SKETCH_SIDE) -> Tensor:
    distances = (torch.arange(side)[:, None] + 0.5) * SKETCH_SIDE / side - 0.5 - torch.arange(SKETCH_SIDE)
    kernel = (-(distances**2) / (2 * sigma**2)).clamp(min=-30).softmax(1)
    return ((pictures @ kernel.T).mT @ kernel.T).mT


def _grey(pictures: Tensor) -> Tensor:
    return 0.299 * pictures[:, :1] + 0.587 * pictures[:, 1:2] + 0.114 * pictures[:, 2:]


def _size(values: Tensor, seen: Tensor) -> Tensor:
    """Return the root mean square of what is seen."""
    return ((values**2 * seen).mean((1, 2, 3)) / seen.mean((1, 2, 3))).sqrt()
