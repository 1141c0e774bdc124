"""Importing a name loads only what it needs. import-linter's contracts in pyproject.toml hold the layers."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
import torch

def loaded():
    return {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names

with_torch_alone = loaded()
import cbmlib
assert loaded() - with_torch_alone == {"cbmlib"}
from cbmlib.kit import Batch, Context, Regime, Settings
assert not {"pandas", "matplotlib", "papermill", "timm", "scipy", "sklearn"} & loaded()
from cbmlib.kit import Study
assert not {"papermill", "timm", "ultralytics", "transformers"} & loaded()
from cbmlib.kit import *
assert not {"ultralytics", "transformers"} & loaded()
"""


@pytest.mark.slow
def test_a_name_loads_only_what_it_needs():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
