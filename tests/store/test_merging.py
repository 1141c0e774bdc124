"""Other people's records, from folders and zips."""

import base64
import json
import shutil
import zipfile
import zlib
from pathlib import Path

import pytest

from cbmlib.kit.store import merging
from cbmlib.kit.store.folder import Store, read_record
from cbmlib.kit.store.merging import merge, zip_records
from cbmlib.kit.store.record import PausedRecord
from cbmlib.kit.support.errors import UserError

(RELEASED,) = (Path(__file__).parents[1] / "fixtures/format1").glob("*.json")


def record_of(seed, **changes):
    record = read_record(RELEASED)
    run = type(record.run)(**dict(record.run) | {"seed": seed})
    return record.model_copy(update={"run": run} | changes)


def results_with(folder, *records):
    for record in records:
        Store(folder / record.profile / "runs").save(record)
    return folder


def zip_of(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def files(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def seeds(results, profile="cpu"):
    return sorted(record.run.seed for record in Store(results / profile / "runs").finished().values())


def test_folders_and_zips_merge_and_a_second_time_changes_nothing(tmp_path):
    ours = results_with(tmp_path / "ours", record_of(0))
    folder = results_with(tmp_path / "ana", record_of(0), record_of(1), record_of(2, profile="paper"))
    archive = zip_records(results_with(tmp_path / "ben", record_of(3), record_of(4, error="diverged")), "cpu")
    first, second = merge([folder, archive], ours)
    assert first == f"{folder}: 1 added to {ours}/cpu/runs, 1 added to {ours}/paper/runs, 1 already here"
    assert second == f"{archive}: 1 added to {ours}/cpu/runs"
    assert (seeds(ours), seeds(ours, "paper")) == ([0, 1, 3], [2])
    before = files(ours)
    assert merge([folder, archive], ours) == [f"{folder}: 3 already here", f"{archive}: 1 already here"]
    assert files(ours) == before


def test_nothing_is_overwritten(tmp_path):
    ours = results_with(tmp_path / "ours", record_of(0))
    (ours / f"cpu/runs/{record_of(1).run.key}.json").write_text("{")
    theirs, before = (
        results_with(tmp_path / "theirs", record_of(0, hardware="Tesla T4"), record_of(1)),
        files(ours),
    )
    with pytest.warns(UserWarning, match="damaged"):
        summary, *reasons = merge([theirs], ours)
    assert summary.endswith("2 left out") and all("which stays" in reason for reason in reasons)
    assert files(ours) == before


def test_what_is_no_finished_record_of_this_folder_is_counted(tmp_path):
    paused = PausedRecord(run=record_of(1).run, profile="cpu", history=[{"epoch": 1}])
    theirs = results_with(tmp_path / "theirs", record_of(0), paused)
    results_with(theirs / "trials", record_of(2))
    (theirs / "cpu/robustness").mkdir()
    shutil.copy(RELEASED, theirs / "cpu/robustness")
    (line,) = merge([theirs], tmp_path / "ours")
    assert all(words in line for words in ("1 left out as unfinished", "1 left out as robustness", "trials"))
    assert seeds(tmp_path / "ours") == [0]
    assert "no records" in merge([zip_of(tmp_path / "empty.zip", {})], theirs)[0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"metrics": {"accuracy": 99.0}}, "its predictions give"),
        ({"metrics": {}}, "lacks its scores"),
        ({"profile": "../../outside"}, "a profile's name"),
        ({"profile": ".."}, "a profile's name"),
        ({"format": 99}, "upgrade"),
        ({"run": None}, "damaged"),
        ({"packed_labels": base64.b64encode(zlib.compress(bytes(50_000_000), 1)).decode()}, "damaged"),
    ],
)
def test_a_bad_record_is_named_and_the_others_are_added(tmp_path, changes, words):
    good = record_of(1)
    members = {
        f"cpu/runs/{RELEASED.name}": json.dumps(json.loads(RELEASED.read_text()) | changes),
        f"cpu\\runs\\{good.run.key}.json": good.model_dump_json(),
    }
    _, reason = merge([zip_of(tmp_path / "a.zip", members)], ours := tmp_path / "deep/down/ours")
    assert words in reason and set(files(tmp_path)) == {
        tmp_path / "a.zip",
        ours / f"cpu/runs/{good.run.key}.json",
    }


def test_a_name_in_a_zip_decides_no_place(tmp_path):
    members = {f"../../{RELEASED.name}": RELEASED.read_text(), f"{tmp_path}/x.json": "{}", "cpu/run.py": ""}
    merge([zip_of(tmp_path / "a.zip", members)], ours := tmp_path / "deep/down/ours")
    assert set(files(tmp_path)) == {tmp_path / "a.zip", ours / "cpu/runs" / RELEASED.name}


def test_limits_and_wrong_paths_stop_it_before_anything_is_added(tmp_path, monkeypatch):
    ours, good = tmp_path / "ours", results_with(tmp_path / "good", record_of(0))
    large = zip_of(tmp_path / "large.zip", {RELEASED.name: " " * 200_000})
    (tmp_path / "cut.zip").write_bytes(large.read_bytes()[:-30])
    monkeypatch.setattr(merging, "MAX_RECORD_BYTES", 100_000)
    assert "limit of 100,000 bytes" in merge([large], ours)[1]
    monkeypatch.setattr(merging, "MAX_TOTAL_BYTES", 100_000)
    for path, words in (
        (large, "past the limit"),
        (tmp_path / "cut.zip", "nor a whole zip"),
        (tmp_path / "absent", "check the path"),
        (zip_of(tmp_path / "odd.zip", {"a": ""}, zipfile.ZIP_BZIP2), "unpack it"),
    ):
        with pytest.raises(UserError, match=words):
            merge([good, path], ours)
    assert not ours.exists()


def test_an_old_record_has_its_runs_precision():
    assert read_record(RELEASED).precisions == ["fp32"]
