"""Right results as a user meets them."""

import json

import pandas as pd
import pytest

from tests.helpers import write_classes

pytestmark = pytest.mark.slow

SMOKE = ("--profile=smoke", "--seeds=0")
ALWAYS_THE_FIRST_CLASS = """\
import torch
from cbmlib.kit import Regime
class First(Regime):
    name = "first"
    def attach(self, model):
        model.register_forward_hook(lambda layer, images, logits: logits + torch.tensor([50.0, 0]))
    def transform_loss(self, losses, logits, batch):
        return 0 * losses
"""


def test_always_saying_cancer_is_sensitive_in_a_new_and_in_a_released_record(tmp_path, command):
    write_classes(tmp_path / "scans", classes=("cancer", "healthy"))
    (tmp_path / "first.py").write_text(ALWAYS_THE_FIRST_CLASS)

    def sensitivity_and_specificity():
        command("run", "pspd", "--data=scans", "--regimes=first.py", *SMOKE)
        (table,) = tmp_path.rglob("pspd.csv")
        *_, row = pd.read_csv(table).itertuples()
        return row.sensitivity_mean, row.specificity_mean

    assert sensitivity_and_specificity() == (100, 0)
    (path,) = (path for path in tmp_path.rglob("runs/" + "?" * 20 + ".json") if '"first"' in path.read_text())
    released = json.loads(path.read_text())
    released["metrics"].update(sensitivity=0, specificity=100)
    path.write_text(json.dumps(released))
    assert sensitivity_and_specificity() == (100, 0) and json.loads(path.read_text()) == released


def test_a_curriculum_that_hides_nothing_trains_nothing(tmp_path, command):
    assert "CBM does not act" in command("run", "table2", "--set=cbm.max_ratio=0.05", *SMOKE, status=1)
    assert not list(tmp_path.rglob("runs/*.json"))


def test_an_edited_record_is_not_shown_and_its_run_is_trained_again(tmp_path, command):
    words = ("run", "table2", "--regimes=conventional", "--set=epochs=1 train_images=16", *SMOKE)
    command(*words)
    (path,) = tmp_path.rglob("runs/*.json")
    values = json.loads(path.read_text())
    path.write_text(json.dumps(values | {"metrics": values["metrics"] | {"balanced_accuracy": 990}}))
    with pytest.warns(UserWarning, match="claims balanced_accuracy 990"):
        command(*words)
    assert json.loads(path.read_text())["metrics"] == values["metrics"]
