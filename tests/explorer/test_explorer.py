import html
import io
import re
import shlex
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import cbmlib
from cbmlib.kit import Batch, Context, UserError, read_photograph
from cbmlib.kit.cli.arguments import main
from cbmlib.kit.data.reading import read_sample
from cbmlib.kit.explorer import samples as explorer_data
from cbmlib.kit.explorer.controls import MaskExplorer
from cbmlib.kit.regimes import build_regime
from cbmlib.kit.training.augment import normalise
from tests.helpers import design_of


@pytest.fixture
def explorer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cbmlib.kit.explorer.masks.SHIPPED", tmp_path)  # As in a checkout.
    return MaskExplorer()


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def shown(explorer):
    return np.array(Image.open(io.BytesIO(explorer.picture.value)))


def upload(explorer, name, image):
    file = io.BytesIO()
    image.save(file, "PNG")
    explorer.upload.answer({"name": name, "size": file.tell(), "start": 0}, file.getvalue())


def part(explorer, name):
    return explorer._html[name].value


def printed_percentages(explorer):
    return [float(text) for text in re.findall(r">([\d.]+)</text>", part(explorer, "steps"))]


def test_the_explorer_redraws_for_every_control():
    explorer = MaskExplorer()
    pictures = {bytes(explorer.picture.value)}
    for name, value in {
        "grid": 8,
        "schedule_name": "log",
        "max_ratio": 0.9,
        "epoch": 30,
        "seed": 1,
        "masking": "uniform",
    }.items():
        explorer.controls[name].value = value
        pictures.add(bytes(explorer.picture.value))
    upload(explorer, "own.png", noise(40, 30))
    assert len(pictures | {bytes(explorer.picture.value)}) == 8
    explorer.upload.answer({"name": "notes.txt", "size": 4, "start": 0}, b"text")
    assert explorer.message.value.startswith("notes.txt: not a readable image")


def test_a_small_image_keeps_its_size_and_gets_opencv_probabilities(explorer):
    pixels = np.array(noise(32, 32))
    pixels[:, 12:] //= 4
    upload(explorer, "small", Image.fromarray(pixels))
    grey = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2GRAY)
    magnitude = np.hypot(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1))
    sums = magnitude.reshape(4, 8, 4, 8).sum((1, 3)).ravel()
    assert printed_percentages(explorer) == pytest.approx(100 * sums / sums.sum(), abs=0.051)
    assert (shown(explorer) == 128).all(-1).sum() == 6 * 8 * 8
    assert "Epoch 5 of 40: ratio 0.4, 6 of 16 patches hidden" in part(explorer, "summary")


def test_twelve_bits_in_a_16_bit_file_span_black_to_white(explorer):
    upload(
        explorer, "x-ray.png", Image.fromarray(np.linspace(0, 4095, 1024).astype(np.uint16).reshape(32, 32))
    )
    assert (explorer.sample.label, explorer.images.min(), explorer.images.max()) == ("x-ray.png", -1, 1)


def test_a_portrait_is_the_image_that_training_gets(explorer, tmp_path):
    for seed, name in enumerate(("cat", "dog")):
        save(noise(90, 300, seed), tmp_path / "my pets" / name / "0.png")
    explorer.place.enter(' "my pets" ')
    explorer.size.value = "64 px"
    for name in ("cat/0.png", "dog/0.png"):
        stored = read_sample(tmp_path / "my pets" / name, {"kind": "images", "side": 64})
        assert explorer.sample.label == name
        assert explorer.images.equal(normalise(torch.tensor(stored).movedim(-1, 0)[None], 64))
        explorer.next.click()
    assert "stretched from 90 × 300" in part(explorer, "steps")
    assert "DATA=&#x27;my pets&#x27;" in part(explorer, "code")


