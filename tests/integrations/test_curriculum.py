from collections import UserDict, namedtuple
from dataclasses import dataclass

import pytest
import torch

from cbmlib.integrations._curriculum import BatchMasker, Curriculum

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
    ],
)
def test_images_are_found_in_any_usual_batch_which_stays_as_it_was(batch, key, images):
    masked = BatchMasker([0.25]).mask_batch(batch, key)
    assert type(masked) is type(batch) and images(masked).mean() == 0.75 and images(batch).all()


@pytest.mark.parametrize(
    ("batch", "key"), [({"x": IMAGES}, None), ([LABELS, IMAGES], None), ([IMAGES], 3), ([IMAGES], "x")]
)
def test_a_batch_without_images_names_the_remedy(batch, key):
    with pytest.raises(ValueError, match="key"):
        BatchMasker([0.25]).mask_batch(batch, key)


@pytest.mark.parametrize("options", [{"schedule": "cosine"}, {"max_ratio": 2}, {"steps_per_epoch": 0}])
def test_a_bad_option_is_refused_before_training(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Curriculum(**options)
