"""Decoding on several cores, and a cache whose bytes have changed."""

import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

from cbmlib.kit.data import parallel, seals
from cbmlib.kit.support.errors import UserError
from tests.data import test_finding
from tests.data.test_folders import contents, load
from tests.helpers import ROOT, picture, wait_until, write_classes

forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux decodes in several processes")


def use_workers(monkeypatch):
    monkeypatch.setattr(parallel, "worker_count", lambda: 2)
    monkeypatch.setattr(parallel, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "_WORTH_WORKERS_SECONDS", 0)


@forks
@pytest.mark.slow
def test_workers_give_what_one_process_gives(tmp_path, monkeypatch):
    def decoded(folder):
        write_classes(folder / "data", count=9)
        (folder / "data/train/cat/4.png").write_bytes(b"")
        picture(99).convert("L").convert("I;16").save(folder / "data/train/dog/deep.png")
        np.savez_compressed(folder / "a.npz", **test_finding.arrays((40, 40, 3)))
        sets = [load(folder / "data", skip_unreadable=True), test_finding.load(folder / "a.npz")]
        return [(contents(dataset), dataset.warnings, dataset.reading) for dataset in sets]

    alone = decoded(tmp_path / "alone")
    use_workers(monkeypatch)
    assert decoded(tmp_path / "together") == alone
    assert os.getpid() not in parallel.map_rows(lambda _: os.getpid(), range(9), "")[1:]


def test_a_skipped_file_leaves_no_gap(tmp_path):
    root = write_classes(tmp_path / "data")
    whole = contents(load(root))
    (root / "train/cat/1a.png").write_bytes(b"")
    assert contents(load(root, skip_unreadable=True)) == whole


@forks
@pytest.mark.slow
def test_a_worker_that_dies_is_reported(monkeypatch):
    use_workers(monkeypatch)
    with pytest.raises(UserError, match="was killed"):
        parallel.map_rows(lambda row: row and os._exit(1), range(9), "")


@forks
@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_workers_end_with_it(tmp_path):
    (tmp_path / "script.py").write_text(
        "import time\nfrom cbmlib.kit.data import parallel\n"
        "parallel.worker_count = lambda: 2\nprint('started', flush=True)\n"
        "parallel.map_rows(lambda row: time.sleep(600 if row else 0.3), range(9), '')"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, env=environment
    ) as script:
        try:
            workers = wait_until(lambda: (found := psutil.Process(script.pid).children())[1:] and found)
        finally:
            script.kill()
        # The pipe closes once every process that holds it has ended.
        assert len(workers) == 2 and script.communicate(timeout=30)[0] == b"started\n"


@pytest.mark.parametrize("name", ["pixels.bin", "index.json", "seal.json"])
@pytest.mark.parametrize("always_read", [0, 2**20])
def test_a_changed_cache_is_named_moved_aside_and_rebuilt(tmp_path, capsys, monkeypatch, name, always_read):
    monkeypatch.setattr(seals, "_ALWAYS_READ_BYTES", always_read)
    first = load(root := write_classes(tmp_path / "data"))
    before, path = contents(first), first.folder / name
    status, changed = path.stat(), b"?" + path.read_bytes()[1:]
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(changed)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert contents(load(root)) == before
    (kept,) = (tmp_path / "cache/set-aside").iterdir()
    assert (kept / name).read_bytes() == changed
    assert f"{path} has changed; it is moved to {kept}" in capsys.readouterr().out


def test_a_large_cache_is_read_again_only_once_it_has_been_touched(tmp_path, monkeypatch):
    folder, read, checksum = load(root := write_classes(tmp_path / "data")).folder, [], seals._checksum
    monkeypatch.setattr(seals, "_ALWAYS_READ_BYTES", 0)
    monkeypatch.setattr(seals, "_checksum", lambda path: read.append(path.name) or checksum(path))
    load(root), os.utime(folder / "pixels.bin", (1, 1)), load(root), load(root)
    assert read == ["pixels.bin"] and not (tmp_path / "cache/set-aside").exists()
