"""Lists of images as competitions hand them out, and labels that are not one class."""

import time

import numpy as np
import pytest

from cbmlib.kit.data.catalog import own_data
from cbmlib.kit.data.finding import find_listed
from tests.data.inputs import prepared, save, write_csv
from tests.helpers import picture

LABELS = ["cat", "dog", "fox"] * 4


def pictures(folder, first_seed=0):
    for number in range(len(LABELS)):
        save(picture(first_seed + number), folder / f"p{number}.png")


def labelled(folder, labels=LABELS, header="path,label", path="p{}.png"):
    rows = [(path.format(number), label) for number, label in enumerate(labels)]
    return write_csv(folder / "train.csv", header, rows)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    pictures(folder := tmp_path_factory.mktemp("clean"))
    return prepared(labelled(folder)).fingerprint


@pytest.mark.parametrize(
    ("header", "path", "folder"),
    [
        ("image,label", "p{}", ""),
        ("image_id,label", "p{}.png", "train_images"),
        ("id_code,diagnosis", "p{}", "train_images"),
        ("id,breed", "p{}", "images/train"),
        ("file,class", "train/p{}", "train"),
    ],
)
def test_ids_find_their_files(tmp_path, clean, header, path, folder):
    pictures(tmp_path / folder), pictures(tmp_path / "test_images", first_seed=50)
    assert prepared(labelled(tmp_path, header=header, path=path)).fingerprint == clean


def test_ids_of_scans_make_a_set_of_volumes(tmp_path, check):
    (tmp_path / "scans").mkdir()
    for number in range(len(LABELS)):
        np.save(tmp_path / f"scans/p{number}.npy", np.random.default_rng(number).random((5, 5, 5)))
    listed = labelled(tmp_path, header="id,label", path="p{}")
    assert own_data(listed).kind == "volumes" and "9 train" in check(listed)


def test_an_ambiguous_or_distant_folder_is_named_by_a_setting(tmp_path, check, clean):
    pictures(tmp_path / "images"), pictures(tmp_path / "masks", first_seed=50)
    listed = labelled(tmp_path, path="p{}")
    assert "could be images/p0.png or masks/p0.png" in check(listed, ok=False)
    assert prepared(listed, image_folder="images").fingerprint == clean
    (tmp_path / "lists").mkdir()
    distant = labelled(tmp_path / "lists", path="p{}")
    told = check(distant, ok=False)
    assert "image_folder" in told and "skip" not in told
    check(distant, "image_folder=../images")


def test_a_missing_picture_is_not_replaced_by_the_test_picture_of_its_name(tmp_path, check):
    pictures(tmp_path / "train_images"), pictures(tmp_path / "test_images", first_seed=50)
    (tmp_path / "train_images/p3.png").unlink()
    assert "row 5, p3: No such file" in check(labelled(tmp_path, path="p{}"), ok=False)


def test_one_hot_columns_are_read_and_a_row_with_two_marks_is_named(tmp_path, check, clean):
    pictures(tmp_path)
    rows = [
        [f"p{n}", *(float(label == name) for name in LABELS[:3]), n / 7] for n, label in enumerate(LABELS)
    ]
    listed = write_csv(tmp_path / "train.csv", "image_id,cat,dog,fox,blur", rows)
    assert prepared(listed).fingerprint == clean and "classes: cat, dog, fox" in check(listed)
    rows[0][2] = 1
    write_csv(listed, "image_id,cat,dog,fox,blur", rows)
    assert "row 2: 'cat|dog' is not one plain label" in check(listed, ok=False)


def test_ambiguous_columns_are_named_by_settings(tmp_path, check, clean):
    pictures(tmp_path)
    rows = [(f"p{number}.png", label, "xy"[number % 2]) for number, label in enumerate(LABELS)]
    listed = write_csv(tmp_path / "a.csv", "Datei,Tier,Ort", rows)
    assert "path_column" in check(listed, ok=False)
    assert "label_column" in check(listed, "path_column=datei", ok=False)
    assert "did you mean 'Tier'" in check(listed, "path_column=Datei label_column=Teir", ok=False)
    assert prepared(listed, path_column="Datei", label_column="Tier").fingerprint == clean


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("Cat", "differs from 'cat' (row 2) only in letter case"),
        ("NA", "its label is missing (NA)"),
        ("?", "its label is missing"),
        ("cat|dog", "not one plain label"),
        ("cat dog", "not one plain label"),
        ('"cat, wolf"', "not one plain label"),
        ("cat/dog", "not one plain label"),
        ("['cat']", "not one plain label"),
        ("cat\told", "not one plain label"),
        ("3 7", "not one plain label"),
        ("0.73", "looks like a measurement"),
    ],
)
def test_a_cell_that_is_not_one_plain_label_is_named(tmp_path, check, cell, words):
    pictures(tmp_path)
    told = check(labelled(tmp_path, [*LABELS[:-1], cell]), ok=False)
    assert "row 13: " in told and words in told


@pytest.mark.parametrize(
    "classes",
    [
        ("EU", "NA", "SA"),
        ("0", "0.5", "1"),
        ("lion", "sea lion", '"tench, Tinca tinca"'),
        ("+", "-", "AC/DC"),
    ],
)
def test_unusual_names_are_classes(tmp_path, classes):
    pictures(tmp_path)
    dataset = prepared(labelled(tmp_path, classes * 4))
    assert set(dataset.classes) == {name.strip('"') for name in classes}


@pytest.mark.parametrize(
    "start", ["/content/drive/MyDrive/pets/img/", "C:\\Users\\me\\img\\", "../old/pets/img/"]
)
def test_paths_of_another_machine_are_matched_by_their_ends(tmp_path, check, clean, start):
    pictures(tmp_path / "img"), pictures(tmp_path / "other", first_seed=50)
    listed = labelled(tmp_path, path=start + "p{}.png")
    assert prepared(listed).fingerprint == clean
    (tmp_path / "img/p3.png").unlink()  # other/p3.png must not stand in for it.
    assert "p3.png: No such file" in check(listed, ok=False)


def test_paths_without_an_extension_are_found_in_linear_time(tmp_path):
    def seconds(count):
        for number in range(count):
            (tmp_path / f"case{number}").mkdir(exist_ok=True), (tmp_path / f"case{number}/image.png").touch()
        typed, began = [f"case{number}/image" for number in range(count)], time.process_time()
        assert find_listed(tmp_path, typed, (".png",)) == [[tmp_path / f"{name}.png"] for name in typed]
        return time.process_time() - began

    assert 35 * seconds(200) > seconds(2000)
