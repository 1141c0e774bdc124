import os
import socket

import pytest
import torch
from hypothesis import settings
from PIL import Image

from cbmlib.kit.detection.offline import keep_ultralytics_offline
from cbmlib.kit.regimes import REGISTRY

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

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
    for name in [
        name for name in os.environ if name.startswith(("CBM_MAKE", "CBM_CACHE", "CBM_COMMAND", "MAKE"))
    ]:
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
