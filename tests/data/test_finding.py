"""What is found in a folder, a CSV of pictures or an .npz. Nothing is dropped without a count."""

import shutil

import numpy as np
import pytest
from scipy.stats import zscore

from cbmlib.kit.data import source
from cbmlib.kit.data.catalog import CATALOG, is_present, own_data, prepare
from cbmlib.kit.data.reading import read_sample
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from tests.data.test_folders import contents
from tests.helpers import picture, write_classes

RECIPE = Recipe(side=16, volume_shape=(6, 6, 6))


def load(path, **resources):
    return prepare(own_data(path), RECIPE, Resources(**resources), path, path.parent / "cache")


def warned(dataset, words):
    return any(words in warning for warning in dataset.warnings)


def test_links_are_followed_once_and_loops_are_named(tmp_path):
    root = write_classes(tmp_path / "data", splits=[""])
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for seed in range(3):
        picture(50 + seed).save(elsewhere / f"{seed}.png")
    links = {"cat/more": elsewhere, "cat/same": elsewhere, "cat/up": "..", "all": ".", "dog/self": "self"}
    for link, target in (links | {"cat/more/back": root / "cat", "bird": "gone"}).items():
        (root / link).symlink_to(target)
    with pytest.raises(UserError, match="data/bird is a link that leads nowhere"):
        load(root)
    dataset = load(root, skip_unreadable=True)
    assert dataset.classes == ["cat", "dog"] and np.bincount(dataset.labels).tolist() == [7, 4]
    for words in (
        "cat/up closes a loop",
        "data/all closes",
        "more/back closes",
        "cat/same",
        "dog/self",
        "data/bird",
    ):
        assert warned(dataset, words), words


def test_new_formats_are_read_and_other_files_are_counted(tmp_path):
    root = write_classes(tmp_path / "data")
    picture(50).save(root / "train/cat/a.avif"), picture(51).save(root / "train/cat/a.jp2")
    (root / "train/dog/a.HEIC").touch(), (root / "extra").mkdir()
    picture(52).save(root / "loose.png"), picture(53).save(root / "extra/a.png")
    dataset = load(root)
    assert dataset.class_counts("train") == [6, 4] and dataset.class_counts("validation") == [0, 0]
    assert dataset.left_out == {
        "images in folders beside the splits": 1,
        "images in no class folder": 1,
        "files in formats that cannot be read": 1,
    }
    assert warned(dataset, "(1 .png, 1 .heic)")


@pytest.mark.parametrize("inner", ["", "images", "unknown", "test"])
def test_a_test_folder_without_labels_leaves_the_scoring_to_val(tmp_path, inner):
    root = write_classes(tmp_path / "data", splits=("train", "val"))
    without = contents(load(root))
    (root / "test" / inner).mkdir(parents=True)
    picture(50).save(root / "test" / inner / "0.png")
    dataset = load(root)
    assert contents(dataset) == without and dataset.left_out == {"test images without labels": 1}
    assert "from the folders train, val" in dataset.summary()


def test_classes_under_an_images_folder_in_each_split(tmp_path):
    wrapped = write_classes(tmp_path / "a", splits=("train/images", "test/images"))
    assert contents(load(wrapped)) == contents(load(write_classes(tmp_path / "b")))


def test_copies_that_repeat_or_contradict_are_counted(tmp_path):
    root = write_classes(tmp_path / "data")
    shutil.copy(root / "train/cat/0.png", root / "train/dog/x.png")
    shutil.copy(root / "train/cat/1.png", root / "train/cat/y.png")
    contradicting, repeated = load(root).warnings
    assert "train/cat/0.png and train/dog/x.png" in contradicting
    assert repeated.startswith("2 picture(s) repeat")


def csv_of(root, row=lambda path: f"{path},{path.parent.name},{path.parts[0]}", header="image,label,split"):
    lines = [row(path.relative_to(root)) for path in sorted(root.rglob("*.png"), reverse=True)]
    (root / "list.csv").write_text("\n".join([header, *lines]))
    return root / "list.csv"


def test_a_csv_of_pictures_equals_their_folders(tmp_path):
    root = write_classes(tmp_path / "data", classes=("abnormal", "normal"))
    folders, listed = load(root), load(csv_of(root))
    assert own_data(root / "list.csv").kind == "images" and contents(listed) == contents(folders)
    assert listed.classes == folders.classes and listed.reading == folders.reading and not listed.warnings


def test_a_csv_of_pictures_keeps_subjects_together(tmp_path):
    root = write_classes(tmp_path / "data", count=5)
    dataset = load(
        csv_of(root, lambda p: f"{p},{p.parent.name},{p.parent.name}{p.stem}", "path,label,subject"),
        split_column="none",
    )
    held = [name.split("/", 1)[1] for name in np.array(dataset.names)[dataset.splits == "test"]]
    assert len(held) == 4 and len(set(held)) == 2


