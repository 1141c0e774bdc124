from pathlib import Path

import numpy as np
import pytest

from cbmlib.kit.data.catalog import CATALOG, own_data
from cbmlib.kit.detection.boxes import Box
from cbmlib.kit.detection.dataset import prepare_detection
from cbmlib.kit.detection.scoring import average_precisions
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from tests.helpers import REAL_DATA, picture, task

OBJECT = (
    "<object><name>{}</name><difficult>{}</difficult><part><name>head</name><bndbox><xmin>2</xmin></bndbox></part>"
    "<bndbox><xmin>1</xmin><ymin>5</ymin><xmax>8.0</xmax><ymax>16</ymax></bndbox></object>"
)


def load(entry, data, cache, **resources):
    return prepare_detection(entry, Recipe(), Resources(**resources), data, cache)


@pytest.fixture
def voc(tmp_path):
    for seed, (year, split, names) in enumerate(
        [(2007, "trainval", "ab"), (2012, "trainval", "c"), (2007, "test", "de")]
    ):
        root = tmp_path / f"VOCdevkit/VOC{year}"
        for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(names))
        for name in names:
            picture(seed + ord(name)).save(root / f"JPEGImages/{name}.jpg")
            objects = OBJECT.format("dog", 0) + OBJECT.format("cat", 1)
            (root / f"Annotations/{name}.xml").write_text(f"<annotation>{objects}</annotation>")
    return tmp_path


def test_voc_trains_on_both_years_and_tests_on_2007(voc):
    dataset = load(CATALOG["voc"], voc, voc / "cache")
    assert (dataset.count("train"), dataset.count("test"), dataset.protocol) == (3, 2, "")
    assert dataset.split("test", Recipe())[0].boxes == [
        Box(11, (0, 0.25, 0.5, 1)),
        Box(7, (0, 0.25, 0.5, 1), True),
    ]
    with pytest.raises(UserError, match="3 of 16,551"):
        load(CATALOG["voc"], voc, voc / "cache", complete_data=True)


def test_bad_voc_files_are_all_named(voc):
    root = voc / "VOCdevkit/VOC2007"
    (root / "Annotations/a.xml").write_text("<annotation><obj")
    (root / "JPEGImages/b.jpg").unlink()
    (root / "Annotations/d.xml").write_text(f"<annotation>{OBJECT.format('doog', 0)}</annotation>")
    with pytest.raises(UserError, match=r"(?s)a\.xml: malformed.*b\.jpg: No such file.*d\.xml.*'doog'"):
        load(CATALOG["voc"], voc, voc / "cache")


def test_a_data_yaml_is_read_and_its_download_is_not_run(tmp_path):
    for seed, split in enumerate(("train", "valid")):
        for folder in ("images", "labels"):
            (tmp_path / split / folder).mkdir(parents=True)
        picture(seed).save(tmp_path / split / "images/a.png")
        (tmp_path / split / "labels/a.txt").write_text("1 0.5 0.25 0.5 0.5\r\n0 0 0 1 0 0.5 0.5\r\n")
    path = tmp_path / "own.yaml"
    text = f"names: {{0: Cat, 1: Dog}}\ndownload: touch {tmp_path}/ran\nval: ../valid/images\ntrain: "
    path.write_text(text + "train/images")
    boxes = load(own_data(path), tmp_path, tmp_path / "cache").split("test", Recipe())[0].boxes
    assert boxes == [Box(1, (0.25, 0, 0.75, 0.5)), Box(0, (0, 0, 1, 0.5))]
    (tmp_path / "train/labels/a.txt").write_text("0 0.5 0.5 1 1\n2 0.5 0.5 1 1")
    (tmp_path / "valid/labels/a.txt").write_text("0 8 8 4 4")
    with pytest.raises(
        UserError, match=r"(?s)train/labels/a\.txt: line 2 has the unknown class 2.*valid.*outside"
    ):
        load(own_data(path), tmp_path, tmp_path / "cache")
    path.write_text(text + "absent")
    with pytest.raises(UserError, match="never run"):
        load(own_data(path), tmp_path, tmp_path / "cache")
    assert not (tmp_path / "ran").exists()


def test_missing_coco_weights_say_where_to_put_them(tmp_path):
    with pytest.raises(UserError, match=r"put it at .*weights/yolov5nu\.pt"):
        task(tmp_path, settings="pretrained=true", name="table3", data=tmp_path)


def test_voc_precision_worked_by_hand():
    left, right = (0, 0, 0.4, 0.4), (0.5, 0.5, 1, 1)
    truths = [
        [Box(0, left), Box(0, right, difficult=True)],
        [Box(0, left), Box(0, right), Box(1, left, True)],
        [],
    ]
    detections = [
        np.array([[0, 0.95, *right], [0, 0.9, *left], [0, 0.8, *left]]),  # ignored, hit, duplicate
        np.array([[0, 0.7, 0, 0, 0.4, 0.3], [0, 0.6, 0.5, 0.5, 0.7, 0.7]]),  # hit at IoU 0.75, miss
        np.empty((0, 6)),
    ]
    # Precision is 1 up to a recall of 1/3 (four points), 2/3 up to 2/3 (three points), then 0.
    assert average_precisions(detections, truths, 2) == [pytest.approx((4 + 3 * 2 / 3) / 11), None]


@pytest.mark.real_data
def test_real_voc_has_difficult_objects(tmp_path):
    samples = load(CATALOG["voc"], Path(REAL_DATA), tmp_path).split("train", Recipe())
    boxes = [box for sample in samples for box in sample.boxes]
    assert len({box.label for box in boxes}) >= 15 and 0.02 < np.mean([box.difficult for box in boxes]) < 0.3
