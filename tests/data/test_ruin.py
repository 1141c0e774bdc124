"""Data that decoding would ruin, or mostly drop, stops the run. New samples are treated alike."""

import json

import nibabel
import numpy as np
import pytest
from PIL import Image, ImageDraw

from cbmlib.kit.data.reading import read_sample
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from tests.data.inputs import prepared, save, write_csv
from tests.helpers import picture, write_classes

RELEASED = {"kind": "images", "side": 16, "levels": {}}  # as a model kept by the release has it


def write_each(root, write):
    for number in range(12):
        (root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        write(root / "ab"[number % 2] / str(number), number)
    return root


def drawing(colour):
    def write(path, number):
        image = Image.new("RGBA", (16, 16))
        ImageDraw.Draw(image).line((0, number, 15, 15), colour)
        image.save(path.with_suffix(".png"))

    return write


def pages(suffix, side=16):
    def write(path, number):
        picture(number).save(path.with_suffix(suffix), save_all=True, append_images=[picture(99, side=side)])

    return write


def mostly_blank(path, number):
    (picture(number) if number < 4 else Image.new("L", (9 + number, 9))).save(path.with_suffix(".png"))


def one_far_brighter(path, number):
    values = np.asarray(picture(number, "L")).astype(np.uint16)
    Image.fromarray(values * (257 if number == 0 else 1)).save(path.with_suffix(".png"))


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (drawing("white"), "white on a transparent ground"),
        (pages(".tif"), "a stack of 2 pages"),
        (pages(".gif"), "12 of the 12 samples are animations"),
        (mostly_blank, "8 of the 12 samples are one and the same"),
        (one_far_brighter, "the widest is a/0.png"),
    ],
)
def test_pictures_that_lose_their_content_stop_the_run(tmp_path, check, write, words):
    assert words in check(write_each(tmp_path / "data", write), ok=False)


@pytest.mark.parametrize("write", [drawing("black"), pages(".tif", side=4), pages(".mpo")])
def test_dark_drawings_and_previews_are_read(tmp_path, check, write):
    assert "warning" not in check(write_each(tmp_path / "data", write))


def test_one_animation_or_blank_picture_is_read(tmp_path, check):
    root = write_classes(tmp_path / "data")
    pages(".gif")(root / "train/cat/moving", 50), Image.new("L", (8, 8)).save(root / "train/dog/blank.png")
    assert "10 train" in check(root)


@pytest.mark.parametrize("suffix", [".HEIC", ".dcm", ""])
def test_a_class_that_is_mostly_in_another_format_stops_unless_skipped(tmp_path, check, suffix):
    root = write_classes(tmp_path / "data")
    for number in range(36):
        (root / f"train/dog/more{number}{suffix}").touch()
    assert "train/dog: 36 of its 40 files cannot be read" in check(root, ok=False)
    assert "left out: 36 files in formats that cannot be read" in check(root, "skip_unreadable=true")


def test_files_that_accompany_the_pictures_are_no_loss(tmp_path, check):
    root = write_classes(tmp_path / "data")
    for path in list(root.rglob("*.png")):
        path.with_suffix(".CR2").touch(), path.with_suffix(".png.json").touch()
    assert "left out" not in check(root)


def test_mostly_loose_pictures_stop(tmp_path, check):
    root = write_classes(tmp_path / "data", splits=[""])
    for number in range(9):
        picture(50 + number).save(root / f"{number}.png")
    assert "most images lie in no class folder" in check(root, ok=False)


def test_a_stack_is_refused_as_in_training_and_read_as_before_for_a_released_model(tmp_path):
    pages(".tif")(tmp_path / "stack", 0)
    with pytest.raises(UserError, match=r"stack\.tif: a stack"):
        read_sample(tmp_path / "stack.tif", prepared(write_classes(tmp_path / "data")).reading)
    notes = []
    np.testing.assert_array_equal(read_sample(tmp_path / "stack.tif", RELEASED, notes), picture(0))
    assert "first page" in notes[0]


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint16"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_eight_bits_in_a_wider_type_are_eight_bits(dtype, mode):
    wanted = np.asarray(picture(0, mode).convert("RGB"))
    np.testing.assert_array_equal(read_sample(np.asarray(picture(0, mode)).astype(dtype), RELEASED), wanted)
    np.testing.assert_array_equal(read_sample(picture(0, mode), RELEASED), wanted)


