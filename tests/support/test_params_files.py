import pytest

from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.support.errors import UserError
from tests.helpers import design_of

CLEAN = "epochs: 10\nweight_decay: 5e-4\noptimizer: adamw\nseeds: [3]\ncbm:\n  grid: 8\n  schedule: linear\n"


def conditions(name="table2", profile="paper", **arguments):
    return design_of(name, profile, **arguments).conditions


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper().encode(),
        CLEAN.replace("10", '"10"').replace("5e-4", "'5e-4'").replace("8", '"8"').encode(),
        CLEAN.replace("10", "010").replace("cbm:\n  grid", "cbm.grid").replace("  sch", "cbm.sch").encode(),
    ],
)
def test_a_params_file_reads_the_same_however_it_is_saved(tmp_path, raw):
    (tmp_path / "own.yaml").write_bytes(raw)
    condition = conditions(params=tmp_path / "own.yaml", regimes="CBM")[0]
    assert (condition.recipe.epochs, condition.recipe.weight_decay, condition.recipe.optimizer) == (
        10,
        0.0005,
        "adamw",
    )
    assert (condition.regimes[0].options["grid"], condition.regimes[0].options["schedule"]) == (8, "linear")
    assert make_request("paper", params=tmp_path / "own.yaml").seeds == [3]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("epochs: 1\nEpochs: 2", "line 2: 'epochs' is given twice"),
        ("cbm.grid: 2\ncbm: {grid: 4}", "'cbm.grid' is given twice"),
        ("epoch: 3", "did you mean 'epochs'"),
        ("max_ratio: 0.3", "did you mean 'cbm.max_ratio'"),
        ("cbm: {gird: 3}", "did you mean 'cbm.grid'"),
        ("epochs: 2.5", "epochs should be a valid integer"),
        ("epochs: yes", "epochs should not be true or false"),
        ("learning_rate: 0,1", "learning_rate should be a valid number"),
        ("optimizer: adamx", "did you mean 'adamax'"),
        ("cbm:\n\tgrid: 3", "indent with spaces"),
        ("epochs: !!python/name:len", "could not determine a constructor"),
    ],
)
def test_a_fault_is_one_line_that_names_the_file(tmp_path, text, words):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"own\.yaml.*{words}") as error:
        conditions(params=tmp_path / "own.yaml")
    assert "\n" not in str(error.value)
