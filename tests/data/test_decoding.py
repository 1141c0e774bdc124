"""Decoding on several cores, and a cache whose bytes have changed."""

import os
import socket
import subprocess
import threading

import numpy as np
import psutil
import pytest

from cbmlib.kit.data import cache, decoding
from tests.data import test_finding
from tests.data.test_folders import contents, load
from tests.helpers import picture, write_classes


def use_threads(monkeypatch):
    monkeypatch.setattr(decoding, "cpu_count", lambda: 2)
    monkeypatch.setattr(decoding, "_WORTH_A_THREAD_SECONDS", 0)


def test_threads_give_what_one_gives(tmp_path, monkeypatch):
    def decoded(folder):
        write_classes(folder / "data", count=9)
        (folder / "data/train/cat/4.png").write_bytes(b"")
        picture(99).convert("L").convert("I;16").save(folder / "data/train/dog/deep.png")
        arrays = test_finding.arrays((40, 40, 3), [("train", 40), ("test", 10)])
        np.savez_compressed(folder / "a.npz", **arrays)
        sets = [load(folder / "data", skip_unreadable=True), test_finding.load(folder / "a.npz")]
        return [(contents(dataset), dataset.warnings, dataset.reading) for dataset in sets]

    alone = decoded(tmp_path / "alone")
    use_threads(monkeypatch)
    assert decoded(tmp_path / "together") == alone


def test_the_work_is_shared_but_starts_no_process_that_a_kill_could_leave(monkeypatch):
    use_threads(monkeypatch)
    before = set(psutil.Process().children())
    seen = list(
        decoding.map_in_order(
            lambda job: (job, threading.get_ident(), set(psutil.Process().children())), range(20), "", False
        )
    )
    jobs, threads, children = zip(*seen, strict=True)
    assert jobs == tuple(range(20)) and len(set(threads)) > 1 and set.union(*children) <= before


def test_a_skipped_file_leaves_no_gap(tmp_path):
    root = write_classes(tmp_path / "data")
    whole = contents(load(root))
    (root / "train/cat/1a.png").write_bytes(b"")
    assert contents(load(root, skip_unreadable=True)) == whole


@pytest.mark.parametrize("name", ["pixels.bin", "index.json", "seal.json"])
@pytest.mark.parametrize("always_read", [0, 2**20])
def test_a_changed_cache_is_named_and_rebuilt(tmp_path, capsys, monkeypatch, name, always_read):
    monkeypatch.setattr(cache, "_ALWAYS_READ_BYTES", always_read)
    first = load(root := write_classes(tmp_path / "data"))
    before, path = contents(first), first.folder / name
    status, changed = path.stat(), b"?" + path.read_bytes()[1:]
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(changed)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert contents(load(root)) == before
    assert f"{path.parent} has changed, and is rebuilt" in capsys.readouterr().out


def test_git_stages_nothing_of_the_cache(tmp_path):
    load(write_classes(tmp_path / "data"))
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    staged = subprocess.check_output(["git", "add", "--dry-run", "."], cwd=tmp_path, text=True)
    assert "data/train/cat/0.png" in staged and "cache" not in staged


def test_what_a_killed_command_left_half_built_is_removed(tmp_path):
    folder = load(root := write_classes(tmp_path / "data")).folder
    (left := folder.with_name(f"{folder.name}@{socket.gethostname()}@{2**30}")).mkdir()
    (elsewhere := folder.with_name(f"{folder.name}@another-machine@1")).mkdir()
    load(root)
    assert not left.exists() and elsewhere.exists()
