from collections import UserDict, namedtuple
from dataclasses import dataclass

import pytest
import torch

import cbmlib
from cbmlib.integrations._batches import change_batch
from cbmlib.integrations._curriculum import Curriculum

Pair = namedtuple("Pair", "x y")
IMAGES, LABELS = torch.ones(2, 3, 8, 8), torch.tensor([1, 2])


def masked(batch, key=None, ratio=0.5, grid=4):
    return change_batch(batch, key, Curriculum("constant", ratio, grid)._mask_images)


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
    changed = masked(batch, key, 0.25)
    assert type(changed) is type(batch) and images(changed).mean() == 0.75 and images(batch).all()


@pytest.mark.parametrize(
    ("batch", "key"), [({"x": IMAGES, "y": IMAGES}, None), ([LABELS], None), ([IMAGES], 3), ([IMAGES], "x")]
)
def test_a_batch_without_images_names_the_remedy(batch, key):
    with pytest.raises(ValueError, match="key"):
        masked(batch, key)


@pytest.mark.parametrize("frames", [1, 3, 4, 16])
@pytest.mark.parametrize("grid", [2, 4, (2, 2)])
def test_a_clip_with_its_frames_first_loses_whole_pixels(frames, grid):
    clip = masked(torch.ones(2, frames, 3, 8, 8), grid=grid)
    assert clip.mean() == 0.5 and (clip == clip[:, :, :1]).all()


@pytest.mark.parametrize(
    ("shape", "grid", "words"), [((2, 8, 3, 8, 8), (2, 2, 2), "frames"), ((2, 8, 8, 3), 2, "channels last")]
)
def test_a_layout_whose_colours_would_be_cut_is_named(shape, grid, words):
    with pytest.raises(ValueError, match=words):
        masked(torch.ones(shape), grid=grid)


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


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "the recommended masker. Sparse scans stay whole."),
        ({"grid": 8}, "the paper's masker, grid=8."),
        ({"grid": 8, "as_published": False}, "the recommended masker, grid=8."),
        ({"cutout": True}, "Cutout."),
    ],
)
def test_it_says_at_the_start_which_masker_runs(options, words, capsys):
    Curriculum(**options)._begin(torch.nn.Identity(), 20, 100)
    assert capsys.readouterr().out == f"CBM trains with {words}\n"


def shown(images, stored=None, **options):
    curriculum = Curriculum(**options)
    curriculum._settle(stored is not None, stored)
    curriculum._begin(torch.nn.Identity(), 20, 100)
    curriculum._advance(4, 0)
    torch.manual_seed(0)
    return change_batch(images, None, curriculum._mask_images)


def test_cutout_is_the_librarys_for_images_volumes_and_resumed_runs():
    for images in (torch.ones(6, 13, 8, 8), torch.ones(2, 1, 8, 8, 8)):
        torch.manual_seed(0)
        expected = cbmlib.Cutout(volumes=False)(images)
        assert torch.equal(shown(images, cutout=True), expected)
        assert torch.equal(shown(images, Curriculum(cutout=True).options), expected)
    with pytest.warns(UserWarning, match="other options"):
        assert shown(images, Curriculum(cutout=True).options, schedule="constant", max_ratio=1).sum() == 0
    with pytest.raises(ValueError, match="takes no schedule"):
        Curriculum(cutout=True, grid=8)


@pytest.mark.parametrize("sides", [(28, 28, 28), (64, 64)])
@pytest.mark.parametrize("noise", [0, 0.03])
def test_sparse_scans_stay_whole_unless_options_ask_for_masks(sides, noise):
    scans = torch.randn(8, 1, *sides) * noise - 0.4  # Normalised, so that the background is not 0.
    scans[..., 12:16, 4:24] += 1 if len(sides) == 2 else (torch.arange(28) < 6).view(-1, 1, 1)
    with pytest.warns(UserWarning, match="nearly all background"):
        assert torch.equal(shown(scans), scans)
    of_the_release = {**cbmlib.RECOMMENDED, "fit_grid": True, "refresh_statistics": True}
    for changed in (
        shown(scans, as_published=False),
        shown(scans, cutout=True),
        shown(scans, of_the_release),
    ):
        assert not changed.all()


def test_a_photograph_is_not_sparse():
    from sklearn.datasets import load_sample_images

    for photograph in load_sample_images().images:
        assert not shown(torch.tensor(photograph).movedim(-1, 0).expand(4, -1, -1, -1) / 255 + 1).all()


@pytest.mark.parametrize("options", [{}, {"as_published": True}, {"cutout": True}])
def test_masking_makes_no_float64_which_an_apple_gpu_lacks(options):
    from torch.overrides import TorchFunctionMode

    class Types(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            made.add(getattr(result, "dtype", None))
            return result

    made = set()
    with Types():
        shown(torch.rand(2, 3, 9, 9), **options)
    assert torch.float32 in made and torch.float64 not in made
