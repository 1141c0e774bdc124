import copy
from collections import namedtuple
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from cbmlib import MaskTransform, SaliencyMasker, mask_patches
from tests.integrations.examples import accuracy_of_example

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
RATIOS = [0.25, 0.5, 0.5]


def passes(masker, workers, seed=0, epochs=(0, 1, 2), **options):
    """Return each pass's masks, (samples, pixels), of one flat image."""
    torch.manual_seed(seed)
    loader = DataLoader([torch.ones(1, 8, 8)] * 6, None, num_workers=workers, collate_fn=masker, **options)
    found = []
    for epoch in epochs:
        masker.set_epoch(epoch)
        found.append(torch.stack(list(loader)).flatten(1) == 0)
    return torch.stack(found)


def assert_scheduled_and_distinct(masks):
    assert masks.float().mean(2).tolist() == [[ratio] * 6 for ratio in RATIOS]
    assert len(masks.flatten(0, 1).unique(dim=0)) == 18


@pytest.mark.slow
@pytest.mark.parametrize("kind", [MaskTransform, SaliencyMasker])
@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_workers_follow_the_epoch_and_differ_and_a_seed_repeats_them(
    kind, own_generator, workers, persistent
):
    def run(seed):
        generator = torch.Generator().manual_seed(seed) if own_generator else None
        masker = copy.deepcopy(kind(RATIOS, 8, generator=generator))
        return passes(masker, workers, seed, persistent_workers=persistent)

    masks = run(0)
    assert_scheduled_and_distinct(masks)
    assert torch.equal(masks, run(0)) and not torch.equal(masks, run(1))


@pytest.mark.slow
def test_the_epoch_reaches_a_spawned_persistent_worker():
    transform = MaskTransform(RATIOS, 8, generator=torch.Generator())
    assert_scheduled_and_distinct(
        passes(transform, 1, persistent_workers=True, multiprocessing_context="spawn")
    )


@pytest.mark.slow
def test_two_passes_in_one_epoch_differ_although_workers_copy_the_generator():
    first, second = passes(MaskTransform([0.5], 8, generator=torch.Generator()), 1, epochs=(0, 0))
    assert not torch.equal(first, second)


@pytest.mark.slow
def test_a_worker_refuses_a_schedule_that_stands_still():
    with pytest.raises(RuntimeError, match="call set_epoch"):
        list(DataLoader([torch.ones(1, 8, 8)], None, num_workers=1, collate_fn=MaskTransform(RATIOS)))


@pytest.mark.slow
def test_mask_patches_with_a_generator_gives_new_masks_in_each_worker_and_pass():
    def two_passes():
        torch.manual_seed(0)
        mask = partial(mask_patches, ratio=0.5, grid=8, generator=torch.Generator().manual_seed(1))
        loader = DataLoader([torch.ones(1, 1, 8, 8)] * 4, None, num_workers=2, collate_fn=mask)
        return torch.cat([*loader, *loader])

    masked = two_passes()
    assert len(masked.unique(dim=0)) == 8 and torch.equal(masked, two_passes())


def test_ranks_with_one_seed_differ(monkeypatch):
    first = passes(MaskTransform(RATIOS, 8), 0)
    monkeypatch.setenv("RANK", "1")
    assert len(torch.cat([first, passes(MaskTransform(RATIOS, 8), 0)]).flatten(0, 1).unique(dim=0)) == 36


def test_the_salient_patch_goes_first():
    image = torch.ones(3, 16, 16)
    image[:, 4, 12] = 2
    masked = MaskTransform([0.25], 2)(image)
    assert not masked[:, :8, 8:].any() and (masked == 0).sum() == 3 * 64


@pytest.mark.slow
def test_in_torchvision_labels_boxes_and_masks_pass_through():
    from PIL import Image
    from torchvision import transforms, tv_tensors
    from torchvision.transforms import v2

    picture, transform = Image.new("RGB", (16, 16), "white"), MaskTransform([0.25])
    assert (transforms.Compose([transforms.ToTensor(), transform])(picture) == 0).float().mean() == 0.25
    boxes = tv_tensors.BoundingBoxes([[1, 1, 5, 5]], format="XYXY", canvas_size=(16, 16))
    target = {"boxes": boxes, "masks": tv_tensors.Mask(torch.ones(1, 16, 16))}
    pipeline = v2.Compose([v2.ToImage(), transform, v2.RandomHorizontalFlip(1)])
    as_dict = pipeline({**target, "image": picture})
    for image, after in (pipeline(picture, target), pipeline((picture, target)), (as_dict["image"], as_dict)):
        assert type(image) is tv_tensors.Image and (image == 0).float().mean() == 0.25
        assert after["boxes"].tolist() == [[11, 1, 15, 5]] and after["masks"].all()