@pytest.mark.parametrize(
    ("factor", "levels", "words"),
    [
        (257, {"integer": [0, 4095]}, r"outside \[0, 4095\]"),
        (1.0, {}, r"outside \[0, 1\]"),
        (4, {}, "vanish"),
    ],
)
def test_a_new_picture_on_another_scale_is_refused(factor, levels, words):
    with pytest.raises(UserError, match=words):
        read_sample(np.asarray(picture(0, "L")).astype(int) * factor, RELEASED | {"levels": levels})


def test_a_test_picture_on_another_scale_is_named(tmp_path, check):
    root = write_classes(tmp_path / "data")
    for number, name in enumerate(["train/cat", "train/cat", "train/dog", "train/dog", "test/cat"]):
        values = np.asarray(picture(50 + number, "L")).astype(np.uint16) * (257 if "test" in name else 16)
        save(Image.fromarray(values), root / name / f"deep{number}.png")
    assert "test/cat/deep4.png: pixel values lie outside [0, 4095]" in check(root, ok=False)


def sphere(path, spacing, side, seed, oriented=True):
    """A sphere with a radius of 6 mm, in a little noise."""
    centres = (np.arange(side) - (side - 1) / 2) * spacing
    inside = np.linalg.norm(np.meshgrid(centres, centres, centres), axis=0) < 6
    voxels = (inside + np.random.default_rng(seed).normal(0, 0.05, inside.shape)).astype(np.float32)
    affine = np.diag([spacing, spacing, spacing, 1]) if oriented else None
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    return path


def spheres(folder, odd):
    for number in range(8):
        sphere(
            folder / f"{number}.nii",
            **{"spacing": 1, "side": 20, "seed": number} | (odd if number < 2 else {}),
        )
    return write_csv(folder / "a.csv", "path,label", [(f"{number}.nii", number % 2) for number in range(8)])


@pytest.mark.parametrize("fit", ["pad", "resize"])
def test_scans_of_unlike_spacing_stop_until_they_are_resampled(tmp_path, check, fit):
    listed = spheres(tmp_path, {"spacing": 2})
    assert 'SET="volume_spacing=1.67"' in check(listed, f"volume_fit={fit}", ok=False)
    dataset = prepared(listed, Recipe(volume_shape=(24, 24, 24), volume_fit=fit, volume_spacing=1.67))
    volumes = np.fromfile(dataset.folder / "pixels.bin", np.float32).reshape(8, -1)
    sizes = (volumes > volumes.max(1, keepdims=True) / 2).sum(1)
    assert sizes == pytest.approx(
        4 / 3 * np.pi * (6 / 1.67) ** 3, rel=0.35
    )  # As scanned, they differ eightfold.
    np.testing.assert_array_equal(read_sample(tmp_path / "0.nii", dataset.reading).ravel(), volumes[0])


def test_resizing_makes_scans_of_one_extent_alike(tmp_path, check):
    listed = spheres(tmp_path, {"spacing": 2, "side": 10})
    check(listed, "volume_fit=resize"), check(listed, ok=False)


def test_scans_with_and_without_an_orientation_do_not_mix(tmp_path, check):
    assert "0.nii: it has no orientation" in check(spheres(tmp_path, {"oriented": False}), ok=False)


@pytest.mark.parametrize(
    ("odd", "words"), [({"spacing": 2}, "2 x 2 x 2 mm"), ({"oriented": False}, "swapped")]
)
def test_a_new_scan_unlike_the_training_scans_is_refused(tmp_path, odd, words):
    reading = json.loads(json.dumps(prepared(spheres(tmp_path, {})).reading))
    new = sphere(tmp_path / "new.nii", **{"spacing": 1, "side": 20, "seed": 9} | odd)
    with pytest.raises(UserError, match=words):
        read_sample(new, reading)
    assert read_sample(new, {"kind": "volumes", "shape": [24, 24, 24], "fit": "pad"}).shape == (24, 24, 24, 1)


@pytest.mark.parametrize("brightness", [150, 5000])
def test_a_bright_lesion_is_no_damage(brightness):
    voxels = np.random.default_rng(0).random((24, 24, 24))
    voxels[5:7, 5:7, 5:7] = brightness
    read = read_sample(voxels, {"kind": "volumes", "shape": [24, 24, 24], "fit": "pad"})
    assert read[5, 5, 5] == read.max()


def test_a_voxel_of_no_data_does_not_flatten_a_scan_unnoticed():
    voxels = np.random.default_rng(0).random((8, 8, 8))
    voxels[0, 0, 0] = -9999
    with pytest.raises(UserError, match="from -9999"):
        read_sample(voxels, {"kind": "volumes", "shape": [8, 8, 8], "fit": "pad"})
