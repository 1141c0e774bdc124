import gc
import os
import socket
import subprocess

import matplotlib
import pytest
import torch
from hypothesis import settings
from PIL import Image

from cbmlib.kit.cli import arguments
from cbmlib.kit.detection.offline import keep_ultralytics_offline
from cbmlib.kit.executors.job import execute
from cbmlib.kit.regimes import REGISTRY
from tests.helpers import ROOT

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
gc.set_threshold(100_000)  # As in the command: with so many libraries loaded, each collection is slow.

NEEDS = {
    "gpu": (torch.cuda.is_available(), "no CUDA GPU"),
    "slurm": (os.environ.get("CBM_TEST_SLURM"), "run `make slurm-test`"),
    "long": (os.environ.get("CBM_TEST_LONG"), "set CBM_TEST_LONG=1"),
    "hub": (os.environ.get("CBM_TEST_HUB"), "set CBM_TEST_HUB=1 to download models"),
    "real_data": (os.environ.get("CBM_TEST_DATA"), "set CBM_TEST_DATA to a folder with the real data sets"),
}


def pytest_runtest_setup(item):
    for marker, (available, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and not available:
            pytest.skip(reason)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, request):
    """No test inherits make's variables, or looks up a host other than loopback."""
    for name in list(os.environ):
        if name.startswith(("CBM_MAKE", "CBM_CACHE", "MAKE")):
            monkeypatch.delenv(name)
    if request.node.get_closest_marker("hub"):
        return
    getaddrinfo = socket.getaddrinfo

    def loopback_only(host, *arguments, **keywords):
        assert host in ("127.0.0.1", "localhost", "::1", None), f"a network call to {host}"
        return getaddrinfo(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(scope="module")
def ultralytics_offline(tmp_path_factory):
    """Import it offline, and afterwards undo what its import does to other libraries."""
    import cv2

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((Image, "open"), (torch, "save"), (cv2, "imread"), (cv2, "imwrite")):
            patch.setattr(owner, name, getattr(owner, name))
        environment = dict(os.environ)
        keep_ultralytics_offline(tmp_path_factory.mktemp("settings"))
        import ultralytics.models.yolo  # noqa: F401

        yield
        os.environ.clear()
        os.environ.update(environment)


@pytest.fixture(autouse=True)
def own_regimes_forgotten():
    known = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(known)


@pytest.fixture
def no_workers(monkeypatch):
    """Train in this process, which spares a worker's imports."""

    def run_locally(jobs, store, workers, progress=None):
        errors = {job.run.key: execute(job, store)[1] for job in jobs}
        return {key: error for key, error in errors.items() if error}

    monkeypatch.setattr("cbmlib.kit.experiments.running.run_locally", run_locally)
    monkeypatch.setattr("cbmlib.kit.cli.rerun.run_locally", run_locally)


@pytest.fixture
def no_pictures(monkeypatch):
    """Plots are made, but not rendered, which is most of their time."""
    monkeypatch.setattr("cbmlib.kit.reporting.saving.save_figure", lambda *_: None)
    monkeypatch.setattr("cbmlib.kit.report.save_figure", lambda *_: None)
    monkeypatch.setattr("cbmlib.kit.study.preview", lambda study: {})
    with matplotlib.rc_context():
        yield


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, no_workers, no_pictures):
    """Run `cbm` in `tmp_path` and return what it printed.

    The notebook's cells and the runs stay in this process, which spares their imports.
    """
    from cbmlib.kit.cli import headless
    from cbmlib.kit.report import run_cells

    monkeypatch.setattr(headless, "execute_notebook", lambda source, _, flags, *__: run_cells(source, flags))
    monkeypatch.setenv("CBM_HEADLESS", "1")
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        capsys.readouterr()
        ended = arguments.main([str(word) for word in words])
        printed = "".join(capsys.readouterr())
        assert ended == status, printed
        return printed

    return run


@pytest.fixture(scope="session")
def committed(tmp_path_factory):
    """`results/cpu` from git's index, because a user's own runs rewrite the working copies."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a clone")
    copy = tmp_path_factory.mktemp("git")
    tracked = subprocess.check_output(["git", "ls-files", "results"], cwd=ROOT, text=True).split()
    subprocess.run(["git", "checkout-index", f"--prefix={copy}/", *tracked], cwd=ROOT, check=True)
    return copy / "results" / "cpu"
