"""Detection data is held to the same rules as classification data."""

import shutil

import numpy as np
import pytest
from PIL import Image

from cbmlib.kit.data.catalog import own_data
from cbmlib.kit.detection.dataset import count_detection_samples
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from tests.data.inputs import save
from tests.detection.test_annotations import ROW, read
from tests.helpers import picture


def write(root, splits="val: images/val"):
    seed = 0
    for split, count in (("train", 8), ("val", 3), ("test", 2)):
        (root / "labels" / split).mkdir(parents=True)
        for index in range(count):
            save(picture(seed := seed + 1), root / f"images/{split}/{index}.png")
            (root / f"labels/{split}/{index}.txt").write_text(ROW)
    (root / "data.yaml").write_text(f"train: images/train\n{splits}\nnames: [thing]\n")
    return root / "data.yaml"


def test_val_that_is_the_training_set_gives_way_to_test(tmp_path, check):
    yaml = write(tmp_path, "val: images/train\ntest: images/test")
    assert "8 train, 2 test" in check(yaml)
    assert all("images/test" in sample.path for sample in read(tmp_path).split("test", Recipe()))


@pytest.mark.parametrize("test", ["", "test: images/absent"])
def test_val_that_is_the_training_set_stops_without_a_test_set(tmp_path, check, test):
    assert "too little remains" in check(write(tmp_path, f"val: images/train\n{test}"), ok=False)


def test_a_val_of_its_own_is_scored_and_its_training_copies_are_left_out(tmp_path, check):
    yaml = write(tmp_path, "val: images/val\ntest: images/test")
    assert count_detection_samples(own_data(yaml), Recipe(), Resources(), tmp_path) == (8, 3)
    (tmp_path / "images/train/0.png").unlink()
    Image.open(tmp_path / "images/val/0.png").save(tmp_path / "images/train/0.bmp")
    told = check(yaml)
    assert "7 train, 3 test, 10 objects" in told and "left out: 1 training copies of test pictures" in told


def test_a_subject_on_both_sides_stops(tmp_path, check):
    yaml = write(tmp_path)
    for seed, split in enumerate(("train", "val")):
        save(picture(50 + seed), tmp_path / f"images/{split}/patient12_slice{seed}.png")
    assert "subject 'patient12' is in train" in check(yaml, ok=False)


def test_the_scale_comes_from_the_training_pictures(tmp_path):
    write(tmp_path)
    for path in (tmp_path / "images").rglob("*.png"):
        values = np.asarray(Image.open(path).convert("L")).astype(np.uint16)
        Image.fromarray(values * (18 if path.parent.name == "val" else 16)).save(path)
    assert read(tmp_path).reading["levels"] == {"integer": [0, 4095]}


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [
        ("{}.png.txt", 7, "1.png.txt matches no image; rename it 1.txt"),
        ("{}.png.txt", 1, "0.png.txt matches no image"),
        ("frame_{}.txt", 3, "3 match no image, such as frame_0.txt"),
        ("{}.xml", 7, "like most images of its split, it has no label file"),
    ],
)
def test_misnamed_labels_do_not_make_background(tmp_path, check, name, count, words):
    yaml, labels = write(tmp_path), tmp_path / "labels/train"
    for index in range(count):
        (labels / f"{index}.txt").rename(labels / name.format(index))
    assert words in check(yaml, ok=False)
    assert f"{8 - count} train, 3 test" in check(yaml, "skip_unreadable=true")


def test_a_few_images_without_labels_are_background(tmp_path, check):
    yaml = write(tmp_path)
    (tmp_path / "labels/train/0.txt").unlink(), (tmp_path / "labels/train/1.txt").unlink()
    assert "8 train, 3 test, 9 objects" in check(yaml)


def test_images_in_another_format_and_shared_labels_stop(tmp_path, check):
    yaml, images = write(tmp_path), tmp_path / "images/train"
    for index in range(1, 7):
        (images / f"{index}.png").rename(images / f"{index}.heic")
    picture(50).save(images / "0.jpg")
    told = check(yaml, ok=False)
    assert "6 of its 9 files cannot be read" in told and "shares 0.txt" in told


def test_an_image_that_changes_during_a_run_is_not_trained_on(tmp_path):
    write(tmp_path)
    sample = read(tmp_path).split("train", Recipe())[0]
    shutil.copy(tmp_path / "images/val/0.png", sample.path)
    with pytest.raises(UserError, match="has changed"):
        sample.picture()


def test_paths_of_another_machine_are_matched_by_their_ends(tmp_path):
    yaml = write(tmp_path)
    here = read(tmp_path).fingerprint
    (tmp_path / "val.txt").write_text("".join(f"/content/set/images/val/{n}.png\n" for n in range(3)))
    yaml.write_text("path: /content/set\ntrain: /content/set/images/train\nval: val.txt\nnames: [thing]")
    assert read(tmp_path).fingerprint == here
