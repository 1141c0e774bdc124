"""A kept model is checked by content. The fixture, with its answers, was written by release 31053ff."""

import csv
import io
import shutil

import pytest
import safetensors.torch

from cbmlib.kit.inference.model_file import (
    check_model_file,
    read_description,
    read_model_file,
    rename_classes,
    write_model_file,
)
from cbmlib.kit.inference.saved import load_model
from cbmlib.kit.support.errors import UserError
from tests.helpers import ROOT, picture, predict_csv

RELEASED = ROOT / "tests/fixtures/kept_model"
KEY = read_description(RELEASED / "model.safetensors").key


@pytest.fixture(params=["released", "present"])
def kept(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = shutil.copyfile(RELEASED / "model.safetensors", tmp_path / f"{KEY}.safetensors")
    if request.param == "present":
        write_model_file(path, *read_model_file(path))
    return path


def answers(path):
    for seed in range(3):
        picture(seed).save(f"{seed}.png")
    return labels_and_probabilities(predict_csv(path, ["0.png", "1.png", "2.png"]))


def labels_and_probabilities(text):
    rows = list(csv.DictReader(io.StringIO(text)))
    return [row["label"] for row in rows], [float(row["probability"]) for row in rows]


def test_a_model_answers_as_in_the_release_and_takes_new_class_names(kept):
    labels, probabilities = labels_and_probabilities((RELEASED / "answers.csv").read_text())
    check_model_file(kept, KEY)
    assert answers(kept) == (labels, pytest.approx(probabilities, abs=1e-4))

    before = kept.read_bytes()
    rename_classes(kept, ["cat", "dog", "fox"])
    assert kept.read_bytes() == before
    rename_classes(kept, ["dog", "fox", "wolf"])
    check_model_file(kept, KEY)
    renamed = [{"cat": "dog", "dog": "fox", "fox": "wolf"}[label] for label in labels]
    assert answers(kept) == (renamed, pytest.approx(probabilities, abs=1e-4))
    with pytest.raises(UserError, match="has 3 classes, not 2"):
        rename_classes(kept, ["dog", "fox"])


def test_a_half_zeroed_file_is_refused_and_not_made_good_by_renaming(kept):
    content = kept.read_bytes()
    half = len(content) // 2
    kept.write_bytes(content[:half].ljust(len(content), b"\0"))
    for use in (load_model, lambda p: check_model_file(p, KEY), lambda p: rename_classes(p, ["a", "b", "c"])):
        with pytest.raises(UserError, match="damaged"):
            use(kept)


@pytest.mark.parametrize("kept", ["present"], indirect=True)
def test_one_changed_bit_or_class_name_is_noticed(kept):
    content = kept.read_bytes()
    for changed in (content[:-4] + bytes([content[-4] ^ 1]) + content[-3:], content.replace(b"fox", b"fix")):
        kept.write_bytes(changed)
        with pytest.raises(UserError, match="damaged"):
            load_model(kept)


def test_another_runs_file_or_a_stub_is_refused(kept):
    other = "0" * 20
    with pytest.raises(UserError, match=f"the model of run {KEY}, not of {other}"):
        check_model_file(kept, other)
    with pytest.raises(UserError, match=f"the model of run {KEY}, not of {other}"):
        load_model(shutil.copyfile(kept, f"{other}.safetensors"))
    assert load_model(shutil.copyfile(kept, "my model.safetensors")).classes == ["cat", "dog", "fox"]

    with safetensors.safe_open(kept, "pt") as file:
        description_alone = safetensors.torch.save({}, file.metadata())
    for stub in (b"", b"version https://git-lfs.github.com/spec/v1\n", description_alone):
        kept.write_bytes(stub)
        with pytest.raises(UserError, match="not a whole|damaged"):
            check_model_file(kept, KEY)
