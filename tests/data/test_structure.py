"""Splits, classes and subjects are told by the data's structure. Where it has two readings, the run asks."""

import re

import numpy as np
import pytest
from PIL import Image

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.named_data import is_a_data_set, is_folder_of
from cbmlib.kit.support.settings import Recipe
from tests.data.inputs import prepared, save, write_csv
from tests.helpers import picture, write_classes


def write(root, names):
    for seed, name in enumerate(names):
        save(picture(seed, side=8), root / f"{name}.png")
    return root


def pets(root, train, test):
    """Write 30 training and 10 test pictures. Each folder has a place for the class's name."""
    return write(
        root, [f"{(test if n < 10 else train).format(['cat', 'dog'][n % 2])}/{n}" for n in range(40)]
    )


def advice(told):
    return re.findall(r'SET="([^"]*)"', told)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_dataset/{}", "test_dataset/{}"),
        ("TrainSet/{}", "testset/{}"),
        ("train2017/{}", "val2017/{}"),
        ("xray_train/xray_train/{}", "xray_test/xray_test/{}"),
        ("{}/train", "{}/test"),
        ("{0}/{0}_train", "{0}/{0}_test"),
        ("{}", "test/{}"),
    ],
)
def test_folders_that_name_splits_are_no_classes(tmp_path, train, test):
    summary = prepared(pets(tmp_path / "data", train, test)).summary()
    assert "classes: cat, dog\n" in summary and "30 train, 10 test, from the folders" in summary


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Lernen/{}", "Pruefen/{}"),
        ("{}", "Pruefen/{}"),
        ("train/{}", "Pruefen/{}"),
        ("A/x/{}", "Pruefen/x/{}"),
    ],
)
def test_other_folders_that_repeat_the_classes_ask_and_each_answer_works(tmp_path, check, train, test):
    root = pets(tmp_path / "data", train, test)
    as_split, as_sources, _ = advice(check(root, ok=False))
    assert as_split == "split_column=Pruefen"
    assert re.search(r"(?s)classes: cat, dog\n.*30 train, 10 test", check(root, as_split))
    assert re.search(r"(?s)classes: cat, dog\n.*32 train, 8 test", check(root, as_sources))


def test_classes_that_repeat_their_inner_folders_can_be_declared(tmp_path, check):
    root = pets(tmp_path / "data", "{}/indoor", "{}/outdoor")
    assert "classes: cat, dog\n" in check(root, advice(check(root, ok=False))[-1])


@pytest.mark.parametrize(
    "folders",
    [
        ("cat/persian", "cat/siamese", "dog/pug", "dog/husky"),
        ("cat/images", "dog/images"),
        ("cat", "cat/more", "dog", "dog/more"),
        ("cat", "cat/test_shots", "dog"),
        ("test_tube", "train_station", "beaker"),
    ],
)
def test_ordinary_folders_pass_with_no_question(tmp_path, folders):
    dataset = prepared(write(tmp_path / "data", [f"{folder}/{n}" for folder in folders for n in range(5)]))
    assert dataset.classes == sorted({folder.split("/")[0] for folder in folders}) and not dataset.left_out


