"""Labels as tools and people write them."""

import shutil

import numpy as np
import pytest
from PIL import Image

from cbmlib.kit.data.catalog import CATALOG, own_data
from cbmlib.kit.detection.boxes import Box
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from tests.detection.test_detection_data import load
from tests.helpers import picture

ROW, BOX = "0 0.7 0.7 0.2 0.2", Box(0, (0.6, 0.6, 0.8, 0.8))


def write(
    root, row=ROW, lines="names: [thing, other]", labels="labels", suffixes=(".jpg",), encoding="utf-8"
):
    for seed, split in enumerate(("train", "val")):
        for folder in ("images", labels):
            (root / folder / split).mkdir(parents=True, exist_ok=True)
        for index, suffix in enumerate(suffixes):
            picture(10 * seed + index).save(root / "images" / split / f"{index}{suffix}")
            (root / labels / split / f"{index}.txt").write_text(row)
    (root / "data.yaml").write_text(f"path:\ntrain: images/train\nval: images\\val\n{lines}\n", encoding)
    return root


def read(root, **resources):
    return load(own_data(root / "data.yaml"), root, root / "cache", **resources)


def boxes(dataset):
    return [sample.boxes for sample in dataset.split("test", Recipe())]


@pytest.mark.parametrize(
    "form",
    [
        {"labels": "images"},
        {"labels": "Labels"},
        {"row": "\ufeff0.0\t0,7\t0,7\t0,2\t0,2\r\n\r\n"},
        {"row": "0, 0.7, 0.7, 0.2, 0.2"},
        {"row": "0,0.7,0.7,0.2,0.2"},
        {"row": "0;0,7;0,7;0,2;0,2;"},
        {"row": f"{ROW} 0.65 0.65 0.75 0.75", "lines": "names: [thing]\nkpt_shape: [2, 2]"},
        {"row": f"{ROW} 0.65 0.65 2", "lines": "names: [thing]\nkpt_shape: [1, 3]"},
        {"suffixes": [".avif"]},
    ],
)
def test_other_layouts_give_the_same_box(tmp_path, form):
    dataset = read(write(tmp_path, **form))
    assert boxes(dataset) == [[BOX]] and not dataset.warnings


def test_a_changed_kpt_shape_is_not_served_from_the_cache(tmp_path):
    polygon = read(write(tmp_path, f"{ROW} 0.65 0.65 0.75 0.75"))
    assert "kpt_shape" in polygon.warnings[0]
    with (tmp_path / "data.yaml").open("a") as file:
        file.write("kpt_shape: [2, 2]")
    assert boxes(polygon) != boxes(read(tmp_path)) == [[BOX]]


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"row": f"{ROW} 0.93"}, "line 1 should read"),
        ({"row": f"{ROW} 0.1 0.1", "lines": "nc: 1\nkpt_shape: [2, 2]"}, "4 numbers of kpt_shape"),
        ({"row": "0 0.1 0.1 nan 0.5 0.5 0.9"}, "line 1 should read"),
        ({"labels": "annotations"}, "under labels/ in place of images/"),
        ({"lines": "nc: 1000000000"}, "limit of 30,000"),
        ({"lines": "names: {0: a, 00: b}"}, "numbered from 0"),
        ({"lines": "names:\n  - a: b"}, "class 0 of 'names'"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, form, words):
    with pytest.raises(UserError, match=words):
        read(write(tmp_path, **form))


def test_names_stay_as_typed(tmp_path):
    names = ["on", "no", "1.10", "007", "null", "2024-01-02", "1e3", "~"]
    assert read(write(tmp_path, lines=f"names: [{', '.join(names)}]")).classes == names
    numbered = "".join(f"\n  {index}: {name}" for index, name in reversed(list(enumerate(names))))
    assert read(write(tmp_path, lines=f"names:{numbered}")).classes == names
    guessed = read(write(tmp_path, lines="names: [Норма, Деменция]", encoding="cp1251"))
    assert guessed.classes == ["Норма", "Деменция"] and "guessed" in guessed.warnings[0]
    assert read(tmp_path, encoding="cp1252").classes[0] == "Íîðìà"


