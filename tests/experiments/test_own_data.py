"""The data that the user names is trained on, is left as it is, and stays theirs."""

import json
import shutil
import subprocess

import pytest

from cbmlib.kit import UserError, load_model
from cbmlib.kit.store.folder import Store
from tests.helpers import ROOT, design_of, picture, write_classes, write_shades

TINY = ["--regimes=conventional", "--seeds=0", "--set=epochs=1 side=8 width=0.0625"]


def trained_on(name, profile="cpu", **asked):
    conditions = design_of(name, profile, **asked).conditions
    return {condition.dataset.path or condition.dataset.name for condition in conditions}


@pytest.mark.parametrize("name", ["pspd", "table2", "figure3", "clmae", "compare"])
def test_a_folder_of_pictures_is_the_data_of_any_target(tmp_path, name):
    for layout in ("flat", "deep/by/year"):
        photos = tmp_path / layout.partition("/")[0]
        write_classes(tmp_path / layout, splits=[""], count=2)
        assert trained_on(name, data=photos) == {photos}


def test_a_folder_of_data_sets_is_still_looked_in(tmp_path):
    assert trained_on("pspd", data=tmp_path) == trained_on("pspd", data=tmp_path / "new") == {"cifar10"}
    heritage = write_classes(tmp_path / "architectural_heritage", classes="abcdefghij")
    assert trained_on("pspd", data=tmp_path) == {"cifar10"}
    assert trained_on("pspd", data=heritage) == {heritage}
    assert trained_on("table8", data=heritage) == {"architectural_heritage"}


def test_a_folder_called_like_a_built_in_set_is_still_the_users(tmp_path):
    folder = write_classes(tmp_path / "digits", splits=[""])
    assert trained_on("compare", "demo", data=folder) == trained_on("table2", "demo", data=folder) == {folder}


def test_data_that_would_be_ignored_or_written_into_is_refused(command, tmp_path):
    photos = write_classes(tmp_path / "photos")
    with pytest.raises(UserError, match="both DATA"):
        trained_on("pspd", data=photos, datasets="digits")
    before = sorted(photos.rglob("*"))
    command("run", "pspd", "--profile=smoke", "--data=photos", "--results=photos/out", status=1)
    assert sorted(photos.rglob("*")) == before


def test_a_dry_run_counts_the_files(command, tmp_path):
    write_classes(tmp_path / "photos", count=7)
    printed = command("run", "compare", "--profile=cpu", "--data=photos", "--dry-run")
    assert "14 training and 14 test samples" in printed and not (tmp_path / "results").exists()


@pytest.mark.slow
def test_models_are_kept_and_git_stages_nothing(command, tmp_path):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=tmp_path, text=True)

    photos = write_classes(tmp_path / "patients")
    before = sorted(photos.rglob("*"))
    shutil.copy(ROOT / ".gitignore", tmp_path)
    (tmp_path / "results/cpu").mkdir(parents=True)
    (tmp_path / "results/cpu/pspd.csv").write_text("committed")
    (tmp_path / "mine.yaml").write_text("experiment: {arms: [conventional]}")
    git("init", "-q")
    for target in ("pspd", "mine.yaml"):
        command("run", target, "--profile=cpu", "--data=patients", *TINY)
    assert len(list(tmp_path.glob("results/cpu/models/*"))) == 1 and sorted(photos.rglob("*")) == before
    assert "patients" in (tmp_path / "results/cpu/own/pspd.csv").read_text()
    assert git("add", "--dry-run", "results").split() == ["add", "'results/cpu/pspd.csv'"]
    assert (tmp_path / "results/cpu/pspd.csv").read_text() == "committed"

    # An earlier release wrote no .gitignore. Its records are found, and then ignored too.
    (tmp_path / "results/cpu/.gitignore").unlink()
    command("run", "table2", "--profile=cpu", "--datasets=digits", *TINY)
    staged = git("add", "--dry-run", "results/cpu/runs").splitlines()
    assert len(staged) == 1 and " patients " in command("runs")


@pytest.mark.slow
def test_renamed_classes_keep_their_runs_and_changed_pictures_do_not(command, tmp_path):
    photos = write_shades(tmp_path / "photos", classes=("cat", "dog", "fox"), count=6)
    flags = ["run", "compare", "--profile=smoke", "--data=photos", *TINY]
    command(*flags)
    for old, new in (("fox", "wolf"), ("dog", "fox"), ("cat", "dog")):
        (photos / old).rename(photos / new)
    assert "1 cached" in command(*flags)
    (model,) = tmp_path.glob("results/smoke/models/*")
    assert load_model(model).classes == ["dog", "fox", "wolf"]
    table = (tmp_path / "results/smoke/compare_classes.csv").read_text()
    assert "wolf" in table and "cat" not in table
    (record,) = Store(tmp_path / "results/smoke/runs").finished().values()
    assert record.classes == ["dog", "fox", "wolf"]

    picture(0).save(photos / "dog/0.png")
    printed = command(*flags)
    assert "0 cached" in printed and "1 stored run(s) no longer count" in printed


@pytest.mark.slow
def test_copies_of_test_pictures_are_counted_in_the_record_and_the_caption(command, tmp_path):
    photos = write_classes(tmp_path / "photos", count=6)
    for copied in sorted(photos.glob("test/cat/*"))[:2]:
        shutil.copy(copied, photos / "train/cat" / f"copy of {copied.name}")
    command("run", "table2", "--profile=smoke", "--data=photos", "--regimes=conventional", "--seeds=0")
    (record,) = tmp_path.glob("results/smoke/runs/*.json")
    details = json.loads(record.read_text())["details"]
    assert details["train_samples"] == 12 and details["left_out"] == {"training copies of test pictures": 2}
    assert "2 training copies of test pictures" in (tmp_path / "results/smoke/table2.md").read_text()
