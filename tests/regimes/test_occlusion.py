"""The occluding regimes against masks drawn by hand."""

import math

import pytest
import torch

from cbmlib import schedule
from cbmlib.kit.regimes import REGISTRY, Batch
from tests.regimes.test_regimes import by_epoch, regime

NAMES = ["cutout", "random_erasing", "hide_and_seek", "gridmask", "cbm"]


def holes(a_regime, noise, epoch=199):
    """Return where `noise` makes the regime hide, having checked the share that it records."""
    noise = torch.as_tensor(noise)
    images = torch.rand(len(noise), 2, *a_regime.context.shape) + 1
    a_regime.set_epoch(epoch)
    shown = a_regime.transform_batch(
        Batch(images, torch.eye(len(noise)), torch.arange(len(noise))), noise
    ).images
    hidden = shown[:, 0] == 0
    assert torch.equal(shown, images * ~hidden[:, None])
    assert a_regime.applied()["hidden_share"] == pytest.approx(float(hidden.float().mean()))
    return hidden


def boxes(*places, shape=(32, 32)):
    hidden = torch.zeros(shape, dtype=torch.bool)
    for place in places:
        hidden[tuple(slice(*ends) for ends in place)] = True
    return hidden


def test_cutout_is_centred_on_a_pixel_and_cut_at_the_border():
    first, second = holes(regime("cutout"), [[0.5, 0.3], [0.0, 0.999]])
    assert torch.equal(first, boxes([(8, 24), (1, 17)])) and torch.equal(second, boxes([(0, 8), (23, 32)]))
    (cube,) = holes(regime("cutout", shape=(8, 16, 8)), [[0.5] * 3])
    assert torch.equal(cube, boxes([(2, 6), (4, 12), (2, 6)], shape=(8, 16, 8)))


def test_random_erasing_takes_the_first_try_that_fits():
    noise = torch.full((3, 203), 0.999)  # 37 by 11 pixels, which does not fit.
    noise[:, :3] = torch.tensor([[0.4, 0.999, 0.0], [0.6, 0.5, 0.5], [0.4, 0.5, 0.5]])
    noise[:2, 4], noise[:2, 104] = (0.125 - 0.02) / 0.38, (2 - 0.3) / (1 / 0.3 - 0.3)  # 16 by 8
    noise[:2, 5], noise[:2, 105] = 0, 0.2
    erased, spared, never_fits = holes(regime("random_erasing"), noise)
    assert torch.equal(erased, boxes([(16, 32), (0, 8)])) and not spared.any() and not never_fits.any()


def test_hide_and_seek_tiles_from_the_top_left():
    (hidden,) = holes(regime("hide_and_seek", size=12), [[0.9, 0.4, 0.9, 0.9, 0.5, 0.9, 0.9, 0.9, 0.0]])
    assert torch.equal(hidden, boxes([(0, 12), (12, 24)], [(24, 32), (24, 32)]))


def test_gridmask_keeps_stripes_and_ramps_up():
    # A period of 25 keeps stripes of 10; the offsets are 5 and 20.
    hidden, spared = holes(regime("gridmask"), [[0.7, 0.12, 0.21, 0.81], [0.81, 0.5, 0.5, 0.5]])
    places = [(rows, columns) for rows in ((0, 5), (15, 30)) for columns in ((5, 20), (30, 32))]
    assert torch.equal(hidden, boxes(*places)) and not spared.any()
    assert by_epoch(regime("gridmask"), "probability", [0, 80, 160, 199]) == pytest.approx([0, 0.4, 0.8, 0.8])


@pytest.mark.parametrize(
    ("name", "options", "share"),
    [
        ("cutout", {}, (14 / 32) ** 2),
        ("hide_and_seek", {}, 0.5),
        ("gridmask", {}, 0.8 * sum((1 - math.ceil(d * 2 / 5) / d) ** 2 for d in range(24, 33)) / 9),
        ("random_erasing", {"max_area": 0.2}, 0.5 * 0.11),
        ("cbm", {"shift": True}, 6 / 16),
    ],
)
def test_the_mean_share_hidden(name, options, share):
    torch.manual_seed(0)
    occluder = regime(name, **options)
    assert holes(occluder, torch.rand(1000, occluder.random_numbers())).float().mean() == pytest.approx(
        share, rel=0.06
    )


@pytest.mark.parametrize("name", [name for name in NAMES if REGISTRY[name].supports_volumes])
def test_volumes_are_hidden_too(name):
    torch.manual_seed(0)
    occluder = regime(name, shape=(12, 20, 16))
    assert 0.05 < holes(occluder, torch.rand(20, occluder.random_numbers())).float().mean() < 0.6


@pytest.mark.parametrize("name", ["linear", "linear_repeat"])
def test_a_falling_schedule_is_the_rising_one_backwards(name):
    falling = regime("cbm", 12, schedule=name, falling=True)
    assert by_epoch(falling, "ratio", range(11, -1, -1)) == schedule(name, 12, 0.4)
    assert next(iter(falling.applied())) == "ratio"


def test_new_options_stay_out_of_the_keys_of_earlier_runs():
    options = REGISTRY["cbm"].Options
    assert set(options().model_dump()) == {
        "schedule",
        "max_ratio",
        "period",
        "grid",
        "saliency",
        "replacement",
    }
    assert options(shift=True).model_dump()["shift"]
