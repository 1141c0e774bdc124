"""Each regime against its formula."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn

from cbmlib.kit.regimes import REGISTRY, Batch, Context, build_regime
from cbmlib.kit.regimes.efficienttrain import crop_frequencies, low_pass_matrix
from cbmlib.kit.regimes.lscl import soft_targets
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.optimiser import layer_depths
from tests.helpers import ROOT


def regime(name, epochs=200, shape=(32, 32), detection=False, **options):
    context = Context(Recipe(epochs=epochs), 2, 2, shape, torch.device("cpu"), detection)
    return build_regime(name, options, context)


def by_epoch(a_regime, name, epochs):
    return [a_regime.set_epoch(epoch) or a_regime.applied()[name] for epoch in epochs]


@pytest.mark.parametrize("axes", [2, 3])
def test_cbs_blurs_spatial_convolutions_only(axes):
    convolution = nn.Conv2d if axes == 2 else nn.Conv3d
    model, images = nn.ModuleList([convolution(1, 1, 3), convolution(1, 1, 1)]), torch.rand(1, 1, *[7] * axes)
    plain = [layer(images).detach() for layer in model]
    cbs = regime("cbs", shape=(7,) * axes)
    cbs.attach(model)
    cbs.set_epoch(5)
    expected = ndimage.gaussian_filter(plain[0][0, 0].numpy(), 0.9, radius=1, mode="constant")
    np.testing.assert_allclose(model.eval()[0](images).detach()[0, 0], expected, atol=1e-6)
    assert torch.equal(model[1](images), plain[1])
    cbs.set_epoch(199)
    assert not cbs.blur.active and torch.equal(model[0](images), plain[0])


def test_cbs_ends_as_low_in_a_short_run():
    assert by_epoch(regime("cbs"), "sigma", [0, 4, 5, 199]) == pytest.approx([1, 1, 0.9, 0.9**39])
    assert by_epoch(regime("cbs", epochs=30), "sigma", [0, 29]) == pytest.approx([1, 0.9**39])


def test_lerac_rates():
    lerac = regime("lerac")
    expected = [1e-8 * (0.1 / 1e-8) ** (min(epoch, 5) / 5) / 0.1 for epoch in range(8)]
    assert by_epoch(lerac, "last_layer_scale", range(8)) == pytest.approx(expected)
    lerac.set_epoch(0)
    assert [lerac.rate_scale(depth) for depth in (0, 0.5)] == pytest.approx([1, 10**-3.5])
    assert regime("lerac", epochs=10).length == 2


def test_layers_are_ordered_as_they_run():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.last, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(2)
            self.middle, self.first = nn.Linear(2, 2), nn.Linear(2, 2)

        def forward(self, x):
            return self.last(self.norm(self.middle(self.first(x))))

    model = Backwards()
    depths = layer_depths(model, torch.ones(2, 2))
    assert [depths[layer.weight] for layer in (model.first, model.middle, model.norm, model.last)] == [
        0,
        0.5,
        0.5,
        1,
    ]


def test_lscl_update_worked_by_hand():
    similarity = torch.tensor([[1, 0.5, 0.5], [0.5, 1, -0.3], [0.5, -0.3, 1]])
    np.testing.assert_allclose(soft_targets(similarity, 0.5, 0)[:2], [[0.5, 0.25, 0.25], [1 / 3, 2 / 3, 0]])
    np.testing.assert_allclose(soft_targets(similarity, 0.5, 1)[0], [0.8, 0.1, 0.1])


@pytest.mark.parametrize(
    ("shape", "bands"), [((32, 32), (22, 22)), ((9, 12), (4, 12)), ((8, 10, 6), (6, 8, 4))]
)
def test_frequency_crop_equals_the_fft(shape, bands):
    image = np.random.default_rng(0).random(shape)
    window = tuple(slice(s // 2 - b // 2, s // 2 + b // 2) for s, b in zip(shape, bands, strict=True))
    spectrum = np.fft.fftshift(np.fft.fftn(image))[window] * np.prod(bands) / np.prod(shape)
    matrices = [low_pass_matrix(side, band) for side, band in zip(shape, bands, strict=True)]
    ours = crop_frequencies(torch.tensor(image, dtype=torch.float32)[None, None], matrices)
    np.testing.assert_allclose(ours[0, 0], np.fft.ifftn(np.fft.ifftshift(spectrum)).real, atol=1e-5)


@pytest.mark.parametrize(("epochs", "sides"), [(10, [22] * 6 + [28, 28, 32, 32]), (2, [22, 32]), (1, [32])])
def test_efficienttrain_stages(epochs, sides):
    assert by_epoch(regime("efficienttrain", epochs), "side", range(epochs)) == sides


def test_efficienttrain_randaugment_is_an_option():
    with_it = regime("efficienttrain", 5, randaugment=True)
    assert by_epoch(with_it, "randaugment_magnitude", range(5)) == [1, 3, 5, 7, 9]
    pixels = torch.randint(0, 256, (8, 3, 32, 32), dtype=torch.uint8)
    assert not torch.equal(with_it.transform_pixels(pixels), pixels)
    assert regime("efficienttrain").transform_pixels(pixels) is pixels


def test_cutmix_mixes_labels_by_the_area_pasted():
    cutmix = regime("cutmix", schedule="constant", max_ratio=0.3)
    cutmix.set_epoch(0)
    images = torch.arange(2.0).reshape(2, 1, 1, 1).expand(2, 3, 32, 32)
    mixed = cutmix.transform_batch(
        Batch(images, torch.eye(2), torch.arange(2)), torch.tensor([[0, 0.999], [0.5, 0.5]])
    )
    area = 18**2 / 32**2
    assert mixed.images.mean((1, 2, 3)).tolist() == mixed.targets[:, 1].tolist() == [area, 1 - area]


@pytest.mark.parametrize("name", ["pspd", "cutmix"])
def test_refused_for_detection(name):
    with pytest.raises(UserError, match=f"'{name}' cannot apply to detection"):
        regime(name, detection=True)


@pytest.mark.parametrize(
    ("name", "options", "unused"),
    [
        ("cbm", {}, set()),
        ("cbm", {"schedule": "constant"}, {"period", "falling"}),
        ("cutmix", {"schedule": [0.1]}, {"period", "max_ratio"}),
        ("pspd", {"gamma": 0}, {"temperature", "teacher_age", "teacher_growth"}),
    ],
)
def test_options_without_effect_are_named(name, options, unused):
    assert REGISTRY[name].unused_options(options) == unused


def test_the_manual_lists_every_option():
    paragraphs = (ROOT / "docs/regimes.md").read_text().replace("\n|", "\n\n|").split("\n\n")
    ours = [kind for kind in REGISTRY.values() if kind.__module__.startswith("cbmlib") and not kind.pretrains]
    assert len(ours) >= 15
    for kind in ours:
        name = "cbm" if kind.name == "recommended" else kind.name  # It has CBM's options.
        about_it = " ".join(paragraph for paragraph in paragraphs if f"`{name}`" in paragraph)
        assert [option for option in kind.Options.model_fields if f"`{option}`" not in about_it] == []
