import os

import pytest
import torch
from hypothesis import settings

from cbmlib.data import download

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

NEEDS = {
    "gpu": (torch.cuda.is_available(), "no CUDA GPU"),
    "slurm": (os.environ.get("CBM_TEST_SLURM"), "run `make slurm-test`"),
    "hub": (os.environ.get("CBM_TEST_HUB"), "set CBM_TEST_HUB=1 to download models"),
    "real_data": (os.environ.get("CBM_TEST_DATA"), "set CBM_TEST_DATA to a folder with the real data sets"),
}


def pytest_runtest_setup(item):
    for marker, (available, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and not available:
            pytest.skip(reason)


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No test inherits make's variables, or downloads a data set from anywhere but loopback."""
    for name in [name for name in os.environ if name.startswith(("CBM_MAKE", "CBM_CACHE", "MAKE"))]:
        monkeypatch.delenv(name)
    urlopen = download.urllib.request.urlopen

    def loopback_only(url, **keywords):
        assert url.startswith("http://127.0.0.1:")
        return urlopen(url, **keywords)

    monkeypatch.setattr(download.urllib.request, "urlopen", loopback_only)