def test_repeats_contradictions_and_leftovers_are_counted(tmp_path):
    write(tmp_path, f"{ROW}\n{ROW}\n1{ROW[1:]}")
    shutil.copy(tmp_path / "images/train/0.jpg", tmp_path / "images/train/copy.jpg")
    for index in range(1, 5):
        picture(50 + index).save(tmp_path / f"images/train/{index}.png")
        (tmp_path / f"labels/train/{index}.txt").touch()
    (tmp_path / "labels/train/lost.txt").touch(), (tmp_path / "images/train/a.heic").touch()
    (tmp_path / "val.txt").write_text("images/val/0.jpg\n./images/val/0.jpg")
    (tmp_path / "data.yaml").write_text("train: images/train\nval: val.txt\nnames: [a, a]")
    dataset = read(tmp_path)
    assert boxes(dataset) == [[BOX, BOX._replace(label=1)]]
    for words in (
        "2 file(s) repeat a box",
        "2 file(s) give one box two different labels",
        "1 images are listed twice",
        "1 images have no label file",
        "(1 .heic, 1 .txt)",
        "1 picture(s) have copies with other labels",
        "more than one class",
    ):
        assert words in "\n".join(dataset.warnings)


def test_twelve_bits_keep_their_contrast(tmp_path):
    for number, path in enumerate(write(tmp_path, suffixes=[".png"]).rglob("*.png")):
        Image.fromarray(np.array([[0, 100 * number, 4095]], np.uint16)).save(path)
    assert read(tmp_path).split("train", Recipe())[0].picture().getextrema()[0] == (0, 255)


def voc_sample(root, orientation, size, corners=(21, 11, 60, 40)):
    """A white object in a stored picture of 160x120."""
    pixels, exif, year = np.zeros((120, 160), np.uint8), Image.Exif(), root / "VOCdevkit/VOC2012"
    pixels[10:40, 20:60], exif[274] = 255, orientation
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (year / folder).mkdir(parents=True, exist_ok=True)
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    for split in ("train", "val"):
        Image.fromarray(pixels).save(year / f"JPEGImages/{split}.jpg", exif=exif)
        (year / f"ImageSets/Main/{split}.txt").write_text(split)
        (year / f"Annotations/{split}.xml").write_text(
            f"<annotation><folder>Bäume</folder><size><width>{size[0]}</width><height>{size[1]}</height></size>"
            f"<object><name>cat</name><bndbox>{edges}</bndbox></object></annotation>",
            "cp1252",
        )
    dataset = load(CATALOG["voc"], root, root / "cache")
    return dataset.split("test", Recipe())[0], "\n".join(dataset.warnings)


@pytest.mark.parametrize(
    ("orientation", "size", "corners", "told"),
    [
        *((orientation, (160, 120), (21, 11, 60, 40), False) for orientation in (1, 5, 6, 7, 8)),
        (6, (120, 160), (81, 21, 110, 60), False),
        (6, (0, 0), (81, 21, 110, 60), True),
        (3, (160, 120), (101, 81, 140, 110), True),
        (1, (320, 240), (41, 21, 120, 80), True),
    ],
)
def test_a_voc_box_stays_on_its_object(tmp_path, orientation, size, corners, told):
    sample, warnings = voc_sample(tmp_path, orientation, size, corners)
    white = sample.picture().convert("L").point(lambda value: value > 127)
    assert np.multiply(sample.boxes[0].corners, white.size * 2) == pytest.approx(white.getbbox(), abs=0.01)
    assert ("their boxes" in warnings) == told


def test_a_voc_annotation_of_another_shape_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"train\.xml: it is for a picture of 120x160"):
        voc_sample(tmp_path, 1, (120, 160))