def test_a_split_without_labels_in_a_csv_is_counted(tmp_path):
    root = write_classes(tmp_path / "data", splits=("train", "val", "test"))
    dataset = load(csv_of(root, lambda p: f"{p},{p.parent.name * (p.parts[0] != 'test')},{p.parts[0]}"))
    assert "8 train, 8 test" in dataset.summary() and dataset.left_out == {"test rows without labels": 8}


def test_too_many_classes_are_refused_before_any_file_is_read(tmp_path):
    rows = "".join(f"{number}.png,{number}\n" for number in range(source.MAX_CLASSES + 1))
    (tmp_path / "list.csv").write_text(f"path,label\n{rows}")
    with pytest.raises(UserError, match="30,001 classes are past the limit of 30,000"):
        load(tmp_path / "list.csv")


def arrays(shape, counts=(("train", 6), ("val", 2), ("test", 4))):
    random, made = np.random.default_rng(0), {}
    for split, count in counts:
        made[f"{split}_images"] = random.integers(0, 256, (count, *shape), dtype=np.uint8)
        made[f"{split}_labels"] = np.arange(count, dtype=np.uint8)[:, None] % 2
    return made


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (8, 8, 3)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_npz_of_pictures_keeps_its_pixels_and_splits(tmp_path, shape, order):
    made = arrays(shape)
    np.savez_compressed(tmp_path / "a.npz", **{name: np.array(a, order=order) for name, a in made.items()})
    dataset = load(tmp_path / "a.npz")
    assert "6 train, 2 validation, 4 test" in dataset.summary()
    test = dataset.splits_for(RECIPE)[1]
    expected = np.broadcast_to(made["test_images"].reshape(4, 8, 8, -1), (4, 8, 8, 3))
    np.testing.assert_array_equal(test.read(np.arange(4)), expected[test.rows - 8])
    assert test.labels.tolist() == (test.rows % 2).tolist()


def test_an_npz_of_volumes_is_z_scored_and_is_the_known_set_of_vessels(tmp_path):
    made, path = arrays((6, 6, 6)), tmp_path / "vessels/vesselmnist3d.npz"
    assert not is_present(CATALOG["vessels"], tmp_path)
    (
        path.parent.mkdir(),
        np.savez_compressed(path, **made),
        np.save(tmp_path / "one.npy", made["val_images"][1]),
    )
    assert is_present(CATALOG["vessels"], tmp_path) and own_data(path).native_shape == (6, 6, 6)
    known = prepare(CATALOG["vessels"], RECIPE, Resources(), tmp_path, tmp_path / "cache")
    assert known.fingerprint == load(path).fingerprint and known.classes == ["healthy", "aneurysm"]
    volume = np.fromfile(known.folder / "pixels.bin", np.float32).reshape(-1, 6, 6, 6, 1)[7]
    np.testing.assert_allclose(
        volume[..., 0], zscore(made["val_images"][1].astype(float), axis=None), atol=1e-6
    )
    np.testing.assert_array_equal(read_sample(tmp_path / "one.npy", known.reading), volume)
    with pytest.raises(source.MissingInput, match="8 of 1,526"):
        prepare(CATALOG["vessels"], RECIPE, Resources(complete_data=True), tmp_path, tmp_path / "cache")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"train_labels": np.ones((6, 14))}, "several labels for a sample"),
        ({"train_labels": np.arange(5)}, "one label for each sample"),
        ({"train_labels": np.arange(6) / 4}, "fractions"),
        ({"train_labels": np.array([None] * 6)}, "object values"),
        ({"test_labels": np.arange(4)}, "class '2' is unknown"),
        ({"train_images": np.zeros((6, 3, 8, 8))}, "count, height, width, 3"),
        ({"train_images": np.zeros((5_000_001, 1, 1), np.uint8)}, "limit of 5,000,000"),
    ],
)
def test_what_is_wrong_with_an_npz_is_named(tmp_path, change, words):
    np.savez(tmp_path / "a.npz", **arrays((8, 8)) | change)
    with pytest.raises(UserError, match=rf"(?s)a\.npz.*{words}"):
        load(tmp_path / "a.npz")


def test_a_damaged_npz_is_named(tmp_path):
    np.savez(path := tmp_path / "a.npz", **(made := arrays((64, 64))))
    whole = path.read_bytes()
    for damaged in (whole[:1000], whole.replace(made["train_images"][3].tobytes(), bytes(64 * 64))):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=r"a\.npz: not a whole"):
            load(path)
