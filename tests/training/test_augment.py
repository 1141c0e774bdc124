import numpy as np
import torch

from cbmlib.kit.training.augment import crop_and_flip, rotate_and_shift


def test_crop_and_flip():
    images = torch.rand(2, 3, 32, 32)
    moved = crop_and_flip(images, torch.tensor([[0.5, 0.5, 0.1], [0.0, 0.99, 0.9]]))
    assert torch.equal(moved[0], images[0].flip(-1))
    assert torch.equal(moved[1, :, 4:, :-4], images[1, :, :-4, 4:]) and (moved[1, :, :4] == -1).all()


def test_rigid_motion_against_scipy():
    from scipy import ndimage

    volume = ndimage.gaussian_filter(np.random.default_rng(0).random((12, 20, 16)), 1).astype(np.float32)
    noise = torch.tensor([[1, 0.5, 0.5, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, 0.5, 0.5, 1]])
    rotated, shifted = rotate_and_shift(torch.from_numpy(volume).expand(2, 1, -1, -1, -1), noise)[:, 0]
    np.testing.assert_allclose(
        rotated, ndimage.rotate(volume, -10, (1, 2), False, order=1, mode="nearest"), atol=1e-5
    )
    np.testing.assert_allclose(
        shifted, ndimage.shift(volume, (0, 0, -5 * 12 / 96), order=1, mode="nearest"), atol=1e-5
    )
