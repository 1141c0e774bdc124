import csv
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from cbmlib.kit.cli.arguments import main
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.inference.model_file import read_description
from cbmlib.kit.inference.predicting import write_predictions
from cbmlib.kit.inference.saved import load_model, save_model
from cbmlib.kit.regimes import REGISTRY, load_regime_file
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.task_kinds import task_kind
from cbmlib.kit.training.augment import normalise
from tests.helpers import ROOT, picture, predict_csv, task, write_classes

pytestmark = pytest.mark.slow


def kept(folder, a_task):
    outcome, path = task_kind(a_task.recipe.model).train(a_task), folder / "model.safetensors"
    save_model(path, outcome, a_task)
    return path, outcome


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@torch.no_grad()
def scored_logits(model, a_task):
    split = Dataset(a_task.data).splits_for(a_task.recipe)[1]
    pixels = torch.from_numpy(split.read(np.arange(len(split)))).movedim(-1, 1)
    return model(normalise(pixels, a_task.recipe.side))


def assert_same_answers(path, outcome, a_task, **arguments):
    loaded = load_model(path, **arguments)
    assert not loaded.training and loaded.classes == outcome.classes
    assert torch.equal(scored_logits(loaded, a_task), scored_logits(outcome.model.eval(), a_task))
    return loaded


def rewritten(path, change):
    with safetensors.safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["cbmlib"])
    description["format"] = 1  # which has no checksum
    change(description)
    other = path.with_name("changed.safetensors")
    safetensors.torch.save_file(safetensors.torch.load_file(path), other, {"cbmlib": json.dumps(description)})
    return other


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("photos"), classes=("=cat", 'dog, "big"', "żubr"), count=7)


def own_task(folder, photos, arm="conventional", settings="", **arguments):
    return task(folder, arm, f"side=12 {settings}", "compare", data=photos, **arguments)


