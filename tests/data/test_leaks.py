"""Nothing that is scored was learnt from or chosen on: not the picture, its subject or its scale."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image

from cbmlib.kit.data.catalog import CATALOG, find_folder, own_data, prepare
from cbmlib.kit.data.classes import positive_class
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from tests.data.inputs import prepared, save, write_csv
from tests.data.test_finding import arrays
from tests.helpers import picture, write_classes

CHOOSING = Recipe(evaluate_on="validation")


def three_splits(dataset):
    return [*dataset.splits_for(CHOOSING), dataset.splits_for(Recipe())[1]]


def assert_no_picture_is_in_two_splits(dataset):
    pictures = [{sample.tobytes() for sample in s.read(np.arange(len(s)))} for s in three_splits(dataset)]
    assert all(pictures) and sum(map(len, pictures)) == len(set.union(*pictures))


def test_training_copies_of_test_pictures_are_left_out_in_any_format(tmp_path, check):
    root = write_classes(tmp_path / "data", count=6)
    for index in range(2):
        Image.open(root / f"train/cat/{index}.png").save(root / f"test/cat/copy{index}.bmp")
    assert re.search("(?s)10 train, 14 test.*left out: 2 training copies of test pictures", check(root))
    dataset = prepared(root)
    assert_no_picture_is_in_two_splits(dataset)
    listed = dataset.left_out_file.read_text()
    assert "train/cat/1.png,training copies of test pictures,test/cat/copy1.bmp" in listed
    for index in range(2):
        (root / f"train/cat/{index}.png").unlink()
    clean = prepared(root)
    assert clean.fingerprint == dataset.fingerprint and not clean.left_out


def smooth(seed):
    return picture(seed, side=8).resize((96, 96), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("side", [96, 40, 200])
def test_copies_that_were_resized_and_compressed_are_copies(tmp_path, check, side):
    for seed, path in enumerate(sorted(write_classes(root := tmp_path / "data").rglob("*.png"))):
        smooth(seed).save(path)
    Image.open(root / "train/cat/0.png").resize((side, side)).save(root / "test/cat/copy.jpg", quality=60)
    assert re.search("(?s)7 train, 9 test.*left out: 1 training copies of test pictures", check(root))


def test_a_drawn_split_keeps_the_versions_of_a_picture_together(tmp_path):
    for seed in range(20):
        save(smooth(seed), tmp_path / f"data/{seed % 2}/{seed}.png")
        save(smooth(seed).resize((50, 50)), tmp_path / f"data/{seed % 2}/{seed}.jpg")
    dataset = prepared(tmp_path / "data")
    stems = [{dataset.names[row][:-4] for row in split.rows} for split in three_splits(dataset)]
    assert [len(some) for some in stems] == [12, 4, 4] and not dataset.left_out


def test_pictures_that_are_all_alike_are_no_copies(tmp_path, check):
    for seed, path in enumerate(sorted(write_classes(root := tmp_path / "data").rglob("*.png"))):
        Image.blend(smooth(ord(path.parent.name[0])), picture(seed, side=96), 0.1).save(path)
    assert "left out" not in check(root)


@pytest.mark.parametrize(
    ("copied", "words"), [("*/*", "too little remains"), ("cat/*", "class 'cat' has no")]
)
def test_too_little_training_data_without_the_copies_stops(tmp_path, check, copied, words):
    root = write_classes(tmp_path / "data")
    for path in (root / "train").glob(copied):
        shutil.copy(path, root / "test" / path.parent.name / f"copy{path.name}")
    assert words in check(root, ok=False)


@pytest.mark.parametrize(("original", "word"), [("test", "test"), ("train", "training")])
def test_a_copied_validation_split_gives_way_to_one_from_training(tmp_path, check, original, word):
    root = write_classes(tmp_path / "data", count=5)
    shutil.copytree(root / original, root / "val")
    assert re.search(f"(?s)10 train, 10 test.*left out: 10 validation copies of {word} pictures", check(root))
    assert_no_picture_is_in_two_splits(prepared(root))


def test_validation_keeps_its_own_pictures_unless_a_class_has_none_left(tmp_path):
    root = write_classes(tmp_path / "data", splits=("train", "val", "test"), count=2)
    shutil.copy(root / "test/cat/0.png", root / "val/cat/0.png")
    assert prepared(root).class_counts("validation") == [1, 2]
    shutil.copy(root / "test/cat/1.png", root / "val/cat/1.png")
    assert prepared(root).count("validation") == 0 and sum(prepared(root).left_out.values()) == 4


@pytest.mark.parametrize(("shape", "noun"), [((8, 8), "pictures"), ((6, 6, 6), "scans")])
def test_copies_in_an_npz_are_left_out(tmp_path, check, shape, noun):
    made = arrays(shape, [("train", 10), ("val", 4), ("test", 4)])
    made["train_images"][:2] = made["test_images"][:2]
    made["val_images"] = made["test_images"]
    np.savez(tmp_path / "a.npz", **made)
    assert f"2 training copies of test {noun}, 4 validation copies of test {noun}" in check(
        tmp_path / "a.npz"
    )
    assert_no_picture_is_in_two_splits(prepared(tmp_path / "a.npz"))


def test_a_known_set_stays_as_it_is_distributed(tmp_path):
    root = write_classes(tmp_path / "sport_balls")
    shutil.copy(root / "train/cat/0.png", root / "test/cat/copy.png")
    known = prepare(CATALOG["sport_balls"], Recipe(side=16), Resources(), tmp_path, tmp_path / "cache")
    assert known.count("train") == 8 and not known.left_out and "1 of the 9 test pictures" in known.notes[0]
    assert prepared(root).count("train") == 7


def test_holding_out_validation_trains_on_the_same_rows_whatever_is_scored(tmp_path):
    dataset = prepared(write_classes(tmp_path / "data", count=5))
    recipe = Recipe(hold_out_validation=True)
    train, test = dataset.splits_for(recipe)
    searched, validation = dataset.splits_for(CHOOSING)
    assert train.rows.tolist() == searched.rows.tolist() and (len(train), len(test)) == (8, 10)
    assert set(np.flatnonzero(dataset.splits_as_used(recipe) == "validation")) == set(validation.rows)


def people(root, name="{person}_{visit}.png", count=20):
    """Write three pictures of each person. Return rows of path, label, person and visit, shuffled."""
    rows = []
    for person in range(count):
        label = "ab"[person % 2]
        for visit in range(3):
            path = name.format(person=100 + person, visit=visit, label=label)
            save(picture(3 * person + visit), root / path)
            rows.append((path, label, 100 + person, visit))
    return [rows[place] for place in np.random.default_rng(0).permutation(len(rows))]


def assert_no_person_is_in_two_splits(dataset, rows):
    person_of = {path: person for path, _, person, _ in rows}
    names = [name.rpartition(", ")[2] for name in dataset.names]
    persons = [{person_of[names[row]] for row in split.rows} for split in three_splits(dataset)]
    assert sum(map(len, persons)) == len(set.union(*persons)) == 20


@pytest.mark.parametrize("column", ["RID", "Patient ID", "participant_id", "MRN"])
def test_usual_columns_keep_a_person_together(tmp_path, column):
    rows = people(tmp_path)
    dataset = prepared(write_csv(tmp_path / "a.csv", f"path,label,{column},visit", rows))
    assert_no_person_is_in_two_splits(dataset, rows)
    assert f"subjects: 20, from the column '{column}'" in dataset.summary()


@pytest.mark.parametrize(
    "name",
    [
        "{label}/sub-{person}/ses-{visit}/anat.png",
        "{label}/sub-{person}_ses-{visit}_T1w.png",
        "{label}/patient{person}/{visit}.png",
        "{label}/ADNI_002_S_0{person}_MR_{visit}.png",
    ],
)
def test_paths_keep_a_person_together_in_folders_and_in_a_csv(tmp_path, name):
    rows = people(root := tmp_path / "data", name)
    assert_no_person_is_in_two_splits(prepared(root), rows)
    listed = write_csv(root / "a.csv", "path,label", [row[:2] for row in rows])
    assert_no_person_is_in_two_splits(prepared(listed), rows)


def test_a_person_on_both_sides_of_given_folders_stops(tmp_path, check):
    root = write_classes(tmp_path / "data")
    save(picture(50), root / "train/cat/sub-07_a.png"), save(picture(51), root / "test/cat/sub-07_b.png")
    assert "subject 'sub-07' is in" in check(root, ok=False)
    assert "9 train, 9 test" in check(root, "subject_column=none")


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("lesion_id", lambda person, visit: 2 * person + visit // 2),
        ("Proband", lambda person, visit: person),
        ("who", lambda person, visit: f"K{person // 2}x"),
    ],
)
def test_another_column_that_repeats_like_an_identifier_asks(tmp_path, check, column, value):
    rows = [(path, label, value(person, visit)) for path, label, person, visit in people(tmp_path)]
    listed = write_csv(tmp_path / "a.csv", f"path,label,{column}", rows)
    assert f'SET="subject_column={column}"' in check(listed, ok=False)
    assert check(listed, f"subject_column={column}") != check(listed, "subject_column=none")
    dataset = prepared(listed, subject_column=column)
    values = [{rows[row][2] for row in split.rows} for split in three_splits(dataset)]
    assert sum(map(len, values)) == len(set.union(*values))


def test_columns_that_describe_do_not_ask(tmp_path, check):
    random, rows = np.random.default_rng(0), []
    for number, (path, label, _, visit) in enumerate(people(tmp_path, "{person}{visit}.png")):
        numbers = [random.integers(50, 70), random.integers(20, 31), random.integers(9) / 4]
        rows.append(
            (path, label, number, ord(label), "FM"[visit % 2], f"2024-01-{number // 6 + 1:02}", *numbers)
        )
    check(write_csv(tmp_path / "a.csv", "path,label,row_id,class_id,sex,taken,age,MMSE,dose", rows))


def test_one_scan_under_two_subjects_is_on_one_side_only(tmp_path):
    rows = people(tmp_path)
    for person in range(102, 108):
        shutil.copy(tmp_path / f"{100 + person % 2}_0.png", tmp_path / f"{person}_0.png")
    assert_no_picture_is_in_two_splits(
        prepared(write_csv(tmp_path / "a.csv", "path,label,subject,visit", rows))
    )


def deep_pictures(root, change):
    """Write float pictures from -1 to 1, calling `change` on each. Return what is trained on."""
    for number, path in enumerate(sorted(write_classes(root, count=5).rglob("*.png"))):
        values = np.random.default_rng(number).uniform(-1, 1, (16, 16)).astype(np.float32)
        values[-1, -2:] = -1, 1
        change(path.relative_to(root).with_suffix("").as_posix(), values)
        Image.fromarray(values).save(path.with_suffix(".tif"))
        path.unlink()
    dataset = prepared(root)
    train = dataset.splits_for(Recipe())[0]
    return dataset, train.read(np.argsort(train.rows))


@pytest.mark.parametrize(
    ("where", "pixels", "value"),
    [
        ("test/cat/0", (0, 0), -9999),
        ("test/cat/0", (0, 0), 1.2),
        ("train/cat/0", (0, 0), -9999),
        ("train/cat/0", (0, 0), 3e38),
        ("", slice(0, 6), -9999),
    ],
)
def test_neither_a_test_picture_nor_an_odd_value_sets_the_scale(tmp_path, where, pixels, value):
    def spoil(name, values):
        if name.startswith(where):
            values[pixels] = value

    clean = deep_pictures(tmp_path / "clean", lambda *_: None)[1]
    dataset, trained = deep_pictures(tmp_path / "spoilt", spoil)
    assert dataset.reading["levels"] == {"float": [-1, 1]}
    np.testing.assert_array_equal(trained[:, 6:], clean[:, 6:])


def test_the_scale_of_a_drawn_split_comes_from_what_is_never_scored(tmp_path):
    highest = {}
    for number in range(20):
        values = np.linspace(-1, 1 + number / 100, 256, dtype=np.float32).reshape(16, 16)
        values = np.random.default_rng(number).permutation(values)
        save(Image.fromarray(values), tmp_path / "data" / (name := f"{'ab'[number % 2]}/{number}.tif"))
        highest[name] = float(values.max())
    scales = set()
    while len(highest) > 10:  # Sooner or later, the brightest picture is one that is scored.
        dataset = prepared(tmp_path / "data")
        learnt = [highest[dataset.names[row]] for row in dataset.splits_for(CHOOSING)[0].rows]
        assert dataset.reading["levels"]["float"] == [-1, max(learnt)]
        scales.add(max(learnt) == max(highest.values()))
        (tmp_path / "data" / highest.popitem()[0]).unlink()
    assert scales == {True, False}


def test_nothing_is_downloaded_or_cached_into_class_folders(tmp_path):
    root = write_classes(tmp_path / "data", splits=[""])
    before = sorted(root.rglob("*"))
    for name in ("cifar10", "vessels"):
        with pytest.raises(UserError, match="holds a data set of your own"):
            find_folder(CATALOG[name], root)
    with pytest.raises(UserError, match="lies inside your data"):
        prepare(own_data(root), Recipe(), Resources(), root, root / "results/cache")
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize(
    ("finding", "control"),
    [
        ("cancer", "healthy"),
        ("AD", "CN"),
        ("PNEUMONIA", "NORMAL"),
        ("abnormal", "normal"),
        ("malignant", "benign"),
        ("glioma", "no_tumor"),
        ("infected", "uninfected"),
        ("unhealthy", "healthy"),
        ("not ok", "ok"),
    ],
)
def test_the_finding_is_the_positive_class_in_either_order(finding, control):
    assert positive_class([finding, control]) == 0 and positive_class([control, finding]) == 1


def test_clean_data_keeps_the_fingerprint_that_the_release_gave_it(tmp_path):
    given = write_classes(tmp_path / "given", splits=("train", "val", "test"))
    drawn = write_classes(tmp_path / "drawn", splits=[""], count=10)
    assert [prepared(root).fingerprint for root in (given, drawn)] == [
        "c67ebc014a18434a2ea5",
        "bb1c5cc7184672aec87d",
    ]
