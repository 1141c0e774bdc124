"""What nbval cannot say of the notebooks."""

import ast
import json
import re
from collections import Counter

import pytest

from cbmlib.kit.experiments.params import load_experiments
from tests.helpers import ROOT

NOTEBOOKS = {path.stem: json.loads(path.read_text())["cells"] for path in ROOT.glob("notebooks/*.ipynb")}


def code(cells):
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


@pytest.mark.parametrize("name", [n for n, e in load_experiments().items() if n in NOTEBOOKS and e.datasets])
def test_a_notebook_shows_the_experiment_that_make_runs(name):
    shown = {
        line.targets[0].id: ast.literal_eval(line.value) for line in ast.parse(code(NOTEBOOKS[name])[0]).body
    }
    experiment = load_experiments()[name]
    assert (shown["models"], shown["datasets"]) == (list(experiment.models), list(experiment.datasets))
    assert shown.get("regimes", shown.get("points")) == list(
        experiment.sweep.values if experiment.sweep else experiment.arms
    )


def test_each_notebook_keeps_a_checked_output_and_imports_public_names():
    for name, cells in NOTEBOOKS.items():
        checked = [c for c in cells if c.get("outputs") and "NBVAL_CHECK_OUTPUT" in "".join(c["source"])]
        assert checked or name == "explore_masks", name  # Its output is a picture.
        assert not re.search(r"cbmlib\.kit\.", "\n".join(code(cells))), name


def test_most_of_the_notebooks_code_is_their_own():
    lines = [
        [text for line in "\n".join(code(cells)).splitlines() if (text := line.partition("#")[0].strip())]
        for cells in NOTEBOOKS.values()
    ]
    counts = Counter(line for own in lines for line in set(own))
    assert sum(counts[line] >= 10 for own in lines for line in own) < 0.5 * sum(map(len, lines))
