"""A user's copies of the notebooks and of `params/`, as people edit and save them."""

from pathlib import Path

import pytest

from cbmlib.kit.analysis.published import figures
from cbmlib.kit.cli import headless, targets
from cbmlib.kit.experiments.params import load_planned_seeds, load_recipes
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.notebooks import experiment_names, find_experiment, notebook_file, notebook_parameters
from cbmlib.kit.support.errors import UserError
from tests.helpers import ROOT, design_of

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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_duplicate_that_keeps_its_experiments_name_is_the_one_that_runs(encoding, monkeypatch):
    edit(NOTEBOOK, "rivals = [", "rivals = [  # mine\\n", encoding)
    Path(NOTEBOOK).rename("notebooks/table2-Copy1.ipynb")
    run = []
    monkeypatch.setattr(headless, "execute_notebook", lambda path, *_: run.append(headless._read(path)))
    targets.run_one("table2-Copy1", {"profile": "smoke"}, None)
    assert "# mine" in str(run)


def test_names_in_a_plan_and_in_claims_ignore_letter_case():
    Path("params/plan.yaml").write_text("cpu:\nsmoke: [{datasets: [CIFAR10], arms: [CBM], seeds: [7]}]")
    Path("params/claims.yaml").write_text("a: {text: Mine, experiments: [Table2], pairs: [[cbm, cbs]]}")
    assert load_planned_seeds("smoke")[0].covers("resnet18", "cifar10", "cbm")
    assert not load_planned_seeds("cpu")
    assert design_of("table2", "smoke").experiment.claims[-1].text == "Mine"


def test_a_misspelt_profile_in_a_plan_is_refused():
    edit("params/plan.yaml", "\ncpu:", "\ncpus:")
    with pytest.raises(UserError, match="plan.yaml.*did you mean 'cpu'"):
        load_planned_seeds("cpu")


@pytest.mark.parametrize("version", ["44", '"four"', "null"])
def test_a_notebook_of_no_known_format_is_named(version):
    edit(NOTEBOOK, '"nbformat": 4', f'"nbformat": {version}')
    with pytest.raises(UserError, match="table2.ipynb is not a whole notebook"):
        targets.run_one("table2", {"profile": "smoke"}, None)


def test_a_misspelt_section_of_recipes_is_refused():
    edit("params/recipes.yaml", "\nrules:", "\nrule:")
    with pytest.raises(UserError, match="recipes.yaml.*did you mean 'rules'"):
        load_recipes()


def test_a_data_set_in_capitals_gets_its_stand_in_and_a_repeated_seed_counts_once():
    Path("params/experiments.yaml").write_text("table2: {datasets: [CIFAR100], seeds: [1, 1]}")
    first = design_of("table2", "cpu").conditions[0]
    assert (first.dataset.name, first.seeds) == ("cifar10", (1,))
