import itertools
import math
from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from cbmlib import SaliencyMasker, mask_patches, patch_saliency
from cbmlib.masking import hidden_count


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def patches(shape, grid):
    edges = [[i * side // count for i in range(count + 1)] for side, count in zip(shape, grid, strict=True)]
    return list(itertools.product(*[[slice(*pair) for pair in itertools.pairwise(e)] for e in edges]))


def probabilities_of(magnitude, grid):
    means = np.array([magnitude[patch].mean() for patch in patches(magnitude.shape, grid)])
    return means / means.sum()


def opencv_magnitude(plane):
    return np.hypot(cv2.Sobel(plane, cv2.CV_32F, 1, 0), cv2.Sobel(plane, cv2.CV_32F, 0, 1))


@pytest.mark.parametrize(("shape", "grid"), [((32, 32), (4, 4)), ((37, 22), (5, 3)), ((1, 9), (1, 3))])
def test_saliency_equals_opencv(shape, grid):
    images = torch.rand(3, 3, *shape, generator=seeded())
    by_grey, by_channels = patch_saliency(images, grid), patch_saliency(images, grid, mode="channels")
    for image, grey, channels in zip(images.numpy(), by_grey, by_channels, strict=True):
        plane = cv2.cvtColor(image.transpose(1, 2, 0).copy(), cv2.COLOR_RGB2GRAY)
        np.testing.assert_allclose(grey, probabilities_of(opencv_magnitude(plane), grid), rtol=1e-4)
        averaged = np.mean([opencv_magnitude(channel) for channel in image], axis=0)
        np.testing.assert_allclose(channels, probabilities_of(averaged, grid), rtol=1e-4)


def test_saliency_of_volumes_equals_scipy():
    volumes = torch.rand(1, 2, 9, 10, 7, generator=seeded())
    grey = volumes[0].mean(0).numpy()
    magnitude = np.sqrt(sum(ndimage.sobel(grey, axis, mode="mirror") ** 2 for axis in range(3)))
    np.testing.assert_allclose(
        patch_saliency(volumes, (2, 3, 2))[0], probabilities_of(magnitude, (2, 3, 2)), rtol=1e-4
    )


def test_saliency_stays_float32_under_autocast():
    images = torch.rand(2, 3, 16, 16, generator=seeded())
    with torch.autocast("cpu", torch.bfloat16):
        under = patch_saliency(images)
    assert torch.equal(under, patch_saliency(images))


@given(
    axes=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 6)), min_size=2, max_size=3),
    channels=st.integers(1, 4),
    percent=st.integers(0, 100),
    dtype=st.sampled_from([torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    flat=st.booleans(),
    channels_last=st.booleans(),
)
def test_exactly_the_floor_is_hidden_and_nothing_else_changes(
    axes, channels, percent, dtype, flat, channels_last
):
    grid, shape = [count for count, _ in axes], [count + extra for count, extra in axes]
    images = (
        torch.randint(1, 2 if flat else 200, (3, *shape, channels), generator=seeded())
        .to(dtype)
        .movedim(-1, 1)
    )
    images = images if channels_last else images.contiguous()
    before = images.clone()
    masked = mask_patches(images, percent / 100, grid, generator=seeded())
    assert masked.dtype == dtype and torch.equal(images, before) and masked.data_ptr() != images.data_ptr()
    torch.testing.assert_close(patch_saliency(images, grid).sum(1), torch.ones(3))
    for image, result in zip(images, masked, strict=True):
        regions = [(slice(None), *patch) for patch in patches(shape, grid)]
        hidden = sum(not result[region].any() for region in regions)
        assert hidden == math.floor(math.prod(grid) * Fraction(percent, 100))
        assert sum(torch.equal(result[region], image[region]) for region in regions) == len(regions) - hidden


def test_count_is_safe_against_round_off():
    assert [hidden_count(100, k / 100) for k in range(101)] == list(range(101))
    assert [hidden_count(100, float(np.float32(k / 100))) for k in range(101)] == list(range(101))
    assert hidden_count(100, 0.28999) == 28


@pytest.mark.parametrize("replacement", [False, True])
def test_sampling_frequencies_equal_the_exact_probabilities(replacement):
    weights, draws, exact = [0.5, 0.3, 0.15, 0.05], 40_000, np.zeros(16)
    for first, second in itertools.product(range(4), repeat=2):
        if replacement or first != second:
            exact[1 << first | 1 << second] += (
                weights[first] * weights[second] / (1 - weights[first] * (not replacement))
            )
    masked = mask_patches(
        torch.ones(draws, 1, 2, 2), 0.5, 2, torch.tensor(weights), seeded(), replacement=replacement
    )
    counts = np.bincount(((masked == 0).flatten(1) * 2 ** torch.arange(4)).sum(1), minlength=16)
    assert counts[exact == 0].sum() == 0
    assert stats.chisquare(counts[exact > 0], draws * exact[exact > 0]).pvalue > 0.01


def test_weightless_patches_go_last_and_uniformly():
    masked = mask_patches(torch.ones(9000, 1, 2, 2), 0.5, 2, torch.tensor([0, 1e-20, 0, 0]), seeded())
    assert (masked == 0).float().mean(0).flatten().tolist() == pytest.approx(
        [1 / 3, 1, 1 / 3, 1 / 3], abs=0.02
    )


def test_layout_gradients_and_nan():
    images = torch.rand(2, 3, 8, 8).add(1).contiguous(memory_format=torch.channels_last).requires_grad_()
    masked = mask_patches(images, 0.5)
    masked.sum().backward()
    assert torch.equal(images.grad, (masked != 0).float())
    assert mask_patches(images.detach(), 0.5).is_contiguous(memory_format=torch.channels_last)
    assert (mask_patches(torch.full((1, 1, 8, 8), torch.nan), 0.25) == 0).sum() == 16
    assert mask_patches(torch.ones(0, 3, 8, 8), 0.5).shape == (0, 3, 8, 8)


def test_masker_follows_its_schedule_and_rests_in_eval():
    masker, images = SaliencyMasker([0, 0.25, 1]).half(), torch.rand(2, 3, 8, 8) + 1
    for epoch, share in enumerate([0, 0.25, 1]):
        masker.set_epoch(epoch)
        assert (masker(images) == 0).float().mean() == share
        assert (masker(torch.ones(1, 1, 4, 4, 4)) == 0).float().mean() == share
    assert masker.eval()(images) is images and not masker.state_dict()


def test_core_runs_without_reading_values():
    images = torch.empty(4, 3, 30, 30, device="meta")
    assert mask_patches(images, 0.4).is_meta and SaliencyMasker([0.4], replacement=True)(images).is_meta


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: mask_patches(x, 1.5), ValueError, r"ratio .* \[0, 1\]"),
        (lambda x: mask_patches(x, math.nan), ValueError, "ratio"),
        (lambda x: mask_patches(x, "0.4"), TypeError, "ratio"),
        (lambda x: mask_patches(x, 0.4, 9), ValueError, r"grid .* \[1, 8\]"),
        (lambda x: mask_patches(x, 0.4, (2, 2, 2)), ValueError, "grid"),
        (lambda x: mask_patches(x, 0.4, probabilities=torch.ones(2, 4)), ValueError, "probabilities"),
        (lambda x: patch_saliency(x[0]), ValueError, "images"),
        (lambda x: patch_saliency(x.numpy()), TypeError, "images"),
        (lambda x: SaliencyMasker([0.1]).set_epoch(1), ValueError, r"epoch .* \[0, 0\]"),
        (lambda x: SaliencyMasker(0.4), TypeError, "ratios"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.ones(2, 3, 8, 8))