@pytest.mark.parametrize(
    ("place", "controls"),
    [
        ("digits", {"period": 7, "max_ratio": 0.7}),
        ("digits", {"masking": "uniform", "schedule_name": "linear_repeat_released", "period": 9}),
        ("digits", {"masking": "shifted", "schedule_name": "log", "grid": 5, "epoch": 33, "seed": 3}),
        ("synthetic_volumes", {"masking": "shifted", "grid": 3}),
        ("digits", {"masking": "recommended", "grid": 7}),
    ],
)
def test_the_python_and_the_command_give_the_mask_on_show(explorer, place, controls):
    explorer.open(place)
    for name, value in controls.items():
        explorer.controls[name].value = value
    exec(explorer.python, names := {"explorer": explorer})
    masked = names["masked"]
    assert not masked.equal(explorer.images) or names["masker"].random_count
    if place == "digits":
        assert np.abs((masked[0].movedim(0, -1).numpy() + 1) * 127.5 - shown(explorer)).max() <= 0.51

    command = html.unescape(re.search(r"make compare (.*)</pre>", part(explorer, "code"))[1])
    variables = dict(word.split("=", 1) for word in shlex.split(command))
    arm = "recommended" if controls.get("masking") == "recommended" else "cbm"
    design = design_of(
        "compare",
        "cpu",
        datasets=variables["DATASETS"],
        models=variables["MODELS"],
        regimes=arm,
        settings=variables["SET"],
    )
    condition = design.conditions[-1]
    shape = condition.kind.shape(condition.recipe)
    assert shape == masked.shape[2:]
    regime = build_regime(
        arm, condition.regimes[0].options, Context(condition.recipe, 2, 1, shape, masked.device)
    )
    regime.set_epoch(explorer.controls["epoch"].value - 1)
    generator = torch.Generator().manual_seed(names["masker"].generator.initial_seed())
    numbers = torch.rand(1, regime.random_numbers(), generator=generator)
    assert regime.transform_batch(Batch(explorer.images, None, None), numbers).images.equal(masked)


def test_without_a_makefile_the_command_is_cbms(explorer, tmp_path, monkeypatch):
    monkeypatch.setattr("cbmlib.kit.explorer.masks.SHIPPED", tmp_path / "elsewhere")
    explorer.open("digits")
    command = html.unescape(re.search(r"<pre>cbm (.*)</pre>", part(explorer, "code"))[1])
    assert main([*shlex.split(command), "--profile=smoke", "--dry-run"]) == 0


