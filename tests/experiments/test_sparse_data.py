"""The warning that CBM would hide the whole subject."""

import numpy as np
import pytest

from tests.helpers import study


def printed_plan(folder, capsys, shape, sparse=8, settings=None):
    """Plan on 8 training samples. The `sparse` first have edges in 2 patches, and the rest in all."""
    pixels = np.random.default_rng(0).integers(1, 256, (16, *shape), dtype=np.uint8)
    subject = np.zeros(shape, bool)
    subject[(slice(2, 14), *[slice(2, 6)] * (len(shape) - 1))] = True
    pixels[:sparse] *= subject
    labels = np.arange(16) % 2
    train, validation, test = slice(8), slice(8, 12), slice(12, None)
    np.savez(
        folder / "a.npz",
        train_images=pixels[train],
        train_labels=labels[train],
        val_images=pixels[validation],
        val_labels=labels[validation],
        test_images=pixels[test],
        test_labels=labels[test],
    )
    settings = f"epochs=5 reference_epochs=5 {settings or ''}"
    study(folder, "compare", data=folder / "a.npz", regimes="conventional,cbm", settings=settings).plan()
    return capsys.readouterr().out


@pytest.mark.parametrize(("shape", "hidden"), [((32, 32), "6 of 16"), ((32, 32, 32), "25 of 64")])
def test_the_plan_warns_once_of_a_small_subject(tmp_path, capsys, shape, hidden):
    printed = printed_plan(tmp_path, capsys, shape, sparse=5)
    assert f"warning: CBM hides up to {hidden} patches" in printed
    assert printed.count("in 5 of 8 training samples") == 1 and "regime 'recommended'" in printed


@pytest.mark.parametrize(
    "change",
    [
        {"sparse": 4},
        {"settings": "cbm.max_ratio=0.1"},
        {"settings": "cbm.saliency=uniform"},
        {"settings": "cbm.replacement=true"},
        {"settings": "cbm.saliency_cap=0.5"},
    ],
)
def test_no_warning_where_most_subjects_stay_visible(tmp_path, capsys, change):
    printed = printed_plan(tmp_path, capsys, (32, 32), **change)
    assert "Plan: " in printed and "background" not in printed