@pytest.mark.parametrize("shape", [(2, 8), (2, 18), (1, 16), (16,)])
def test_noise_of_another_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"noise must have shape \(2, 16\)"):
        SaliencyMasker([0.5])(torch.ones(2, 3, 8, 8), torch.rand(shape))
    with pytest.raises(ValueError, match=r"noise must have shape \(2, 18\)"):
        SaliencyMasker([0.5], shift=True)(torch.ones(2, 3, 8, 8), torch.rand(2, 16))


@pytest.mark.parametrize("value", [-0.1, math.nan, math.inf])
def test_values_that_would_give_wrong_masks_are_refused(value):
    images, numbers = torch.ones(2, 3, 8, 8), torch.rand(2, 16)
    numbers[1, 5] = value
    with pytest.raises(ValueError, match="probabilities must be finite and at least 0"):
        mask_patches(images, 0.5, probabilities=numbers)
    with pytest.raises(ValueError, match=r"noise must lie in \[0, 1\]"):
        SaliencyMasker([0.5])(images, numbers)
    assert mask_patches(images.to("meta"), 0.5, probabilities=numbers.to("meta")).is_meta


def test_masker_takes_one_image_or_names_the_remedy():
    assert (SaliencyMasker([0.25])(torch.ones(3, 8, 8)) == 0).sum() == 3 * 16
    with pytest.raises(ValueError, match=r"image\[None\], or use MaskTransform"):
        SaliencyMasker([0.25])(torch.ones(8, 8, 8))
