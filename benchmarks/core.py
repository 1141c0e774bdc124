"""Saliency and masking, on one thread and by the processor's time."""

import time
from collections.abc import Callable
from functools import partial

import cv2
import torch
from torch import Tensor
from torchvision.transforms import v2

import cbmlib
from benchmarks import baseline, common
from benchmarks.common import report

interleaved = partial(common.interleaved, clock=time.process_time)


def core() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    for batch in (64, 256):
        _saliency(batch)
    _masking(32)
    _masking(224)
    for shape, grid in (
        ((64, 3, 32, 32), 4),
        ((16, 3, 224, 224), 4),
        ((16, 3, 224, 224), 5),
        ((4, 1, 64, 64, 64), 4),
    ):
        _shifting(shape, grid)
    _beside_random_erasing()
    _transform()


def _saliency(batch: int) -> None:
    pixels = torch.randint(0, 256, (batch, 32, 32, 3), dtype=torch.uint8)
    arrays, images = pixels.numpy(), pixels.movedim(-1, 1).float().contiguous()
    (plain,) = interleaved(lambda: [baseline.saliency(image) for image in arrays], rounds=100)
    (ours,) = interleaved(lambda: cbmlib.patch_saliency(images), rounds=100)
    measured = f"{ours / batch * 1e6:.1f} µs an image against {plain / batch * 1e6:.0f}: {plain / ours:.1f}x"
    report(f"saliency, 32 px, batch {batch}", measured, "20x", plain >= 20 * ours)


def _masking(side: int) -> None:
    images = torch.rand(64, 3, side, side)
    probabilities = cbmlib.patch_saliency(images)
    rounds = 300 if side == 32 else 15
    (plain,) = interleaved(lambda: baseline.mask(images, probabilities, 0.4), rounds=rounds)
    (ours,) = interleaved(
        lambda: cbmlib.mask_patches(images, 0.4, probabilities=probabilities), rounds=rounds
    )
    (copy,) = interleaved(images.clone, rounds=rounds)
    measured = (
        f"{ours * 1e3:.3g} ms against {plain * 1e3:.3g}: {plain / ours:.1f}x; {ours / copy:.2f} of a copy"
    )
    # A large batch can be no quicker than its copy. A small one is bound by the calls around it.
    target, met = ("1.5 of a copy", ours <= 1.5 * copy) if side == 224 else ("8.5x", plain >= 8.5 * ours)
    report(f"masking 64 images, {side} px", measured, target, met)


def _shifting(shape: tuple[int, ...], grid: int) -> None:
    images = torch.rand(shape)
    maskers = (cbmlib.SaliencyMasker([0.4], grid, shift=shift) for shift in (False, True))
    fixed, shifted = interleaved(*(partial(masker, images) for masker in maskers), rounds=40)
    measured = f"{shifted * 1e3:.3g} ms against {fixed * 1e3:.3g} fixed: {shifted / fixed:.2f}x"
    what = f"shifted grid of {grid}, {'x'.join(map(str, shape))}"
    report(what, measured, "1.5x", shifted <= 1.5 * fixed)


def _beside_random_erasing() -> None:
    """One 32 px image. A timing is of 100 calls, since a call's work depends on its draw."""
    image, recommended = torch.rand(3, 32, 32), cbmlib.recommended(30)
    recommended.set_epoch(0)
    transforms = {
        "MaskTransform": (cbmlib.MaskTransform([0.4]), 3),
        "recommended": (recommended, 3),
        "Cutout": (cbmlib.Cutout(), 1),
    }

    def hundred(transform: Callable[[Tensor], object]) -> Callable[[], object]:
        return lambda: [transform(image) for _ in range(100)]

    calls = [hundred(transform) for transform, _ in transforms.values()]
    erasing, *ours = interleaved(hundred(v2.RandomErasing(p=1)), *calls, rounds=40)
    for (name, (_, limit)), seconds in zip(transforms.items(), ours, strict=True):
        measured = (
            f"{seconds * 1e4:.0f} µs against RandomErasing's {erasing * 1e4:.0f}: {seconds / erasing:.1f}x"
        )
        report(f"{name}, one 32 px image", measured, f"{limit}x", seconds <= limit * erasing)


def _transform() -> None:
    picture, transform = torch.randint(0, 256, (3, 375, 500), dtype=torch.uint8), cbmlib.MaskTransform([0.4])
    usual = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.45] * 3, [0.225] * 3),
        ]
    )
    image = usual(picture)
    before, ours = interleaved(lambda: usual(picture), lambda: transform(image), rounds=300)
    measured = f"{ours * 1e6:.0f} µs against {before * 1e6:.0f} for its crop and normalisation"
    report("MaskTransform, one 224 px image", measured)
