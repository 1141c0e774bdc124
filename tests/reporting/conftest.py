import subprocess

import pytest

from tests.helpers import ROOT


@pytest.fixture(scope="session")
def committed(tmp_path_factory):
    """`results/cpu` from git's index, because a user's own runs rewrite the working copies."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a clone")
    copy = tmp_path_factory.mktemp("git")
    tracked = subprocess.check_output(["git", "ls-files", "results"], cwd=ROOT, text=True).split()
    subprocess.run(["git", "checkout-index", f"--prefix={copy}/", *tracked], cwd=ROOT, check=True)
    return copy / "results" / "cpu"
