"""The known data sets, in their distributed layouts, and downloading them."""

import pickle

import numpy as np
import pytest

from cbmlib.kit.data.catalog import CATALOG, prepare
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from tests.data.inputs import save
from tests.helpers import REAL_DATA, picture, write_classes


def load(name, data, cache=None, **resources):
    return prepare(CATALOG[name], Recipe(), Resources(**resources), data, cache or data / "cache")


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_is_the_same_set_in_all_three_layouts(tmp_path, name):
    fine = name == "cifar100"
    stems = ["train", "test"] if fine else [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
    python, binary = (tmp_path / str(i) / folder for i, folder in enumerate(CATALOG[name].folders))
    python.mkdir(parents=True), binary.mkdir(parents=True)
    (python / ("meta" if fine else "batches.meta")).write_bytes(
        pickle.dumps({b"fine_label_names" if fine else b"label_names": [b"ant", b"bee"]}, 2)
    )
    (binary / ("fine_label_names.txt" if fine else "batches.meta.txt")).write_text("ant\nbee\n\n")
    for number, stem in enumerate(stems):
        images = [picture(2 * number + label, side=32) for label in (0, 1)]
        rows = np.stack([np.asarray(image).transpose(2, 0, 1).ravel() for image in images])
        (python / stem).write_bytes(
            pickle.dumps({b"data": rows, b"fine_labels" if fine else b"labels": [0, 1]}, 2)
        )
        (binary / f"{stem}.bin").write_bytes(
            b"".join(bytes([7] * fine + [i]) + row.tobytes() for i, row in enumerate(rows))
        )
        for image, label in zip(images, ("ant", "bee"), strict=True):
            save(
                image,
                tmp_path / "2" / name / ("test" if "test" in stem else "train") / label / f"{number}.png",
            )
    assert len({load(name, tmp_path / str(i)).fingerprint for i in range(3)}) == 1
    with pytest.raises(UserError, match="incomplete .*of 50,000 training"):
        load(name, tmp_path / "0", complete_data=True)


def test_a_cifar_pickle_can_build_nothing_but_arrays(tmp_path):
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    for name in ("batches.meta", "data_batch_1"):
        (folder / name).write_bytes(pickle.dumps({"label_names": print}))
    with pytest.raises(UserError, match=r"batches\.meta.*builtins\.print"):
        load("cifar10", tmp_path)


def test_tiny_imagenet_scores_on_val_and_knows_its_words(tmp_path):
    root = tmp_path / "tiny-imagenet-200"
    for number, code in enumerate(("n01", "n02")):
        save(picture(number, "L"), root / "train" / code / "images" / "a.JPEG")
        (root / "train" / code / f"{code}_boxes.txt").write_text("")
    save(picture(5), root / "val/images/v.JPEG"), save(picture(6), root / "test/images/t.JPEG")
    (root / "val/val_annotations.txt").write_text("v.JPEG\tn02\t0\t0\t1\t1\n")
    (root / "words.txt").write_text("n01\tgoldfish, Carassius auratus\nn02\ttabby\n")
    dataset = load("tiny_imagenet", tmp_path)
    assert dataset.class_names == ["goldfish", "tabby"] and dataset.splits_for(Recipe())[
        1
    ].labels.tolist() == [1]


def test_food101_follows_its_lists(tmp_path):
    root = tmp_path / "food-101"
    for number, name in enumerate(("pie/1", "pie/2", "soup/3", "soup/4")):
        save(picture(number), root / "images" / f"{name}.jpg")
    (root / "meta").mkdir()
    (root / "meta/train.txt").write_text("pie/1\npie/2\nsoup/3\n")
    (root / "meta/test.txt").write_text("soup/4\n")
    assert [split.labels.tolist() for split in load("food101", tmp_path).splits_for(Recipe())] == [
        [0, 0, 1],
        [1],
    ]


@pytest.mark.parametrize("name", ["tiny_imagenet", "food101", "sport_balls", "architectural_heritage"])
def test_class_folders_work_for_every_set(tmp_path, name):
    write_classes(tmp_path / name, classes=("dome(inner)", "dome(outer)"))
    assert "8 train, 8 test" in load(name, tmp_path).summary()


def test_sea_animals_is_fetched_by_hand_and_split_nine_to_one(tmp_path):
    with pytest.raises(UserError, match=r"kaggle\.com.* into .*sea_animals"):
        load("sea_animals", tmp_path)
    write_classes(tmp_path / "Sea Animals", splits=[""], count=20)
    assert load("sea_animals", tmp_path).count("test") == 4


@pytest.mark.real_data
def test_real_cifar10_has_its_known_pixel_means(tmp_path):
    from pathlib import Path

    train = load("cifar10", Path(REAL_DATA), tmp_path, complete_data=True).splits_for(Recipe())[0]
    assert train.read(np.arange(50_000)).mean((0, 1, 2)) / 255 == pytest.approx(
        [0.4914, 0.4822, 0.4465], abs=1e-4
    )
