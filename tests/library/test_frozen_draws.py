"""A seed gives the masks that it gave in release 0.3. The committed runs rest on those."""

import json
import zlib
from functools import partial
from pathlib import Path

import pytest
import torch

import cbmlib
from tests.regimes.test_regimes import regime

FROZEN = Path(__file__).with_name("frozen_draws.json")
SHAPES = [(3, 32, 32), (1, 37, 22), (2, 9, 12, 10)]
OPTIONS = {
    "paper": {},
    "released": {"saliency": "channels"},
    "uniform": {"saliency": "uniform"},
    "replacement": {"replacement": True},
    "shift": {"shift": True, "grid": 3},
    "capped": {"saliency_cap": 0.3, "random_count": True},
}


def told(masker):
    masker.set_epoch(1)
    return masker


def one_by_one(transform):
    return lambda images: torch.stack([transform(image) for image in images])


def in_the_kit(name, options, images):
    built = told(regime(name, shape=tuple(images.shape[2:]), **options))
    return built.hide(images, torch.rand(len(images), built.random_numbers()))


MASKERS = {
    "mask_patches": partial(cbmlib.mask_patches, ratio=0.4),
    "mask_patches shifted": partial(cbmlib.mask_patches, ratio=0.4, shift=True, replacement=True),
    "recommended batches": told(cbmlib.recommended(10, batches=True)),
    "recommended transform": one_by_one(told(cbmlib.recommended(10))),
    "regime recommended": partial(in_the_kit, "recommended", {}),
    "regime cutout": partial(in_the_kit, "cutout", {}),
    "regime cutout 7": partial(in_the_kit, "cutout", {"size": 7}),
}
for name, options in OPTIONS.items():
    MASKERS[f"masker {name}"] = told(cbmlib.SaliencyMasker([0.1, 0.4], **options))
    MASKERS[f"transform {name}"] = one_by_one(told(cbmlib.MaskTransform([0.1, 0.4], **options)))
    MASKERS[f"regime {name}"] = partial(in_the_kit, "cbm", options)


def checksums(masker):
    torch.manual_seed(0)
    masked = [masker(torch.rand(24, *shape) - 0.5) for shape in SHAPES]
    return [zlib.crc32(images.contiguous().numpy().tobytes()) for images in masked]


@pytest.mark.parametrize("name", MASKERS)
def test_a_seed_gives_the_masks_of_the_release(name):
    assert checksums(MASKERS[name]) == json.loads(FROZEN.read_text())[name]
