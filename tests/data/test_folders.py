"""Folders as people have them."""

import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.data.images import read_square
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from tests.data.inputs import prepared as load
from tests.helpers import ROOT, picture, write_classes


def contents(dataset):
    splits = dataset.splits_for(Recipe())
    return dataset.fingerprint, [(s.labels.tolist(), s.read(np.arange(len(s))).tobytes()) for s in splits]


def test_a_messy_folder_equals_the_clean_one(tmp_path):
    clean = write_classes(tmp_path / "clean", classes=("café", "dog"))
    top = tmp_path / "messy [1]" / "archive"
    for number, path in enumerate(sorted(clean.rglob("*.png"), reverse=True)):
        split, name = path.parts[-3:-1]
        name = name if split == "train" else unicodedata.normalize("NFD", name).upper()
        folder = top / {"train": "Train", "test": "valid"}[split] / name
        folder.mkdir(parents=True, exist_ok=True)
        suffix = [".PNG", ".Bmp", ".tiff", ".webp"][number % 4]
        Image.open(path).save(folder / f"é (copy) [{number}]{suffix}", lossless=True)
        for clutter in (".DS_Store", "._x.jpg", "Thumbs.db"):
            (folder / clutter).write_bytes(b"\0")
    for clutter in (
        top.parent / "__MACOSX" / "a",
        top / "Train" / ".ipynb_checkpoints",
        top / "Train/dog/.ipynb_checkpoints",
    ):
        clutter.mkdir(parents=True)
        picture(99).save(clutter / "x.png")
    messy = load(top.parent)
    assert (
        contents(messy) == contents(load(clean)) and messy.classes == ["café", "dog"] and not messy.warnings
    )


def test_every_kind_of_image_reads_as_the_same_pixels(tmp_path):
    grey, colour = picture(0, "L"), picture(1)
    exif = Image.Exif()
    exif[0x0112] = 6
    cases = {
        "grey.png": (grey, grey, {}),
        "deep.png": (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), grey, {}),
        "deep.tif": (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), grey, {}),
        "palette.png": (grey.convert("P"), grey, {}),
        "alpha.png": (colour.convert("RGBA"), colour, {}),
        "cmyk.tif": (colour.convert("CMYK"), colour, {}),
        "turned.png": (colour.rotate(90), colour, {"exif": exif}),
        "turned.tif": (colour.rotate(90), colour, {"exif": exif}),
    }
    for name, (stored, meant, options) in cases.items():
        stored.save(tmp_path / name, **options)
        np.testing.assert_array_equal(read_square(tmp_path / name, 16), meant.convert("RGB"), name)
    Image.new("CMYK", (40, 9), (0, 255, 255, 0)).save(tmp_path / "red.JPG")
    np.testing.assert_allclose(
        read_square(tmp_path / "red.JPG", 4), np.broadcast_to([255, 0, 0], (4, 4, 3)), atol=3
    )


def test_everything_wrong_is_named_at_once(tmp_path):
    root = write_classes(tmp_path / "data")
    (root / "train/empty").mkdir()
    shutil.copytree(root / "test/dog", root / "test/wolf")
    (root / "train/cat/0.png").write_bytes((root / "train/cat/0.png").read_bytes()[:200])
    (root / "train/dog/notes.jpg").write_text("text")
    Image.new("1", (10_000, 9_000)).save(root / "test/cat/huge.png")
    with pytest.raises(UserError) as error:
        load(root)
    for words in (
        "5 problems",
        "train/empty: an empty",
        "test/wolf",
        "cat/0.png",
        "notes.jpg",
        "huge.png: larger than",
    ):
        assert words in str(error.value)


def test_unreadable_files_can_be_skipped_and_are_counted(tmp_path):
    root = write_classes(tmp_path / "data")
    (root / "train/dog/bad.jpg").write_bytes(b"")
    dataset = load(root, skip_unreadable=True)
    assert "bad.jpg" in dataset.warnings[0] and dataset.left_out == {"unreadable files": 1}


