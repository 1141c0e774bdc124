"""What nbval cannot say of the notebooks."""

import inspect
import json
import re

import pytest

from cbmlib import kit
from cbmlib.kit.experiments.params import load_experiments
from cbmlib.kit.experiments.running import stoppable
from cbmlib.kit.reporting.display import reworded
from tests.helpers import ROOT, write_classes

NOTEBOOKS = {path.stem: json.loads(path.read_text())["cells"] for path in ROOT.glob("notebooks/*.ipynb")}
TRAINING = [name for name in NOTEBOOKS if name in ("experiment", *load_experiments())]


def run_cells(name, until="nothing", **edits):
    """Run a notebook as a user does who has edited its parameters."""
    names = {}
    for cell in NOTEBOOKS[name]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names.update(edits)
        if until in names:
            break
    return names


@pytest.mark.parametrize("name", TRAINING)
def test_every_option_reaches_the_study(name, monkeypatch):
    class Study:
        def __init__(self, experiment, **options):
            self.options = options

        def plan(self):
            pass

    monkeypatch.setattr(kit, "Study", Study)
    options = {option: f"my {option}" for option in inspect.signature(kit.make_request).parameters}
    assert options.keys() <= run_cells(name, until="force").keys()
    assert options.items() <= run_cells(name, until="study", **options)["study"].options.items()


@pytest.mark.parametrize("name", ["compare", "figure6"])
def test_a_dry_run_in_a_notebook_trains_and_writes_nothing(name, tmp_path, capsys):
    run_cells(name, dry_run=True, results=tmp_path / "results", data=write_classes(tmp_path / "photos"))
    assert "This was a dry run" in capsys.readouterr().out and not (tmp_path / "results").exists()


def test_skip_unreadable_in_a_notebook_is_honoured(tmp_path):
    edits = {"results": tmp_path / "results", "data": write_classes(tmp_path / "photos")}
    (tmp_path / "photos/train/cat/bad.png").touch()
    with pytest.raises(kit.UserError, match="bad.png"):
        run_cells("compare", until="study", **edits)
    assert run_cells("compare", until="study", skip_unreadable=True, **edits)["study"].missing()


def test_a_notebook_gets_advice_in_its_own_words(monkeypatch):
    monkeypatch.setattr("cbmlib.kit.reporting.display.is_run_by_hand", lambda: True)
    advice = "2 of 3 runs are not finished; `make table2 PROFILE=cpu` goes on with them. Add SEEDS."
    assert reworded(advice).endswith("; running the notebook again goes on with them. Add `seeds`.")
    error = kit.UserError("set DATA to /my/DATA/x, or use PROFILE=cpu, FORCE=1 (--force) or SET")
    assert error._render_traceback_() == [
        'set `data` to /my/DATA/x, or use `profile = "cpu"`, `force = True` or `settings`'
    ]
    with pytest.raises(KeyboardInterrupt) as stopped, stoppable():
        raise KeyboardInterrupt
    (line,) = stopped.value._render_traceback_()
    assert "The runs are saved" in line


def test_each_notebook_keeps_a_checked_output_and_imports_public_names():
    for name, cells in NOTEBOOKS.items():
        checked = [c for c in cells if c.get("outputs") and "NBVAL_CHECK_OUTPUT" in "".join(c["source"])]
        assert checked or name == "explore_masks", name  # Its output is a picture.
        assert not re.search(r"cbmlib\.kit\.", json.dumps([cell["source"] for cell in cells])), name