def test_each_masker_shows_different_draws(explorer):
    rows = part(explorer, "maskers").split('class="cbm-masker"')[1:]
    titles = [re.search("<b>(.*?)</b>", row)[1] for row in rows]
    assert titles == ["CBM", "Recommended", "Cutout", "Uniform", "Shifted grid"]
    ours = rows.pop(1)
    assert "Ours, not the paper's" in ours and len(set(re.findall('src="(.*?)"', ours))) > 1
    assert [len(set(re.findall('src="(.*?)"', row))) for row in rows] == [6] * 4
    assert all("38% of the pixels" in row for row in (rows[0], *rows[2:]))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_slice_shows_the_patches_that_it_cuts(explorer, tmp_path, axis):
    voxels = np.zeros((48, 56, 48), np.float32)
    voxels[3:8, 17:24, 39:45] = 1  # inside patch (0, 1, 3)
    np.save(tmp_path / "scan.npy", voxels)
    explorer.open("scan.npy")
    explorer.controls["max_ratio"].value, explorer.axis.value = 0.02, axis  # one patch of 64
    explorer.slice.value = (6, 20, 42)[axis]
    across, up = np.delete([0, 1, 3], axis)
    expected = np.zeros((4, 4))
    expected[3 - up, across] = 100
    assert printed_percentages(explorer) == expected.ravel().tolist()
    tinted = shown(explorer)[..., 0] != shown(explorer)[..., 2]
    assert (100 * tinted.reshape(4, len(tinted) // 4, 4, -1).mean((1, 3)) == expected).all()
    explorer.slice.value = 30
    assert not any(printed_percentages(explorer)) and not shown(explorer).any()


def test_an_npz_file_and_a_csv_of_images_open(explorer, tmp_path):
    pixels = np.stack([noise(28, 28, seed) for seed in range(2)])
    np.savez(tmp_path / "set.npz", train_images=pixels, train_labels=[0, 1])
    for number, image in enumerate(pixels):
        save(Image.fromarray(image), tmp_path / f"{number}.png")
    (tmp_path / "set.csv").write_text("path,label\n0.png,cat\n1.png,dog\n")
    for place, side in (("set.npz", 28), ("set.csv", 64)):
        explorer.open(place)
        assert (explorer.message.value, explorer.images.shape) == ("", (1, 3, side, side))
        assert f"DATA={place}" in part(explorer, "code")

    (tmp_path / "sets").mkdir()
    shutil.copy(tmp_path / "set.npz", tmp_path / "sets/one.npz")
    explorer.open("sets")
    assert explorer.source.value == "sets/one.npz"
    shutil.copy(tmp_path / "set.npz", tmp_path / "sets/two.npz")
    explorer.open("sets")
    assert "holds 2 .npz or CSV files" in explorer.message.value


def test_stepping_passes_a_broken_file_and_reaches_every_sample(explorer, tmp_path):
    save(noise(20, 20), tmp_path / "mixed/<i>a.png")
    (tmp_path / "mixed/b.png").write_text("text")
    explorer.open("mixed")
    assert "&lt;i&gt;a.png" in part(explorer, "summary")
    explorer.next.click()
    explorer.controls["grid"].value = 8
    assert explorer.message.value == "b.png: not a readable image; step to another sample"
    explorer.next.click()
    assert explorer.message.value == "" and "of 64 patches" in part(explorer, "summary")
    explorer.source.value = "Digits"
    explorer.previous.click()
    assert "1,797 of 1,797" in part(explorer, "summary") and len(explorer.sample.options) <= 100


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("phtos", "phtos: no such folder, file or data set. A relative path starts in"),
        ("x" * 300, "no such folder"),
        ("empty", "no image or scan found"),
        ("notes.txt", "no image or scan found"),
        ("CIFAR-10", "the explorer downloads nothing"),
        ("voc", "is for detection"),
        ("many", "more than 2 files"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(explorer, tmp_path, monkeypatch, place, message):
    monkeypatch.setattr(explorer_data, "MAX_FILES", 2)
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("text")
    for number in range(3):
        save(noise(8, 8), tmp_path / f"many/{number}.png")
    before = bytes(explorer.picture.value)
    explorer.open(place)
    assert message in explorer.message.value and "\n" not in explorer.message.value
    assert bytes(explorer.picture.value) == before and explorer.source.value == "Photographs"
    explorer.controls["seed"].value = 1
    assert message in explorer.message.value and bytes(explorer.picture.value) != before
    explorer.next.click()
    assert explorer.message.value == ""


def test_an_upload_with_a_piece_missing_is_refused(explorer):
    noise(20, 20).save(file := io.BytesIO(), "PNG")
    content = file.getvalue()

    def send(*starts):
        for start in starts:
            piece = {"name": "a.png", "size": len(content), "start": start}
            explorer.upload.answer(piece, content[start : start + 500])

    send(0, 1000)
    assert "did not arrive whole" in explorer.message.value
    send(0, 500, 1000)
    assert (explorer.message.value, explorer.sample.label) == ("", "a.png")


def test_the_recommended_masker_is_shown_with_its_own_schedule(explorer):
    explorer.controls["masking"].value = "recommended"
    assert "cbmlib.recommended(epochs=40" in part(explorer, "code") and "cbm." not in explorer.settings
    ratios = cbmlib.recommended(40).ratios
    for epoch in (1, 40):
        explorer.controls["epoch"].value = epoch
        assert f"ratio {round(ratios[epoch - 1], 3):g}," in part(explorer, "summary")


def test_a_schedule_that_hides_next_to_nothing_is_shown_plainly(explorer):
    explorer.controls["schedule_name"].value = "exp"
    assert "ratio 0, 0 of 16 patches" in part(explorer, "summary")
    explorer.controls["max_ratio"].value = 0.05
    assert "hides none of 16 patches" in part(explorer, "schedule") and explorer.message.value == ""


def test_no_scan_is_shown_under_the_name_of_an_unreadable_one(explorer, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(8, 8, 8)))
    (tmp_path / "b.npy").write_text("text")
    explorer.open(".")
    explorer.next.click()
    explorer.slice.value = 3
    assert explorer.message.value.startswith("b.npy: ") and "cannot be shown" in part(explorer, "summary")
    assert explorer._drawing.layout.display == "none"
    with pytest.raises(UserError, match="b.npy"):
        explorer.images  # noqa: B018
    explorer.previous.click()
    assert explorer.message.value == "" and explorer._drawing.layout.display is None


def test_any_class_position_or_name_can_be_reached(explorer):
    from sklearn.datasets import load_digits

    explorer.open("digits")
    explorer.go_to.enter("1,500")
    assert "1,500 of 1,797" in part(explorer, "summary")
    explorer.class_name.value = "seven"
    explorer.previous.click()
    sevens = (load_digits().target == 7).sum()
    assert f"{sevens} of {sevens}" in part(explorer, "summary") and explorer.sample.label.startswith(
        "seven: "
    )
    explorer.go_to.enter("zebra")
    assert f"a position from 1 to {sevens}" in explorer.message.value
    explorer.source.value = "Photographs"
    explorer.go_to.enter("temp")
    assert explorer.sample.label == "Temple"


def test_folders_and_uploads_of_one_name_stay_apart(explorer, tmp_path):
    places = ["a/set/train", "b/set/train"]
    for side, place in zip((20, 30), places, strict=True):
        save(noise(side, side), tmp_path / place / "0.png")
        upload(explorer, "image.png", noise(side, side))
    assert [name for name, _ in explorer.sample.options[-2:]] == ["image.png", "image.png (2)"]
    for place in places * 2:
        explorer.open(place)
    assert [label for label in explorer.source.options if "train" in label] == ["set/train", "set/train (2)"]
    explorer.source.value = "set/train"
    assert explorer.images.shape[-1] == 20


def test_a_redraw_uses_one_thread_and_gives_the_others_back(explorer):
    threads = []
    explorer.picture.observe(lambda _: threads.append(torch.get_num_threads()), "value")
    torch.set_num_threads(2)
    try:
        explorer.controls["seed"].value = 1
        assert (threads, torch.get_num_threads()) == ([1], 2)
    finally:
        torch.set_num_threads(1)


def test_a_notebooks_bad_argument_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_text("text")
    for call, message in [
        (lambda: MaskExplorer(epochs=0), "epochs should be greater than 0"),
        (lambda: MaskExplorer(data=tmp_path / "dta"), "data: there is no folder"),
        (lambda: read_photograph(tmp_path / "broken.jpg"), "photograph: .*broken.jpg: not a readable image"),
        (lambda: read_photograph("Flour"), "No such file.*Grace Hopper, Flower, Temple"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def test_it_finds_the_files_that_training_finds(explorer, tmp_path):
    for number in range(20):
        save(noise(20, 20, number), tmp_path / f"store/cat/{number:04}.png")
    (tmp_path / "linked").mkdir(), (tmp_path / "linked/cat").symlink_to(tmp_path / "store/cat")
    explorer.open("linked")
    explorer.go_to.enter("0017")
    assert explorer.sample.label == "cat/0017.png"

    save(noise(20, 20), tmp_path / "scans/preview.png")
    np.save(tmp_path / "scans/head.npy", np.random.default_rng(0).random((8, 8, 8)))
    explorer.open("scans")
    assert explorer.sample.label == "head.npy"


def test_a_white_logo_on_a_transparent_ground_is_said_to_be_blank(explorer):
    logo = Image.new("RGBA", (32, 32))
    logo.paste("white", (8, 8, 20, 20))
    upload(explorer, "logo.png", logo)
    assert "white on a transparent ground" in part(explorer, "steps")