@pytest.mark.slow
def test_the_image_is_found_by_its_type_wherever_it_stands():
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    pipeline = v2.Compose([v2.RandomHorizontalFlip(0), MaskTransform([0.5])])
    image, plain = tv_tensors.Image(torch.ones(3, 8, 8)), torch.ones(5, 8, 8)
    for target in (tv_tensors.Mask(torch.ones(1, 8, 8)), plain):
        assert [part.mean() for part in pipeline(target, image)] == [1, 0.5]
        nested = pipeline({"target": target, "inputs": [7, image]})
        assert nested["target"].all() and nested["inputs"][1].mean() == 0.5
    assert [part.mean() for part in pipeline(tv_tensors.Mask(torch.ones(1, 8, 8)), plain)] == [1, 0.5]

    clip = pipeline(tv_tensors.Video(torch.ones(5, 3, 8, 8)))
    assert type(clip) is tv_tensors.Video and clip.mean() == 0.5 and (clip == clip[0, 0]).all()


@pytest.mark.parametrize(
    "target", [7, torch.ones(2, 4), torch.ones(1, 8, 8).long(), torch.ones(1, 8, 8).bool()]
)
def test_a_plain_image_is_found_by_its_layout(target):
    for sample, place in (((target, torch.ones(3, 8, 8)), 1), ({"y": target, "x": torch.ones(3, 8, 8)}, "x")):
        masked = MaskTransform([0.5])(sample)
        assert masked[place].mean() == 0.5 and masked["y" if place == "x" else 0] is target


def test_volumes_and_named_samples():
    sample = MaskTransform([0.5], 2)(namedtuple("Sample", "scan label")(torch.ones(1, 4, 6, 8), 7))
    assert sample.label == 7 and sample.scan.shape == (1, 4, 6, 8) and sample.scan.mean() == 0.5


@pytest.mark.parametrize(
    ("sample", "error", "words"),
    [
        (torch.ones(3, 8, 8).numpy(), TypeError, "after ToTensor"),
        ((torch.ones(8, 8, 3).numpy(), torch.ones(1, 8, 8)), TypeError, "after ToTensor"),
        ({"scan": torch.ones(3, 8, 8), "depth": torch.ones(1, 8, 8)}, ValueError, "name it pixel_values"),
        ((torch.ones(1, 8, 8).byte(), torch.ones(3, 8, 8)), ValueError, r"at \[0\] or \[1\]"),
        (torch.ones(5, 3, 8, 8), ValueError, "SaliencyMasker for a batch"),
        (torch.ones(8, 8, 3), ValueError, r"\(C, H, W\)"),
        (torch.ones(8, 8), ValueError, r"\(C, H, W\)"),
    ],
)
def test_what_is_not_one_image_is_refused(sample, error, words):
    with pytest.raises(error, match=words):
        MaskTransform([0.5], 2)(sample)


@pytest.mark.slow
def test_the_example_learns(capsys):
    assert accuracy_of_example("own_dataset.py", capsys) > 75


@given(
    sides=st.lists(st.integers(4, 13), min_size=2, max_size=3),
    seed=st.integers(0, 999),
    saliency=st.sampled_from(["grey", "channels", "uniform"]),
    cap=st.sampled_from([0.3, 1]),
    shift=st.booleans(),
    random_count=st.booleans(),
)
def test_one_image_gets_the_mask_that_it_gets_in_a_batch(sides, seed, saliency, cap, shift, random_count):
    options = {"saliency": saliency, "saliency_cap": cap, "shift": shift, "random_count": random_count}
    transform, masker = MaskTransform([0.6], 3, **options), SaliencyMasker([0.6], 3, **options)
    torch.manual_seed(seed)
    image, noise = torch.rand(3, *sides) + 1, torch.rand(1, masker.random_numbers(len(sides)))
    noise[0, seed % 9] = 0  # torch.rand can give that, and it has no logarithm.
    transform._noise = lambda *_: noise[0]
    assert torch.equal(transform(image), masker(image[None], noise)[0])
