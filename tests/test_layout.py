"""What import-linter's contracts in pyproject.toml cannot say."""

import ast
import subprocess
import sys

import pytest

from tests.helpers import ROOT

LIBRARY = [path for path in (ROOT / "cbmlib").glob("*.py") if path.stem != "_moved"]


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return plain + [node.module for node in nodes if isinstance(node, ast.ImportFrom)]


def test_the_top_level_is_the_thin_library():
    assert 3 <= len([path for path in LIBRARY if not path.stem.startswith("_")]) <= 6
    assert sum(len(path.read_text().splitlines()) for path in (ROOT / "cbmlib").glob("*.py")) < 800
    folders = {path.parent.name for path in (ROOT / "cbmlib").glob("*/__init__.py")}
    assert folders == {"integrations", "kit"}


def test_the_library_imports_torch_and_itself():
    tops = {name.partition(".")[0] for path in LIBRARY for name in imports(path)}
    assert tops - sys.stdlib_module_names == {"torch", "cbmlib"}


def test_the_tests_mirror_the_kit():
    packages = {path.parent.name for path in (ROOT / "cbmlib/kit").glob("*/__init__.py")}
    assert len(packages) > 5 and packages <= {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}


@pytest.mark.slow
def test_a_name_of_the_kit_loads_only_what_it_needs():
    script = """
import sys
from cbmlib.kit import Batch, Context, Regime, Settings
assert not {"pandas", "matplotlib", "papermill", "timm", "scipy", "sklearn"} & set(sys.modules)
from cbmlib.kit import Study
assert not {"pandas", "matplotlib", "papermill", "timm", "ultralytics", "transformers"} & set(sys.modules)
from cbmlib.kit import *
assert not {"ultralytics", "transformers"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