@pytest.fixture(scope="module")
def plain(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("plain")
    return kept(folder, own_task(folder, photos))[0]


@pytest.mark.parametrize(
    ("arm", "lasting"),
    [("lscl+lerac+efficienttrain+both", []), ("pspd", []), ("cbs+pspd", ["cbs"])],
)
def test_files_are_predicted_as_the_run_scored_them(tmp_path, photos, arm, lasting):
    a_task = own_task(tmp_path, photos, arm, "cbs.decay=0.99")
    path, outcome = kept(tmp_path, a_task)
    loaded = assert_same_answers(path, outcome, a_task)
    assert [regime.name for regime in loaded.description.regimes] == lasting

    dataset, found = (
        Dataset(a_task.data),
        {row["path"]: row for row in rows(predict_csv(path, [photos / "test"]))},
    )
    files = [photos / dataset.names[row] for row in dataset.splits_for(a_task.recipe)[1].rows]
    assert len(found) == len(files) == 21
    labels = [found[str(file)]["label"].lstrip("'") for file in files]
    assert labels == [outcome.classes[i] for i in scored_logits(outcome.model, a_task).argmax(1)]
    right = [label == file.parent.name for label, file in zip(labels, files, strict=True)]
    assert loaded.description.metrics["accuracy"] == pytest.approx(100 * np.mean(right))
    wanted = scored_logits(outcome.model, a_task).softmax(1).amax(1).tolist()
    assert [float(found[str(file)]["probability"]) for file in files] == pytest.approx(wanted, abs=1e-5)
    with Image.open(files[0]) as image:
        assert loaded(loaded.preprocess(image)[None]).softmax(1).max().item() == pytest.approx(
            wanted[0], abs=1e-5
        )


def test_a_model_trained_on_masks_carries_its_own_scores_and_not_the_records(tmp_path, photos):
    a_task = own_task(tmp_path, photos, "cbm", "refresh_statistics=false evaluate_on=test")
    path, outcome = kept(tmp_path, a_task)
    loaded = load_model(path)
    labels = torch.from_numpy(outcome.labels)
    loss = torch.nn.functional.cross_entropy(scored_logits(loaded, a_task), labels).item()
    assert loaded.description.metrics["nll"] == pytest.approx(loss, rel=1e-5)
    assert outcome.metrics["nll"] != pytest.approx(loss, rel=1e-3)


def test_a_picture_takes_the_way_through_the_size_at_which_its_set_is_stored(tmp_path):
    write_classes(tmp_path / "data" / "cifar10")
    a_task = task(tmp_path, settings="side=40 epochs=1", datasets="cifar10", data=tmp_path / "data")
    path, outcome = kept(tmp_path, a_task)
    found = [float(row["probability"]) for row in rows(predict_csv(path, [tmp_path / "data/cifar10/test"]))]
    assert sorted(found) == pytest.approx(
        sorted(scored_logits(outcome.model, a_task).softmax(1).amax(1).tolist()), abs=2e-6
    )


def test_volumes_are_read_and_predicted_as_in_the_run(tmp_path, capsys):
    import nibabel

    lines, random = ["path,label,split"], np.random.default_rng(0)
    for number in range(12):
        split = "test" if number < 4 else "train"
        (tmp_path / split).mkdir(exist_ok=True)
        voxels = random.normal(size=(9, 10, 11))
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / split / f"{number}.nii")
        lines.append(f"{split}/{number}.nii,{'ab'[number % 2]},{split}")
    (tmp_path / "scans.csv").write_text("\n".join(lines))
    a_task = task(tmp_path, "cbs", "epochs=1", "pspd", data=tmp_path / "scans.csv")
    path, outcome = kept(tmp_path, a_task)
    assert_same_answers(path, outcome, a_task)
    found = [float(row["probability"]) for row in rows(predict_csv(path, [tmp_path / "test"]))]
    assert sorted(found) == pytest.approx(
        sorted(scored_logits(outcome.model, a_task).softmax(1).amax(1).tolist()), abs=2e-6
    )

    nibabel.Nifti1Image(voxels, None).to_filename(tmp_path / "unoriented.nii")
    found, messages = predicted(capsys, path, tmp_path / "unoriented.nii")
    assert not found and "orientation" in messages and "error:" in messages
    # A released model does not know its training scans' orientation, and so can only warn.
    released = rewritten(path, lambda description: description["preprocessing"].pop("geometry"))
    found, messages = predicted(capsys, released, tmp_path / "unoriented.nii")
    assert len(found) == 1 and "warning: 1 file(s) have no orientation" in messages


@pytest.mark.parametrize(("shape", "dtype"), [((9, 9), "u2"), ((9, 9, 3), "u1"), ((9, 9, 9), "u1")])
def test_an_npz_is_predicted_as_the_run_scored_it(tmp_path, shape, dtype):
    random, file = np.random.default_rng(0), tmp_path / "set.npz"
    arrays = {
        f"{split}_images": random.integers(0, 4000, (6, *shape)).astype(dtype) for split in ("train", "test")
    }
    np.savez(file, **arrays, train_labels=np.arange(6) % 2, test_labels=np.arange(6) % 2)
    a_task = task(tmp_path, settings="epochs=1", name="pspd", data=file)
    path, outcome = kept(tmp_path, a_task)
    dataset, found = Dataset(a_task.data), rows(predict_csv(path, [f"{file}:test_images"]))
    names = [f"{file}:{dataset.names[row]}" for row in dataset.splits_for(a_task.recipe)[1].rows]
    wanted = dict(zip(names, scored_logits(outcome.model, a_task).softmax(1).amax(1).tolist(), strict=True))
    assert {row["path"]: float(row["probability"]) for row in found} == pytest.approx(wanted, abs=2e-6)
    assert len(rows(predict_csv(path, [file]))) == 12
    np.savez(three := tmp_path / "three.npz", test_images=arrays["test_images"][:3])
    assert len(rows(predict_csv(path, [three]))) == 3

    np.savez(new := tmp_path / "new.npz", ages=np.arange(3), one=arrays["test_images"][0])
    with pytest.raises(UserError, match=r"1 problem\n.*new.npz:ages: this model takes"):
        write_predictions(path, [new], output := io.StringIO())
    assert float(rows(output.getvalue())[0]["probability"]) == pytest.approx(
        float(found[0]["probability"]), abs=2e-6
    )
    with pytest.raises(UserError, match="did you mean 'test_images'"):
        predict_csv(path, [f"{file}:test_image"])


