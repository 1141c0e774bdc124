"""RandAugment by batch against torchvision's, image by image."""

import pytest
import torch
import torch.nn.functional as F

from cbmlib.kit.training import randaugment as module
from cbmlib.kit.training.randaugment import OPERATIONS, RANDOM_NUMBERS, randaugment


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_torchvisions(name):
    from torchvision.transforms import InterpolationMode, RandAugment
    from torchvision.transforms.autoaugment import _apply_op

    torch.manual_seed(0)
    images = (F.interpolate(torch.rand(4, 3, 9, 9), 32, mode="bilinear") ** 2 * 230 + 10).byte()
    images[3] = 77
    space = RandAugment()._augmentation_space(31, (32, 32))
    assert list(space) == list(OPERATIONS)
    (magnitudes, signed), signs = space[name], torch.tensor([1.0, -1, 1, -1])
    ours = OPERATIONS[name](images.float(), signs.view(-1, 1, 1, 1))
    for image, result, sign in zip(images, ours, signs.tolist(), strict=True):
        magnitude = (float(magnitudes[9]) if magnitudes.ndim else 0.0) * (sign if signed else 1)
        theirs = _apply_op(image, name, magnitude, InterpolationMode.NEAREST, None)
        # A value on the edge between two levels may fall either way.
        assert (result - theirs).abs().max() <= 1 and (result != theirs).float().mean() < 0.03


@pytest.mark.parametrize("count", [2, 16])
def test_each_image_draws_two_operations_uniformly(monkeypatch, count):
    marking = {n: lambda images, sign, n=n: images * 14 + n for n in range(14)}
    monkeypatch.setattr(module, "OPERATIONS", marking)
    torch.manual_seed(0)
    images = torch.arange(count).view(-1, 1, 1, 1) / 127.5 - 1
    results = [randaugment(images, torch.rand(count, RANDOM_NUMBERS)).flatten() for _ in range(2000 // count)]
    levels = ((torch.stack(results) + 1) * 127.5).round().long()
    assert (levels // 196 == torch.arange(count)).all()
    first, second = levels.flatten() // 14 % 14, levels.flatten() % 14
    for drawn in (first, second, (first - second) % 14):
        assert drawn.bincount().tolist() == pytest.approx([2000 / 14] * 14, rel=0.3)
