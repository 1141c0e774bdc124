"""`cbmlib.Cutout` against holes drawn by hand, and against the regime that the tables measure."""

import pytest
import torch
from torch.utils.data import DataLoader

import cbmlib
from cbmlib import Cutout
from tests.library.test_masking import seeded
from tests.regimes.test_regimes import regime


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 37, 22), (13, 8, 9), (2, 9, 12, 10)])
@pytest.mark.parametrize("size", [7, 16, 40])
def test_alone_and_in_a_batch_it_cuts_the_holes_of_the_regime(shape, size, monkeypatch):
    images, axes = torch.rand(20, *shape) + 1, len(shape) - 1
    noise = torch.rand(20, axes, generator=seeded())
    expected = regime("cutout", shape=shape[1:], size=size).hide(images, noise)
    draws = iter([noise, *noise])
    monkeypatch.setattr(Cutout, "_noise", lambda *_: next(draws))
    cutout = Cutout(size / 32, volumes=False if shape[0] > 4 else None)
    assert torch.equal(cutout(images), expected) and images.all()
    assert torch.equal(torch.stack([cutout(image) for image in images]), expected) and images.all()


def test_it_hides_what_the_border_leaves_of_a_half_side_and_needs_no_epoch():
    torch.manual_seed(0)
    image, label = Cutout()(torch.ones(4000, 1, 32, 32), 7)
    assert (image == 0).float().mean() == pytest.approx((14 / 32) ** 2, rel=0.02) and label == 7
    assert Cutout().eval()(image) is image and Cutout()(image[:0]).shape == (0, 1, 32, 32)


def test_a_shape_with_two_readings_names_the_option_that_decides():
    with pytest.raises(ValueError, match="volumes=False or volumes=True"):
        Cutout()(torch.ones(8, 13, 16, 16))
    as_batch, as_volume = (Cutout(volumes=answer)(torch.ones(8, 13, 16, 16)) for answer in (False, True))
    assert (as_batch == as_batch[:, :1]).all() and not (as_batch == as_batch[:1]).all()
    assert (as_volume == as_volume[:1]).all() and not (as_volume == as_volume[:, :1]).all()
    for shape in ((16, 16, 3), (8, 16, 16, 3)):
        with pytest.raises(ValueError, match="channels last"):
            Cutout()(torch.ones(shape))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_and_ranks_cut_other_holes_and_a_seed_repeats_them(monkeypatch):
    def holes():
        torch.manual_seed(0)
        cutout = Cutout(generator=seeded())
        return torch.stack(
            list(DataLoader([torch.ones(1, 99, 99)] * 4, None, num_workers=2, collate_fn=cutout))
        )

    first = holes()
    assert torch.equal(first, holes())
    monkeypatch.setenv("RANK", "1")
    assert len(torch.cat([first, holes()]).unique(dim=0)) == 8


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("masker", "shape"),
    [
        (Cutout(), (3, 8, 8)),
        (Cutout(), (2, 3, 8, 8)),
        (cbmlib.MaskTransform([0.5]), (3, 8, 8)),
        (cbmlib.SaliencyMasker([0.5]), (3, 8, 8)),
        (cbmlib.SaliencyMasker([0.5]), (2, 3, 8, 8)),
        (lambda images: cbmlib.mask_patches(images, 0.5), (2, 3, 8, 8)),
    ],
)
def test_a_tensor_keeps_its_type_and_what_it_carries(masker, shape):
    image = torch.ones(shape).as_subclass(Tagged)
    image.steps = ["read"]
    masked = masker(image)
    masked.steps.append("flipped")
    assert type(masked) is Tagged and not masked.all()
    assert (image.steps, masked.steps) == (["read"], ["read", "flipped"])


@pytest.mark.slow
@pytest.mark.parametrize("masker", [Cutout(), cbmlib.MaskTransform([0.5])])
def test_a_monai_scan_keeps_its_spacing_through_a_flip_and_a_batch(masker):
    from monai.data import MetaTensor, list_data_collate
    from monai.transforms import Flipd

    scan = MetaTensor(torch.ones(1, 8, 8, 8), affine=torch.diag(torch.tensor([2.0, 2, 2, 1])))
    batch = list_data_collate([Flipd("image")(masker({"image": scan})) for _ in range(2)])["image"]
    assert batch.affine[0].diag().abs().tolist() == [2, 2, 2, 1] and not batch.all()
    assert cbmlib.SaliencyMasker([0.5])(batch)[1].pixdim.tolist() == [2, 2, 2]