def test_a_picture_in_memory_is_read_as_its_file_is(tmp_path, plain):
    loaded, exif = load_model(plain), Image.Exif()
    exif[274] = 6
    picture(1).save(tmp_path / "turned.jpg", exif=exif)
    picture(2, "P").save(tmp_path / "palette.png", transparency=0)
    Image.fromarray(np.arange(256, dtype=np.uint16).reshape(16, 16) * 250).save(tmp_path / "deep.png")
    for file in tmp_path.iterdir():
        with Image.open(file) as image:
            assert torch.equal(loaded.preprocess(image), loaded.preprocess(file)), file.name


def test_a_timm_model_needs_no_original_weights_and_loads_in_timm_alone(tmp_path, photos):
    import timm

    torch.save(timm.create_model("resnet10t").state_dict(), weights := tmp_path / "own.pth")
    a_task = own_task(tmp_path, photos, settings=f"weights={weights} epochs=1", models="resnet10t")
    path, outcome = kept(tmp_path, a_task)
    weights.unlink()
    loaded = assert_same_answers(path, outcome, a_task)
    architecture, images = loaded.description.architecture, torch.rand(2, 3, 12, 12)
    assert architecture.mean == (0.485, 0.456, 0.406)
    alone = timm.create_model(architecture.name, num_classes=3, checkpoint_path=str(path)).eval()
    mean, std = (torch.tensor(values)[:, None, None] for values in (architecture.mean, architecture.std))
    torch.testing.assert_close(alone((images - mean) / std), loaded(2 * images - 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("normalisation", ["half", "pretrained"])
def test_a_transformers_model_keeps_its_shape_and_normalisation(tmp_path, photos, normalisation):
    from transformers import CvtConfig, CvtForImageClassification

    shape = CvtConfig(embed_dim=[8, 8, 12], num_heads=[1, 1, 2], depth=[1, 2, 3])
    CvtForImageClassification(shape).save_pretrained(tmp_path / "cvt")
    settings = f"weights={tmp_path / 'cvt'} epochs=1 normalisation={normalisation}"
    a_task = own_task(tmp_path, photos, settings=settings, models="cvt13")
    path, outcome = kept(tmp_path, a_task)
    (tmp_path / "cvt").rename(tmp_path / "gone")
    loaded = assert_same_answers(path, outcome, a_task)
    alone = CvtForImageClassification(
        CvtConfig(**loaded.description.architecture.config, num_labels=3)
    ).eval()
    alone.load_state_dict(safetensors.torch.load_file(path))
    mean, std = {"half": ([0.5], [0.5]), "pretrained": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])}[
        normalisation
    ]
    images = torch.rand(2, 3, 12, 12)
    wanted = alone((images - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]).logits
    torch.testing.assert_close(loaded(2 * images - 1), wanted)

    fetching = rewritten(
        path, lambda d: d["architecture"]["config"].update(attn_implementation="some/kernel")
    )
    torch.testing.assert_close(load_model(fetching)(2 * images - 1), wanted)


_OWN_REGIME = """
import torch
from cbmlib.kit import Regime

class Tilt(Regime):
    name = "tilt"
    seen = 0

    def __init__(self, options, context):
        super().__init__(options, context)
        self.declared = torch.zeros(())

    def state(self):
        return {{"declared": self.declared}}

    def attach(self, model):
        model.register_forward_hook(lambda module, inputs, logits: logits * (1 + self.{source}))

    def set_epoch(self, epoch):
        self.epoch = epoch

    def transform_batch(self, batch, noise):
        self.seen += 1
        self.declared += 1
        return batch
"""


