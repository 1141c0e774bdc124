"""Copies are found in every guise and number, and pictures that differ are kept."""

import io
import time

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from cbmlib.kit.data.catalog import CATALOG, prepare
from cbmlib.kit.data.copies import copy_groups
from cbmlib.kit.data.images import to_square
from cbmlib.kit.support.settings import Recipe, Resources
from tests.data.inputs import prepared, save
from tests.data.test_finding import arrays
from tests.helpers import picture


def scene(seed):
    return picture(seed, side=7).resize((64, 64), Image.Resampling.BICUBIC)


def compressed(image, quality=60):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def scratched(image):
    ImageDraw.Draw(image).line(
        (25, 25, 31, 29), "white" if image.convert("L").getpixel((28, 27)) < 128 else "black"
    )
    return image


GUISES = [
    ImageOps.mirror,
    compressed,
    lambda image: image.rotate(90),
    lambda image: image.rotate(5, Image.Resampling.BILINEAR),
    lambda image: image.crop((1, 4, 60, 62)),
    lambda image: image.resize((40, 30)),
    lambda image: compressed(ImageOps.flip(image).crop((3, 3, 61, 61)).resize((96, 96))),
]


def groups_of(images):
    return copy_groups(np.stack([to_square(image.convert("RGB"), 32) for image in images]))


def test_every_guise_is_found_among_more_pictures_than_are_compared_at_once():
    groups = groups_of([*map(scene, range(300)), *(guise(scene(seed)) for seed, guise in enumerate(GUISES))])
    assert len(set(groups[:300])) == 300 and groups[300:].tolist() == groups[: len(GUISES)].tolist()


def test_any_number_of_copies_is_left_out(tmp_path):
    for seed in range(30):
        save(scene(seed), tmp_path / f"data/{'test' if seed < 4 else 'train'}/{seed % 2}/{seed}.png")
    for number in range(42):
        copy = compressed(GUISES[number % len(GUISES)](scene(0)), 95 - number // 2)
        save(copy, tmp_path / f"data/train/0/0_{number}.png")
    assert prepared(tmp_path / "data").left_out == {"training copies of test pictures": 42}


@pytest.mark.parametrize("change", [scratched, lambda image: Image.merge("RGB", image.split()[::-1])])
def test_a_scratch_or_another_colour_makes_another_picture(change):
    assert len(set(groups_of([*map(scene, range(20)), *(change(scene(seed)) for seed in range(20))]))) == 40


def test_plain_parts_in_other_places_are_no_copies():
    parts = [Image.new("L", (64, 64), 30) for _ in range(64)]
    for place, part in enumerate(parts):
        x, y = 4 + 2 * (place % 8), 4 + 2 * (place // 8)
        ImageDraw.Draw(part).ellipse((x, y, x + 40, y + 40), 200)
    assert len(set(groups_of(parts))) == 64


def test_a_mirror_image_in_another_class_is_kept(tmp_path):
    for seed in range(8):
        save(scene(seed), tmp_path / f"data/{'test' if seed < 2 else 'train'}/left/{seed}.png")
        save(
            ImageOps.mirror(scene(seed)),
            tmp_path / f"data/{'test' if seed > 5 else 'train'}/right/{seed}.png",
        )
    assert not prepared(tmp_path / "data").left_out


def test_a_mirrored_or_turned_scan_is_a_copy(tmp_path):
    made = arrays((6, 6, 6), [("train", 10), ("test", 4)])
    made["train_images"][:2] = made["test_images"][0, ::-1], np.rot90(made["test_images"][1])
    np.savez(tmp_path / "a.npz", **made)
    assert prepared(tmp_path / "a.npz").left_out == {"training copies of test scans": 2}


def test_a_published_set_keeps_its_copies_and_counts_them(tmp_path):
    for seed in range(12):
        save(scene(seed), tmp_path / f"sport_balls/{'test' if seed < 4 else 'train'}/{seed % 2}/{seed}.png")
    for seed in range(3):
        save(GUISES[seed](scene(seed)), tmp_path / f"sport_balls/train/{seed % 2}/again{seed}.png")
    known = prepare(CATALOG["sport_balls"], Recipe(), Resources(), tmp_path, tmp_path / "cache")
    assert known.count("train") == 11 and known.notes[0].startswith("3 of the 4 test pictures have copies")
    assert known.notes[0] in known.summary()


@pytest.mark.parametrize("contrast", [1, 256])
def test_the_search_takes_about_linear_time(contrast):
    def seconds(count):
        coarse = np.random.default_rng(0).integers(0, contrast, (count, 8, 8, 3), dtype=np.uint8)
        sketches, began = coarse.repeat(4, 1).repeat(4, 2), time.process_time()
        copy_groups(sketches)
        return time.process_time() - began

    assert seconds(5000) < 35 * seconds(500)
