from collections import UserDict, namedtuple
from dataclasses import dataclass

import pytest
import torch

import cbmlib
from cbmlib.integrations._batches import BatchMasker
from cbmlib.integrations._curriculum import Curriculum

Pair = namedtuple("Pair", "x y")
IMAGES, LABELS = torch.ones(2, 3, 8, 8), torch.tensor([1, 2])


@dataclass(frozen=True)
class Fields:
    x: torch.Tensor
    y: torch.Tensor


@pytest.mark.parametrize(
    ("batch", "key", "images"),
    [
        (IMAGES, None, lambda b: b),
        ([IMAGES, LABELS], None, lambda b: b[0]),
        ((LABELS, IMAGES), 1, lambda b: b[1]),
        (Pair(IMAGES, LABELS), None, lambda b: b.x),
        (Pair(IMAGES, LABELS), "x", lambda b: b.x),
        (Fields(IMAGES, LABELS), "x", lambda b: b.x),
        (UserDict(pixel_values=IMAGES, labels=LABELS), None, lambda b: b["pixel_values"]),
        ({"scan": torch.ones(2, 1, 4, 4, 4)}, "scan", lambda b: b["scan"]),
        (((IMAGES[0], torch.ones(3, 12, 4)), LABELS), None, lambda b: b[0][1]),
        ([[IMAGES, IMAGES], LABELS], None, lambda b: b[0][1]),
        ([LABELS, IMAGES], None, lambda b: b[1]),
        ([IMAGES.long(), IMAGES], None, lambda b: b[1]),
        (Fields(LABELS, IMAGES), None, lambda b: b.y),
        ({"target": IMAGES, "inputs": {"image": IMAGES}}, None, lambda b: b["inputs"]["image"]),
        ({"a": [IMAGES, LABELS], "b": [LABELS, IMAGES]}, "b", lambda b: b["b"][1]),
    ],
)
def test_images_are_found_in_any_usual_batch_which_stays_as_it_was(batch, key, images):
    masked = BatchMasker([0.25]).mask_batch(batch, key)
    assert type(masked) is type(batch) and images(masked).mean() == 0.75 and images(batch).all()


@pytest.mark.parametrize(
    ("batch", "key"), [({"x": IMAGES, "y": IMAGES}, None), ([LABELS], None), ([IMAGES], 3), ([IMAGES], "x")]
)
def test_a_batch_without_images_names_the_remedy(batch, key):
    with pytest.raises(ValueError, match="key"):
        BatchMasker([0.25]).mask_batch(batch, key)


@pytest.mark.parametrize("frames", [1, 3, 4, 16])
@pytest.mark.parametrize("grid", [2, 4, (2, 2)])
def test_a_clip_with_its_frames_first_loses_whole_pixels(frames, grid):
    masked = BatchMasker([0.5], grid).mask_batch(torch.ones(2, frames, 3, 8, 8), None)
    assert masked.mean() == 0.5 and (masked == masked[:, :, :1]).all()


@pytest.mark.parametrize(
    ("shape", "grid", "words"), [((2, 8, 3, 8, 8), (2, 2, 2), "frames"), ((2, 8, 8, 3), 2, "channels last")]
)
def test_a_layout_whose_colours_would_be_cut_is_named(shape, grid, words):
    with pytest.raises(ValueError, match=words):
        BatchMasker([0.5], grid).mask_batch(torch.ones(shape), None)


def masks_of(masker, epochs=20):
    images = torch.rand(4, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    found = []
    for epoch in range(epochs):
        masker.set_epoch(epoch)
        noise = torch.rand(4, masker.random_numbers(2), generator=torch.Generator().manual_seed(epoch))
        found.append(masker(images, noise))
    return torch.stack(found)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, cbmlib.recommended(20, batches=True)),
        ({"key": 0, "refresh_statistics": False}, cbmlib.recommended(20, batches=True)),
        ({"as_published": True}, cbmlib.SaliencyMasker(cbmlib.schedule("linear_repeat", 20, 0.4))),
        ({"schedule": "linear", "max_ratio": 0.6}, cbmlib.SaliencyMasker(cbmlib.schedule("linear", 20, 0.6))),
        ({"clean_finish": 0.2}, cbmlib.SaliencyMasker(cbmlib.schedule(epochs=20, clean_finish=0.2))),
        (
            {"as_published": False, "period": cbmlib.RECOMMENDED["period"]},
            cbmlib.recommended(20, batches=True),
        ),
    ],
)
def test_what_the_options_mean(options, expected):
    curriculum = Curriculum(**options)
    curriculum._begin(torch.nn.Identity(), 20, 100)
    assert torch.equal(masks_of(curriculum.masker), masks_of(expected))


@pytest.mark.parametrize("options", [{"schedule": "cosine"}, {"max_ratio": 2}, {"steps_per_epoch": 0}])
def test_a_bad_option_is_refused_before_training(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Curriculum(**options)
