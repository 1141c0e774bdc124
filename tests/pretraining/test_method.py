"""The formulas and the networks, against values worked by hand and against other libraries."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist

from cbmlib.kit.models import AUTOENCODERS
from cbmlib.kit.models.mae import Autoencoder, Encoder, MaskingModule
from cbmlib.kit.pretraining import cropping
from cbmlib.kit.pretraining.pictures import Pictures, photographs
from cbmlib.kit.pretraining.scoring import neighbour_metrics
from cbmlib.kit.pretraining.views import rate_at
from cbmlib.kit.regimes import Context, build_regime, clmae
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.saliency import patch_saliency

MINI = AUTOENCODERS["mae_vit_mini"]


def regime(name, model="mae_vit_mini", side=32, **options):
    return build_regime(
        name, options, Context(Recipe(model=model, side=side), 2, 2, (side, side), torch.device("cpu"))
    )


def test_the_losses_of_an_undecided_mask():
    half = torch.full((7, 196), 0.5)
    assert clmae.gaussian_loss(half).item() == pytest.approx(0.30080, abs=1e-5)
    assert clmae.kl_loss(half, 0.75).item() == pytest.approx(0.14384 * 7, abs=1e-4)
    assert clmae.diversity_loss(half).item() == 1 and clmae.diversity_loss(half[:1]).item() == 0


@given(st.integers(0, 999), st.integers(2, 6), st.floats(0.1, 0.9))
def test_the_losses_agree_with_scipy(seed, count, ratio):
    z, errors = np.random.default_rng(seed).random((2, count, 9))
    ours, shown = torch.from_numpy(z), z.mean(1)
    assert clmae.reconstruction_loss(ours, torch.from_numpy(errors)).item() == pytest.approx(
        np.average(errors, weights=1 - z)
    )
    assert clmae.gaussian_loss(ours).item() == pytest.approx(
        2 * math.pi * 0.12**2 * stats.norm.pdf(z, 0.5, 0.12).mean()
    )
    assert clmae.kl_loss(ours, ratio).item() == pytest.approx(
        sum(stats.entropy([v, 1 - v], [1 - ratio, ratio]) for v in shown)
    )
    assert clmae.diversity_loss(ours).item() == pytest.approx(np.exp(-0.1 * pdist(z)).mean())


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_saturated_and_equal_masks_give_finite_gradients(value):
    z = torch.full((3, 16), value, requires_grad=True)
    loss = clmae.reconstruction_loss(z, torch.ones(3, 16)) + clmae.kl_loss(z, 0.75) + clmae.diversity_loss(z)
    loss.backward()
    assert loss.isfinite() and z.grad.isfinite().all()


def test_the_factor_falls_from_partner_to_adversary_and_skips_zero():
    factors = [clmae.curriculum_factor(epoch, 200) for epoch in range(200)]
    assert factors == pytest.approx([n / 100 for n in range(100, -101, -1) if n])
    assert [clmae.curriculum_factor(epoch, 4, last=0.2) for epoch in range(4)] == pytest.approx(
        [1, 0.8, 0.4, 0.2]
    )


def test_the_full_size_networks_have_the_published_sizes():
    shape = AUTOENCODERS["mae_vit_b16"]
    with torch.device("meta"):
        module, autoencoder = MaskingModule(shape, 196), Autoencoder(Encoder(shape, 224))
    assert sum(p.numel() for p in module.parameters()) == 35_592_388
    # ViT-B/16 without its head.
    assert sum(p.numel() for p in autoencoder.encoder.parameters()) == 85_798_656
    assert regime("mae", "mae_vit_b16", 224).shown == 49


def test_the_encoder_on_all_tokens_is_timms_vit():
    encoder, images = Encoder(MINI, 32), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(
        encoder.vit.norm(encoder(encoder.embed(images))), encoder.vit.forward_features(images)
    )


def test_the_autoencoder_sees_only_visible_patches_and_is_scored_only_on_the_others():
    torch.manual_seed(0)
    autoencoder, mae, images = Autoencoder(Encoder(MINI, 32)), regime("mae"), torch.randn(1, 3, 32, 32)
    noise = torch.arange(16.0).flip(0)[None]  # The top row of patches is visible.
    changed = torch.cat([images[:, :, :8], torch.randn(1, 3, 24, 32)], 2)
    first = autoencoder(autoencoder.encoder.embed(images), torch.tensor([[0, 1, 2, 3]]))
    second = autoencoder(autoencoder.encoder.embed(changed), torch.tensor([[3, 1, 0, 2]]))
    torch.testing.assert_close(first, second)
    wanted = (autoencoder.images(first) - images)[:, :, 8:].square().mean()
    torch.testing.assert_close(mae.loss(autoencoder, images, noise), wanted)
    assert torch.equal(autoencoder.patches(images)[0, 6], images[0, :, 8:16, 16:24].flatten())


def test_standardised_targets_ignore_a_patchs_brightness_and_contrast():
    mae, (predicted, patches) = regime("mae", standardise_patches=True), torch.randn(2, 1, 16, 192)
    torch.testing.assert_close(mae.errors(predicted, 3 * patches + 2), mae.errors(predicted, patches))


def test_salient_masks_hide_a_patch_with_cbms_probability():
    torch.manual_seed(0)
    images = (torch.randn(1, 3, 32, 32) * torch.linspace(0.1, 2, 32)).expand(3000, -1, -1, -1)
    visible = regime("mae_cbm", mask_ratio=1 / 16).visible(images, None, torch.rand(3000, 16))
    hidden = 3000 - visible.flatten().bincount().numpy()
    wanted = patch_saliency(images[:1])[0].double().numpy()
    assert (
        stats.chisquare(hidden, 3000 * wanted / wanted.sum()).pvalue > 0.01 > stats.chisquare(hidden).pvalue
    )


def test_masks_that_show_nothing_and_other_models_are_refused():
    with pytest.raises(UserError, match="shows 0 of 16 patches"):
        regime("clmae", mask_ratio=0.99)
    with pytest.raises(UserError, match="pre-trains mae_vit_b16"):
        regime("mae", "resnet18")


def test_crops_are_distributed_as_torchvisions():
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    image = torch.empty(3, 1000, 1000)
    theirs = (
        np.array([RandomResizedCrop.get_params(image, (0.2, 1), (3 / 4, 4 / 3))[2:] for _ in range(600)])
        / 1000
    )
    ours = cropping.crop_sizes(torch.rand(3000, cropping.RANDOM_NUMBERS)).numpy()
    for measure in (lambda sizes: sizes.prod(1), lambda sizes: sizes[:, 0] / sizes[:, 1]):
        assert stats.ks_2samp(measure(ours), measure(theirs)).pvalue > 0.01


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_crop_is_the_enlarged_box(mirrored):
    images = torch.rand(1, 3, 16, 16) - 0.5
    # A quarter of the area, square, at the top right.
    noise = torch.tensor([[0.0625] * 10 + [0.5] * 10 + [1, 0, not mirrored]])
    wanted = torch.nn.functional.interpolate(images, scale_factor=2, mode="bicubic")[..., :16, 16:]
    torch.testing.assert_close(
        cropping.resized_crop(images, 16, noise), wanted.flip(-1) if mirrored else wanted
    )


def test_the_rate_warms_up_from_zero_and_falls_by_half_a_cosine():
    assert [rate_at(epoch / 200, 2, 0.2) for epoch in (0, 10, 40, 120, 200)] == pytest.approx(
        [0, 0.5, 2, 1, 0]
    )


def test_neighbours_vote_as_in_scikit_learn():
    from sklearn.neighbors import KNeighborsClassifier

    random = np.random.default_rng(0)
    bank, queries, known, labels = (
        random.random((80, 3)),
        random.random((50, 3)),
        *np.split(random.integers(0, 4, 130), [80]),
    )
    theirs = KNeighborsClassifier(5).fit(bank, known)
    assert neighbour_metrics(bank, known, queries, labels) == pytest.approx(
        {
            "knn_accuracy": 100 * theirs.score(queries, labels),
            "knn_any_of_5": 100 * (theirs.predict_proba(queries)[np.arange(50), labels] > 0).mean(),
        }
    )


@pytest.mark.parametrize(("side", "grid", "most_bytes"), [(32, 4, 6000), (224, 14, 12000)])
def test_pictures_survive_a_record_in_a_few_kilobytes(side, grid, most_bytes):
    hidden = np.random.default_rng(0).random((2, 5, grid, grid)) < 0.75
    packed = Pictures([1, 2, 3, 4, 5], hidden, photographs(side)[:, None].repeat(5, 1)).packed()
    unpacked = Pictures.unpack(packed)
    assert len(str(packed)) < most_bytes and (unpacked.hidden == hidden).all()
    assert np.abs(unpacked.reconstructions[:, 3] - photographs(min(side, 48)).astype(int)).mean() < 12
