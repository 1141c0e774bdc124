"""A curriculum that would do nothing stops the command before training."""

import numpy as np
import pytest

from cbmlib.kit.support.errors import UserError
from tests.helpers import jobs_of, study


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"settings": "cbm.max_ratio=0.05"}, "CBM does not act.* none of 16 patches"),
        ({"regimes": "cutout", "settings": "cutout.size=1"}, "leaves no hole"),
        ({"regimes": "cbm+pspd", "settings": "epochs=1"}, "PSPD does not act"),
        ({"profile": "cpu", "settings": "epochs=1"}, "EfficientTrain does not act"),
        ({"regimes": "cbm", "sweep": "cbm.max_ratio=0,0.01"}, "CBM does not act"),
    ],
)
def test_an_idle_arm_is_refused(tmp_path, arguments, reason):
    with pytest.raises(UserError, match=f"{reason}.* remove it from REGIMES"):
        study(tmp_path, **arguments)


@pytest.mark.parametrize(
    "arguments", [{"regimes": "cbm", "sweep": "cbm.max_ratio=0,0.4"}, {"settings": "epochs=1"}]
)
def test_a_zero_point_and_a_smoke_test_are_named_and_run(tmp_path, capsys, arguments):
    study(tmp_path, **arguments).plan()
    assert "does not act" in capsys.readouterr().out


def test_lscl_is_refused_where_no_class_is_like_another(tmp_path):
    np.save(tmp_path / "unlike.npy", np.eye(10))
    with pytest.raises(UserError, match="LSCL does not act: no class"):
        jobs_of(study(tmp_path, regimes="lscl", settings=f"similarity_file={tmp_path / 'unlike.npy'}"))