def test_renamed_classes_have_their_present_names_and_the_same_fingerprint(tmp_path):
    before = load(root := write_classes(tmp_path / "data", splits=[""], classes=("cat", "dog", "fox")))
    for old, new in (("fox", "wolf"), ("dog", "fox"), ("cat", "dog")):
        (root / old).rename(root / new)
    after = load(root)
    assert after.classes == after.class_names == ["dog", "fox", "wolf"]
    assert after.fingerprint == before.fingerprint


def test_a_single_class_is_refused(tmp_path):
    with pytest.raises(UserError, match="a single class, 'cat'"):
        load(write_classes(tmp_path / "data", splits=[""], classes=["cat"]))


def test_a_class_missing_from_the_test_split_shifts_no_label(tmp_path):
    root = write_classes(tmp_path / "data", classes="abc")
    shutil.rmtree(root / "test/a")
    assert set(load(root).splits_for(Recipe())[1].labels) == {1, 2}


def test_drawn_splits_are_stratified_disjoint_and_blind_to_names(tmp_path):
    root = write_classes(tmp_path / "data", splits=[""], count=10)
    dataset = load(root)
    (train, test), before = dataset.splits_for(Recipe()), contents(dataset)
    searched, validation = dataset.splits_for(Recipe(evaluate_on="validation"))
    assert np.bincount(test.labels).tolist() == [2, 2] and not {*train.rows} & {*test.rows}
    assert sorted([*searched.rows, *validation.rows]) == sorted(train.rows)
    (root / "cat/0.png").rename(root / "cat/zebra.png")
    assert contents(load(root)) == before


def test_the_cache_is_reused_until_a_file_changes(tmp_path):
    root = write_classes(tmp_path / "data")
    first = load(root)
    written = (first.folder / "pixels.bin").stat().st_mtime_ns
    assert (load(root).folder / "pixels.bin").stat().st_mtime_ns == written
    seen = {first.fingerprint}
    for change in (
        lambda: picture(77).save(root / "train/cat/0.png"),
        lambda: picture(78).save(root / "train/cat/new.png"),
        (root / "test/dog/1.png").unlink,
    ):
        change()
        seen.add(load(root).fingerprint)
    assert len(seen) == 4 and len(list((tmp_path / "cache").glob("*/*/pixels.bin"))) == 1
    whole = contents(load(root))
    (load(root).folder / "pixels.bin").write_bytes(b"cut")
    assert contents(load(root)) == whole


def test_train_can_be_a_class_but_flat_splits_are_not_classes(tmp_path):
    assert load(write_classes(tmp_path / "a", splits=[""], classes=("bus", "train"))).classes == [
        "bus",
        "train",
    ]
    with pytest.raises(UserError, match="no class folders"):
        load(write_classes(tmp_path / "b", splits=[""], classes=("train", "test")))


def test_the_cache_does_not_depend_on_how_the_path_is_spelt(tmp_path):
    root = write_classes(tmp_path / "data")
    (tmp_path / "link").symlink_to(root)
    assert load(root).folder == load(tmp_path / "link").folder
    assert load(root).folder == load(root / ".." / "data").folder.resolve()


@pytest.mark.slow
def test_a_changed_file_leaves_another_command_its_cache(tmp_path):
    root = write_classes(tmp_path / "data")
    running = load(root)
    before = contents(running)
    picture(77).save(root / "train/cat/0.png")
    other_command = (
        "import sys, pathlib; from tests.data.test_folders import load; load(pathlib.Path(sys.argv[1]))"
    )
    subprocess.run([sys.executable, "-c", other_command, root], cwd=ROOT, check=True)
    assert contents(Dataset(running.folder)) == before
    # Both earlier versions go once their commands have ended or moved on.
    picture(78).save(root / "train/cat/0.png")
    assert [load(root).folder / "pixels.bin"] == list((tmp_path / "cache").glob("*/*/pixels.bin"))
