"""A user's copies of the notebooks and of `params/`, as people edit and save them."""

from pathlib import Path

import pytest

from cbmlib.kit.analysis.published import figures
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.notebooks import experiment_names, find_experiment, notebook_file, notebook_parameters
from cbmlib.kit.support.errors import UserError
from tests.helpers import ROOT

NOTEBOOK = "notebooks/table2.ipynb"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for folder in ("notebooks", "params"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path)


def edit(name, old, new, encoding="utf-8"):
    text = (ROOT / name).read_text("utf-8")
    assert old in text
    Path(name).write_text(text.replace(old, new, 1), encoding)


def read_notebook():
    parameters = notebook_parameters(notebook_file("table2"), {"data": "photos", "results": "out"})
    return experiment_names(), find_experiment("table2", make_request("smoke")), parameters


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("profile = None", r"%matplotlib inline\n!ls\nprofile = None"),
        ("rivals = [", r"%%time\n!ls\nrivals = ["),
        ("data = None", "data = Path(results)"),
    ],
)
def test_a_tagged_cell_may_hold_what_only_a_kernel_can_run(old, new):
    clean = read_notebook()
    edit(NOTEBOOK, old, new)
    Path("notebooks/._table2.ipynb").write_bytes(b"\0\5\26\7")
    assert read_notebook() == clean


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("data = None", "data = (", "tagged 'parameters', line 2: '.' was never closed"),
        ("rivals = [", r"<<<<<<< HEAD\nrivals = [", "tagged 'experiment', line 1: invalid syntax"),
        ("experiment = kit.Experiment(", "experiment = 0, kit.Experiment(", "no kit.Experiment"),
        ('"cells"', '<<<<<<< HEAD\n"cells"', "line 2.*merge conflict"),
    ],
)
def test_a_fault_in_a_notebook_is_named(old, new, words):
    edit(NOTEBOOK, old, new)
    with pytest.raises(UserError, match=f"table2.ipynb.*{words}"):
        read_notebook()


@pytest.mark.parametrize("typed", ["", "89.20 ± 0.43", "[89,20, 0,43]", "[89.20%, 0.43]"])
def test_a_mistyped_published_figure_is_named(typed):
    edit("params/published.yaml", "[89.20, 0.43]", typed)
    with pytest.raises(UserError, match="published.yaml, accuracy, resnet18, cifar10, conventional: "):
        figures("accuracy")
