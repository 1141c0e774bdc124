import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import ndimage, stats

from cbmlib import SaliencyMasker, mask_patches
from tests.library.test_masking import patches, probabilities_of, seeded


@given(
    axes=st.lists(st.tuples(st.integers(1, 4), st.integers(2, 9)), min_size=2, max_size=3),
    seed=st.integers(0, 999),
    channels_last=st.booleans(),
)
def test_a_shifted_grid_equals_rolling_by_hand(axes, seed, channels_last):
    grid, shape = [count for count, _ in axes], [count + extra for count, extra in axes]
    assume(math.prod(grid) > 1)
    images = torch.rand(2, *shape, 2, generator=seeded(seed)).add(1).movedim(-1, 1)
    images = images if channels_last else images.contiguous()
    masker, count, every = SaliencyMasker([0.5], grid, shift=True), math.prod(grid), tuple(range(len(grid)))
    assert masker.random_numbers(len(grid)) == count + len(grid)
    noise = torch.rand(2, count + len(grid), generator=seeded(seed + 1))
    for image, numbers, masked in zip(images.numpy(), noise.numpy(), masker(images, noise), strict=True):
        offsets = (numbers[count:] * np.divide(shape, grid)).astype(int)
        magnitude = np.sqrt(sum(ndimage.sobel(image.mean(0), axis, mode="mirror") ** 2 for axis in every))
        weights = probabilities_of(np.roll(magnitude, -offsets, every), grid)
        kept = np.ones(shape)
        for patch in np.argsort(-np.log(numbers[:count]) / weights.clip(1e-30))[: count // 2]:
            kept[patches(shape, grid)[patch]] = 0
        np.testing.assert_array_equal(masked, image * np.roll(kept, offsets, every))


def test_offsets_are_uniform_within_a_patch_and_hide_as_many_pixels():
    first = torch.tensor([1.0, 0, 0, 0])
    hidden = mask_patches(torch.ones(4000, 1, 8, 6), 0.25, 2, first, seeded(), shift=True) == 0
    assert (hidden.sum((1, 2, 3)) == 12).all()
    corners = np.bincount(hidden.flatten(1).int().argmax(1), minlength=48).reshape(8, 6)
    assert corners[:4, :3].sum() == 4000 and stats.chisquare(corners[:4, :3].flatten()).pvalue > 0.01


def test_function_and_module_shift_alike():
    images = torch.rand(3, 3, 16, 18, generator=seeded()).requires_grad_()
    masker = SaliencyMasker([0.4], generator=seeded(), shift=True, replacement=True)
    assert torch.equal(
        masker(images), mask_patches(images, 0.4, generator=seeded(), shift=True, replacement=True)
    )
    assert masker(images[:0]).shape == (0, 3, 16, 18)
    assert masker(torch.empty(2, 1, 9, 8, 7, device="meta")).is_meta


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2, 3, 16, 18), (2, 1, 8, 9, 8)])
def test_a_shifted_masker_compiles_once_as_one_graph(shape):
    masker, images, graphs = SaliencyMasker([0.2, 0.5], shift=True), torch.rand(shape), []
    noise = torch.rand(2, masker.random_numbers(len(shape) - 2))
    compiled = torch.compile(masker, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for epoch in range(2):
        masker.set_epoch(epoch)
        assert torch.equal(compiled(images, noise), masker(images, noise))
    assert len(graphs) == 1
