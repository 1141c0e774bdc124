"""Just past each limit, the command stops and names it. YAML, .npz and classes are tested elsewhere."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from cbmlib.kit.data import images
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from tests.data.inputs import write_csv
from tests.helpers import write_classes


@pytest.mark.parametrize(
    ("name", "most", "past"),
    [
        ("epochs", 100_000, 100_001),
        ("side", 4096, 4097),
        ("width", 16, 16.5),
        ("volume_shape", (512, 8, 8), (513, 8, 8)),
    ],
)
def test_a_setting_is_taken_up_to_its_limit(name, most, past):
    assert getattr(Recipe.parse({name: most}), name) == most
    with pytest.raises(UserError, match=f"{name} should be less than or equal to {np.max(most)}"):
        Recipe.parse({name: past})


@pytest.mark.parametrize(
    ("option", "most", "past", "words"),
    [
        ("seeds", "1-10000", "0-10000", "10,000"),
        ("seeds", "4294967295", "4294967296", "4,294,967,295"),
        ("sweep", {"epochs": range(1, 1001)}, {"epochs": range(1, 1002)}, "1,000"),
    ],
)
def test_seeds_and_sweeps_are_taken_up_to_their_limits(option, most, past, words):
    assert make_request("smoke", **{option: most})
    with pytest.raises(UserError, match=words):
        make_request("smoke", **{option: past})


def test_a_picture_past_the_limit_is_refused_by_its_header(tmp_path):
    for height, words in ((8_000, "truncated"), (8_001, "limit of 80,000,000 pixels")):
        (tmp_path / "a.pbm").write_bytes(f"P4 10000 {height} ".encode())
        with pytest.raises((ValueError, OSError), match=words):
            images.open_image(tmp_path / "a.pbm")


def test_a_volume_past_the_limit_is_refused_unread(tmp_path, check):
    for name in "ab":
        np.lib.format.open_memmap(tmp_path / f"{name}.npy", "w+", np.uint8, (513, 512, 512))
    listed = write_csv(tmp_path / "a.csv", "path,label", [("a.npy", 0), ("b.npy", 1)])
    assert "limit of 134,217,728 voxels" in check(listed, ok=False)


def test_a_csv_past_the_limit_is_refused_unread(tmp_path, check):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(256_000_001)
    assert "limit of 256,000,000 bytes" in check(tmp_path / "a.csv", ok=False)


def test_data_that_the_disk_cannot_hold_is_refused(tmp_path, check, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=16 * 32 * 32 * 3 - 1))
    assert "set CBM_CACHE to a larger disk" in check(write_classes(tmp_path / "data"), ok=False)
