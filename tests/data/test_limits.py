from cbmlib.kit.data import images, npz, source, volumes
from cbmlib.kit.experiments import request
from cbmlib.kit.support import settings, text
from tests.helpers import ROOT


def test_the_manual_states_every_limit():
    table = (ROOT / "docs/data.md").read_text().partition("## Limits")[2].replace(", ", " ").split()
    modules = (images, npz, source, volumes, request, settings, text)
    limits = {
        name: value for module in modules for name, value in vars(module).items() if name.startswith("MAX_")
    }
    assert len(limits) > 10 and not [name for name, value in limits.items() if f"{value:,}" not in table]
