"""What the explorer says and shows of each masker."""

import html
import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

from cbmlib.kit.explorer.controls import MaskExplorer
from tests.helpers import ROOT


@pytest.fixture
def explorer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return MaskExplorer()


def text_of(explorer, part):
    return html.unescape(explorer._html[part].value)


def shown(explorer):
    return np.array(Image.open(io.BytesIO(explorer.picture.value)))


def test_the_recommended_masker_never_opens_on_an_empty_draw_and_counts_what_it_hid(explorer, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 100, (32, 32, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "dark.png")
    explorer.open("dark.png")
    explorer.controls["masking"].value = "recommended"
    for seed in range(16):  # One draw in six is empty.
        explorer.controls["seed"].value = seed
        patches = (shown(explorer) == 128).all(-1).sum() // 64
        assert patches > 0 and f"{patches} of 16 patches hidden (at most 5)" in text_of(explorer, "summary")
    assert explorer._cbm_settings.layout.display is None  # They still drive the row of CBM.


@pytest.mark.parametrize("masking", ["gradient", "recommended", "cutout"])
def test_each_masker_has_its_sentence_and_python_that_draws_the_picture_on_show(explorer, masking):
    explorer.controls["masking"].value = masking
    sentence = re.search("<p>(.+)</p>", text_of(explorer, "summary"))[1]
    assert text_of(explorer, "maskers").count(sentence) == 1
    exec(explorer.python, {"explorer": explorer})
    drawn = plt.gci().get_array()
    plt.close()
    assert np.abs(drawn * 255 - shown(explorer)).max() <= 0.51 and (drawn == 0.5).any()


def test_a_white_drawing_on_a_transparent_ground_is_explained(explorer, tmp_path):
    logo = Image.new("RGBA", (32, 32))
    logo.paste((255, 255, 255, 255), (8, 8, 24, 24))
    logo.save(tmp_path / "logo.png")
    explorer.open("logo.png")
    assert "ransparent" in explorer.message.value


def test_make_is_advised_only_where_there_is_the_makefile(explorer, monkeypatch):
    assert "<pre>cbm run compare" in text_of(explorer, "code")
    monkeypatch.chdir(ROOT / "notebooks")
    explorer.controls["seed"].value = 1
    assert "<pre>make compare" in text_of(explorer, "code")