@pytest.fixture
def own_regime(tmp_path, photos):
    def make(source):
        (file := tmp_path / "tilt.py").write_text(_OWN_REGIME.format(source=source))
        load_regime_file(file)
        return file, replace(own_task(tmp_path, photos), regimes={"tilt": {}})

    yield make
    REGISTRY.pop("tilt", None)


def test_a_users_hook_comes_back_only_from_a_file_that_the_user_names(tmp_path, own_regime):
    file, a_task = own_regime("epoch + self.declared")
    path, outcome = kept(tmp_path, a_task)
    del REGISTRY["tilt"]
    with pytest.raises(UserError, match="'tilt' is still at work.*regime_files"):
        load_model(path)
    assert_same_answers(path, outcome, a_task, regime_files=[file])


def test_a_hook_that_cannot_be_rebuilt_is_never_dropped_silently(tmp_path, own_regime):
    with pytest.warns(UserWarning, match="not what the regime 'tilt' left"):
        path, _ = kept(tmp_path, own_regime("seen")[1])
    with pytest.raises(UserError, match="not what the regime 'tilt' left"):
        load_model(path)


def test_unreadable_files_are_named_after_the_others_are_written(tmp_path, plain, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture(1).save("=1+1.png")
    picture(1, "RGBA").save("same, with alpha.PNG")
    (tmp_path / "broken.jpg").write_bytes(b"not a picture")
    (tmp_path / "notes.txt").write_text("ignored")
    output = io.StringIO()
    with pytest.raises(UserError, match="1 problem\n  broken.jpg: not a readable image"):
        write_predictions(plain, ["."], output)
    first, second = rows(output.getvalue())
    assert (first["path"], second["path"]) == ("'=1+1.png", "same, with alpha.PNG")
    assert first["probability"] == second["probability"]
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="absent.png: no such file(.|\n)*empty: no images"):
        predict_csv(plain, ["absent.png", "empty"])


def predicted(capsys, model, *paths):
    """Return the rows that `cbm predict` prints, and its messages."""
    capsys.readouterr()
    status = main(["predict", str(model), *map(str, paths)])
    printed = capsys.readouterr()
    assert status == ("error:" in printed.err)
    return rows(printed.out), printed.err


def test_the_command_gives_one_picture_one_row_however_it_is_held(tmp_path, plain, capsys):
    pixels, folder = np.array(picture(5)), tmp_path / "new"
    folder.mkdir()
    Image.fromarray(pixels).save(folder / "carriage\rreturn.png")
    for dtype in ("int64", "int32", "uint16"):
        np.savez(folder / f"{dtype}.npz", pixels.astype(dtype))
    np.savez(folder / "channels first.npz", pixels.transpose(2, 0, 1))
    np.save(folder / "batch of one.npy", pixels.transpose(2, 0, 1)[None])
    for name in ("a.heic", "b.HEIC", "c.dcm", "notes.txt"):
        (folder / name).write_bytes(b"other")

    found, messages = predicted(capsys, plain, folder)
    assert len(found) == 6 and found[1]["path"] == str(folder / "carriage\rreturn.png")
    assert len({(row["label"], round(float(row["probability"]), 5)) for row in found}) == 1
    assert "3 of its 9 files cannot be read (2 .heic, 1 .dcm)" in messages and "error:" in messages
    (folder / "a.heic").unlink(), (folder / "b.HEIC").unlink()
    messages = predicted(capsys, plain, folder)[1]
    assert "(1 .dcm), such as c.dcm" in messages and "error:" not in messages

    loaded = load_model(plain)
    for held in (pixels.astype("int64"), torch.tensor(pixels).movedim(-1, 0)):
        assert torch.equal(loaded.preprocess(held), loaded.preprocess(picture(5)))
    with pytest.raises(UserError, match="outside"):
        loaded.preprocess(pixels.astype("float32") - 1000)


