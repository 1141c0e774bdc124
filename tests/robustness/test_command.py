import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats

from cbmlib import kit
from cbmlib.kit.robustness import cifar10c, scoring
from cbmlib.kit.robustness.shifts import SHIFTS
from cbmlib.kit.support.clock import OutOfTime
from tests.helpers import ROOT, write_shades

pytestmark = pytest.mark.slow
ROBUSTNESS = ("run", "robustness", "--profile=smoke")


def test_scores_are_paired_and_outlive_the_models(command, tmp_path):
    folder = tmp_path / "results/smoke"
    command(*ROBUSTNESS, f"--regimes=conventional,{ROOT}/docs/examples/fade.py")
    table = pd.read_csv(folder / "robustness.csv")
    assert {shift.name for shift in SHIFTS} < set(table["shift"]) and set(table.n) == {2}

    keys = [row.split() for row in table.query("shift == 'none'").runs]
    plain, faded = (
        [json.loads((folder / f"robustness/{key}.json").read_text())["accuracies"] for key in arm]
        for arm in keys
    )
    name = "noise, sigma 0.16"
    test = stats.ttest_rel([run[name] for run in faded], [run[name] for run in plain])
    (row,) = pd.read_csv(folder / "robustness_differences.csv").query("shift == @name").itertuples()
    assert (row.low, row.high) == pytest.approx(tuple(test.confidence_interval()), abs=1e-3)

    shutil.rmtree(folder / "models")
    again = command(*ROBUSTNESS, f"--regimes=conventional,{ROOT}/docs/examples/fade.py")
    assert "trained again" not in again and pd.read_csv(folder / "robustness.csv").equals(table)


def test_only_a_run_that_lacks_its_model_is_trained_again(command, tmp_path):
    command("run", "table2", "--profile=smoke", "--regimes=conventional", "--seeds=0", "--keep-models")
    command("run", "table2", "--profile=smoke", "--regimes=cbm", "--seeds=0")
    planned = command(*ROBUSTNESS, "--regimes=conventional,cbm,cutout", "--seeds=0", "--dry-run")
    assert "scores 3 model(s) on 33 shifts, and trains 1 finished run(s) again" in planned
    printed = command(*ROBUSTNESS, "--regimes=conventional,cbm", "--seeds=0")
    assert "1 finished run(s) lack their model" in printed

    damaged = next((tmp_path / "results/smoke/robustness").glob("*.json"))
    damaged.write_text(damaged.read_text()[:-40])
    assert f"{damaged.name} is damaged" in command(*ROBUSTNESS, "--regimes=conventional,cbm", status=1)


def test_a_model_that_is_trained_again_is_credited_to_the_hardware_that_did_it(command, tmp_path):
    command("run", "table2", "--profile=smoke", "--regimes=conventional", "--seeds=0")
    (record,) = tmp_path.glob("results/smoke/runs/*.json")
    here = json.loads(record.read_text())["hardware"]
    record.write_text(record.read_text().replace(here, "CPU (an earlier one)"))
    command(*ROBUSTNESS, "--regimes=conventional", "--seeds=0")
    assert set(pd.read_csv(tmp_path / "results/smoke/robustness.csv").hardware) == {here}
    assert f"on {here} in" in (tmp_path / "results/smoke/robustness.md").read_text()
    assert "an earlier one" in record.read_text()


def test_a_time_limit_stops_the_scoring_and_keeps_what_is_scored(no_workers, tmp_path, monkeypatch, capsys):
    def study():
        return kit.Study("robustness", "smoke", results=tmp_path, regimes="conventional", hours=1)

    seen = set()

    def out_of_time_at_the_second_model(model, pixels, labels):
        seen.add(model)
        if len(seen) == 2:
            raise OutOfTime
        return 0

    monkeypatch.setattr(scoring, "_count_right", out_of_time_at_the_second_model)
    assert kit.score_robustness(study()).accuracy.count() == 1
    assert "The time is up" in capsys.readouterr().out
    assert kit.score_robustness(study()).accuracy.count() == 2 and len(seen) == 3


def test_every_model_meets_the_same_disturbed_images(command, monkeypatch):
    seen = {}

    def remember(model, pixels, labels):
        seen.setdefault(model, []).append(pixels)
        torch.rand(len(seen))  # A model may draw random numbers of its own.
        return 0

    monkeypatch.setattr(scoring, "_count_right", remember)
    command(*ROBUSTNESS, "--regimes=conventional,cutout", "--seeds=0")
    first, second = seen.values()
    assert len(first) == len(SHIFTS) + 1 and all(map(torch.equal, first, second))


def test_cifar10c_is_read_by_severity_and_a_wrong_file_is_named(tmp_path):
    folder = tmp_path / "CIFAR-10-C"
    folder.mkdir()
    np.save(folder / "labels.npy", np.tile([3, 7], 5))
    np.save(folder / "fog.npy", np.arange(10, dtype=np.uint8).repeat(32 * 32 * 3).reshape(10, 32, 32, 3))
    (file,) = cifar10c.corruption_files(tmp_path)
    images, labels = cifar10c.read_severity(file, 3)
    assert images[:, 0, 0, 0].tolist() == [4, 5] and labels.tolist() == [3, 7]

    np.save(folder / "snow.npy", np.zeros((9, 32, 32, 3), np.uint8))
    with pytest.raises(kit.UserError, match="snow.npy is not"):
        cifar10c.corruption_files(tmp_path)


def write_cifar10_and_its_corruption(data, classes):
    """The benchmark's corruptions are the test set, but black at the last severity. A spare is black."""
    write_shades(data / "cifar10", classes, count=12, splits=("train", "test"))
    files = sorted((data / "cifar10/test").glob("*/*.png"))
    for file in (data / "cifar10").rglob("*.png"):
        Image.open(file).resize((32, 32)).save(file)
    images = np.stack([Image.open(file) for file in files])
    (data / "CIFAR-10-C").mkdir()
    for name in cifar10c.BENCHMARK:
        np.save(data / f"CIFAR-10-C/{name}.npy", np.concatenate([images] * 4 + [0 * images]))
    np.save(data / "CIFAR-10-C/spatter.npy", np.concatenate([0 * images] * 5))
    np.save(data / "CIFAR-10-C/labels.npy", [classes.index(file.parent.name) for file in files] * 5)
    return (
        *ROBUSTNESS,
        "--datasets=cifar10",
        f"--data={data}",
        "--regimes=conventional",
        "--seeds=0",
        "--set=test_images=120 epochs=10 learning_rate=0.02",
    )


def test_cifar10c_is_scored_like_the_test_set(command, tmp_path):
    classes = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    command(*write_cifar10_and_its_corruption(tmp_path / "data", classes))
    means = pd.read_csv(tmp_path / "results/smoke/robustness.csv").set_index("shift")["mean"]
    assert means["CIFAR-10-C fog, severity 1"] == means["CIFAR-10-C mean, severity 4"] == means["none"] > 15
    assert means["CIFAR-10-C mean, severity 5"] == 10


def test_class_folders_in_another_order_than_cifar10c_stop_before_training(command, tmp_path):
    classes = ["plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    printed = command(*write_cifar10_and_its_corruption(tmp_path / "data", classes), status=1)
    assert "name the class folders airplane, automobile" in printed
    assert not list(tmp_path.glob("results/smoke/runs/*.json"))
