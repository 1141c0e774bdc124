import pytest

from cbmlib.kit.regimes import REGISTRY


@pytest.fixture(autouse=True)
def registry_restored():
    before = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(before)