def test_the_command_refuses_a_stack_as_training_does(tmp_path, plain, capsys):
    picture(1).save(tmp_path / "stack.tif", save_all=True, append_images=[picture(2)])
    picture(1).save(tmp_path / "page.tif")
    found, messages = predicted(capsys, plain, tmp_path)
    assert [row["path"] for row in found] == [str(tmp_path / "page.tif")]
    assert "stack.tif: a stack of 2 pages" in messages and "error:" in messages


def test_a_file_that_is_no_kept_model_says_what_it_is(tmp_path, plain):
    (cut := tmp_path / "cut.safetensors").write_bytes(plain.read_bytes()[:-9])
    safetensors.torch.save_file({"weight": torch.ones(1)}, bare := tmp_path / "bare.safetensors")
    for path, message in ((tmp_path / "absent", "no such file"), (cut, "not a whole"), (bare, "no classes")):
        with pytest.raises(UserError, match=message):
            load_model(path)
    for change, message in (
        (lambda d: d.update(format=99), "newer cbmlib"),
        (lambda d: d.pop("classes"), "damaged"),
        (lambda d: d["preprocessing"].pop("side"), "damaged"),
        (lambda d: d["classes"].pop(), "does not fit resnet18"),
        (lambda d: d["recipe"].update(model="hf-hub:someone/model"), "unknown model"),
    ):
        with pytest.raises(UserError, match=message):
            load_model(rewritten(plain, change))


def test_the_manuals_ways_of_loading_agree(tmp_path, monkeypatch, no_workers):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL):
        exec(block.replace('seeds="0"', 'seeds="0", settings="epochs=1 train_images=32"'), names)
    torch.testing.assert_close(names["alone"], names["logits"], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(names["exported"](names["example"]), names["model"](names["example"]))


def test_a_model_is_trained_and_kept_as_the_released_manual_showed(tmp_path, monkeypatch):
    from cbmlib.kit import Study, save_model, train

    monkeypatch.chdir(tmp_path)
    study = Study("table2", profile="smoke", regimes="cbm", seeds="0", settings="epochs=1 train_images=32")
    a_task = next(iter(study.jobs.values()))[0].task()
    save_model(tmp_path / "model.safetensors", train(a_task), a_task)
    model = load_model("model.safetensors")
    assert model(model.preprocess(picture(0))[None]).shape == (1, 10)


# Last, since importing ultralytics changes Pillow until the module ends.
def test_a_detector_comes_back_with_its_blur_and_gives_boxes(tmp_path, ultralytics_offline, monkeypatch):
    from cbmlib.kit.models import detectors

    # Fine-tuning from 80 classes makes the head wider than that of a new detector.
    torch.save({"model": detectors.build("yolov5n", 80)}, weights := tmp_path / "coco.pt")
    a_task = task(tmp_path, "cbs", f"epochs=1 train_images=4 pretrained=true weights={weights}", "table3")
    path, outcome = kept(tmp_path, a_task)
    loaded, images = load_model(path), torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        torch.testing.assert_close(loaded(images)[0], outcome.model.eval()(images)[0])
    assert [regime.name for regime in read_description(path).regimes] == ["cbs"]
    picture(0).resize((200, 100)).save(file := tmp_path / "wide.png")
    assert [row["label"] for row in rows(predict_csv(path, [file]))] == [""]

    # A box of 16 x 8 about the middle of the letterboxed picture, of the second class.
    box = torch.tensor([32.0, 32, 16, 8, 0, 0.9, 0]).reshape(1, 7, 1)
    monkeypatch.setattr(type(loaded), "forward", lambda self, samples: (box,))
    (row,) = rows(predict_csv(path, [file]))
    assert list(row.values())[1:] == [outcome.classes[1], "0.9", "75", "37.5", "125", "62.5"]