@pytest.mark.parametrize(
    ("image", "mask"),
    [("a ({}).png", "a ({})_mask.png"), ("images/{}.png", "gt/{}.png"), ("img{}.png", "seg{}.jpg")],
)
def test_masks_are_left_out_and_counted(tmp_path, image, mask):
    for number in range(12):
        outline, folder = Image.new("L", (32, 32)), tmp_path / "data" / "ab"[number % 2]
        outline.paste(255, (number, 4, 20, 9 + number))
        (
            save(picture(number, side=32), folder / image.format(number)),
            save(outline, folder / mask.format(number)),
        )
    dataset = prepared(tmp_path / "data")
    assert len(dataset.names) == 12 and dataset.left_out == {"masks of other pictures": 12}


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """Return a function that lists 120 pictures with further columns, each a function of the row."""
    root = write(tmp_path_factory.mktemp("listed"), range(120))

    def with_columns(label=lambda n: "ab"[n // 6 % 2], **columns):
        rows = [(f"{n}.png", label(n), *(cell(n) for cell in columns.values())) for n in range(120)]
        return write_csv(root / "a.csv", ",".join(["path", "label", *columns]), rows)

    return with_columns


@pytest.mark.parametrize(
    ("column", "train", "test"), [("Usage", "Training", "PublicTest"), ("x", "train", "val")]
)
def test_a_column_of_split_names_is_followed_whatever_it_is_called(listed, column, train, test):
    summary = prepared(listed(**{column: lambda n: train if n < 60 else test})).summary()
    assert f"60 train, 60 test, from the column '{column}'" in summary


@pytest.mark.parametrize(
    ("column", "cell", "tested"),
    [
        ("is_train", lambda n: int(n % 3 == 0), 80),
        ("is_test", lambda n: n % 3 == 0, 40),
        ("fold", lambda n: n % 5, 24),
        ("split", lambda n: n // 90, 30),
        ("conjunto", lambda n: "entrenamiento" if n < 72 else "prueba", 48),
        ("part", lambda n: "B" if n // 12 % 5 == 2 else "A", 24),
    ],
)
def test_a_column_that_may_be_a_split_asks_and_each_answer_works(listed, check, column, cell, tested):
    path = listed(**{column: cell})
    as_split, as_none = advice(check(path, ok=False))
    assert f"{tested} test, from the column '{column}'" in check(path, as_split)
    assert prepared(path, split_column=column).count("test") == tested
    assert "96 train, 24 test, from a draw" in check(path, as_none)


def test_the_folders_in_a_csvs_paths_give_its_split(tmp_path):
    root = write_classes(tmp_path / "data")
    rows = [(path.relative_to(root), path.parent.name) for path in root.rglob("*.png")]
    assert prepared(write_csv(root / "a.csv", "path,label", rows)).fingerprint == prepared(root).fingerprint


def test_ordinary_columns_pass_with_no_question(listed, check):
    random = np.random.default_rng(0)
    choices = {
        "covid": ["yes", "no", "unknown"],
        "covid_test": ["positive", "negative"],
        "patient_position": ["AP", "PA", "LL"],
        "patient_age": range(40, 70),
        "camera_id": range(4),
        "magnification": ["4x", "10x", "20x", "40x", "100x"],
    }
    columns = {name: lambda n, values=values: random.choice(values) for name, values in choices.items()}
    score = {"score": lambda n: 10 * (n // 6 % 2) + random.integers(10), "grade": lambda n: n // 6 % 2}
    assert "subjects: none" in check(listed(**columns, **score))


@pytest.mark.parametrize("column", ["patient_index", "source_id", "Quelle"])
def test_a_column_of_people_in_two_splits_stops_whatever_it_is_called(listed, check, column):
    path = listed(split=lambda n: "train" if n % 6 else "test", **{column: lambda n: n // 6})
    assert advice(check(path, ok=False)) == [f"subject_column={column}", "subject_column=none"]


def test_people_whom_the_given_split_keeps_apart_raise_no_question(listed):
    path = listed(split=lambda n: "train" if n < 96 else "test", Quelle=lambda n: n // 6)
    assert "subjects: 20, from the column 'Quelle'" in prepared(path).summary()


@pytest.mark.parametrize(
    "form",
    [
        "person{p}_bacteria_{k}",
        "OAS1_{p:04}_MR1_mpr-1_{k}",
        "Patient {p} ({k})",
        "case_{p}/{k}",
        "{n}-m{p}",
        "p{p}v{k}",
        "img{n}P{p}",
    ],
)
def test_paths_that_repeat_as_people_do_ask_and_the_advice_holds_them_together(tmp_path, check, form):
    names = {f"{'ab'[n // 4 % 2]}/{form.format(n=n, p=n // 4, k=n % 4)}": n // 4 for n in range(40)}
    root = write(tmp_path / "data", names)
    as_people, as_none = advice(check(root, ok=False))
    assert "subjects: 10, from" in check(root, as_people) and "subjects: none" in check(root, as_none)
    dataset = prepared(root, subject_pattern=as_people.partition("=")[2])
    train, test = ({names[dataset.names[row][:-4]] for row in s.rows} for s in dataset.splits_for(Recipe()))
    assert len(test) == 2 and not train & test

    given = [f"{'train' if n % 4 else 'test'}/{name}" for n, name in enumerate(names)]
    assert "some are in two splits" in check(write(tmp_path / "given", given), ok=False)


@pytest.mark.parametrize(
    "form", ["{c}_{n}", "{c}.{s}.{n}", "IMG_2024010{d}_1200{n:02}", "{c} ({n})", "tile_{d}_{n}"]
)
def test_ordinary_names_pass_with_no_question(tmp_path, form):
    names = [
        f"{split}/{c}/{form.format(c=c, s=split, n=n, d=1 + n // 4 + 4 * (c == 'dog') * ('IMG' in form))}"
        for split in ("train", "test")
        for c in ("cat", "dog")
        for n in range(16)
    ]
    assert "subjects: none" in prepared(write(tmp_path / "data", names)).summary()


@pytest.mark.parametrize(
    ("pattern", "words"), [("p(", "no regular expression"), ("zebra", "matches no path")]
)
def test_a_bad_subject_pattern_is_named(tmp_path, check, pattern, words):
    assert words in check(write_classes(tmp_path / "data"), f"subject_pattern={pattern}", ok=False)


def test_classes_without_test_samples_are_named(tmp_path, check):
    drawn = write(tmp_path / "drawn", ["cat/0", "cat/1", "dog/0", "dog/1", "owl/0"])
    assert "1 of 3 classes have no test sample: owl" in check(drawn, ok=False)
    given = write_classes(tmp_path / "given")
    save(picture(99), given / "train/owl/0.png")
    assert "warning: 1 of 3 classes have no test sample: owl" in check(given)
    (given / "train/owl").rename(given / "train/cats")
    assert "class 'cats' has one sample, and is nearly called 'cat'" in check(given, ok=False)


def test_the_size_changes_neither_the_test_set_nor_validation(tmp_path):
    for seed in range(30):
        save(picture(seed, side=48), tmp_path / f"data/{seed % 2}/{seed}.png")
        np.save(tmp_path / f"{seed}.npy", np.random.default_rng(seed).random((6, 6, 6)))
    scans = write_csv(tmp_path / "scans.csv", "path,label", [(f"{seed}.npy", seed % 2) for seed in range(30)])
    recipes = [Recipe(side=side, volume_shape=(side,) * 3, hold_out_validation=True) for side in (8, 40)]
    for path in (tmp_path / "data", scans):
        small, large = (prepared(path, recipe).splits_as_used(recipe).tolist() for recipe in recipes)
        assert small == large and len(set(small)) == 3


@pytest.mark.parametrize("name", ["digits", "cifar10", "vessels", "sea_animals"])
def test_no_name_makes_a_users_folder_a_known_set(tmp_path, name):
    own = write_classes(tmp_path / name, splits=[""])
    assert is_a_data_set(own, tmp_path / "results") and not is_folder_of(CATALOG[name], own)
    with_such_a_class = write_classes(tmp_path / "mine", splits=[""], classes=(name, "other"))
    assert is_a_data_set(with_such_a_class, tmp_path / "results")


def test_a_known_set_is_told_by_its_name_and_its_form(tmp_path):
    root = write_classes(tmp_path / "Sport Balls", classes="abcdefghijklmno", count=1)
    assert is_folder_of(CATALOG["sport_balls"], root) and not is_a_data_set(tmp_path, tmp_path / "results")


def test_the_summary_tells_the_data_from_the_part_that_a_run_uses(tmp_path):
    dataset = prepared(write_classes(tmp_path / "data"))
    assert "a run" not in dataset.summary(Recipe())
    assert "a run trains on 4 and is scored on 8" in dataset.summary(Recipe(train_images=4))


def test_people_whose_folders_hold_both_classes_are_asked_about(tmp_path, check):
    root = write(tmp_path / "data", [f"P{n // 4}/{n % 2}/{n}" for n in range(40)])
    as_sources = advice(check(root, ok=False))[1]
    as_people = advice(check(root, as_sources, ok=False))[0]
    assert "subjects: 10, from" in check(root, f"{as_sources} {as_people}")
