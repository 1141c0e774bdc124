import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cbmlib.kit.robustness.shifts import SHIFTS, corrupt, foreign_patches, grey_patches, hidden_pixels


def noise(side=28, count=2):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8, generator=generator)


@given(st.sampled_from(["random", "salient", "least salient"]), st.sampled_from([4, 7]), st.integers(0, 8))
def test_each_image_loses_the_whole_patches_of_its_share(order, grid, eighths):
    share = eighths / 8
    hidden = hidden_pixels(noise(), order, share, grid)
    assert hidden.sum((1, 2, 3)).tolist() == [int(share * grid**2) * (28 // grid) ** 2] * 2


def test_salient_hides_the_subject_and_least_salient_spares_it():
    pixels = torch.zeros(1, 3, 32, 32, dtype=torch.uint8)
    pixels[..., 10:14, 18:22] = 255
    assert grey_patches(pixels, 0.25, "salient").max() == 128
    assert (grey_patches(pixels, 0.75, "least salient")[..., 10:14, 18:22] == 255).all()


def test_foreign_patches_come_from_the_next_image():
    pixels = torch.tensor([10, 20, 30], dtype=torch.uint8).view(3, 1, 1, 1).expand(3, 3, 28, 28)
    mixed = foreign_patches(pixels, 0.5, "random")
    assert [image.unique().tolist() for image in mixed] == [[10, 20], [20, 30], [10, 30]]


def test_blur_agrees_with_opencv_and_grows_with_the_image():
    pixels = noise(side=64)
    expected = cv2.GaussianBlur(pixels[0].permute(1, 2, 0).numpy().astype(np.float32), (13, 13), 2)
    assert np.abs(corrupt(pixels, 1, "blur")[0].permute(1, 2, 0).numpy() - expected).max() < 1


def test_noise_has_the_deviation_that_it_names():
    torch.manual_seed(0)
    noisy = corrupt(torch.full((8, 3, 32, 32), 128, dtype=torch.uint8), 0.08, "noise")
    assert noisy.float().std().item() == pytest.approx(0.08 * 255, rel=0.02)


@pytest.mark.parametrize("shift", SHIFTS, ids=lambda shift: shift.name)
def test_a_shift_changes_a_copy_of_the_images(shift):
    pixels = noise()
    disturbed = shift.disturb(pixels)
    assert disturbed.dtype == torch.uint8 and disturbed.shape == pixels.shape
    assert torch.equal(pixels, noise()) and not torch.equal(disturbed, pixels)
