"""CBM in ultralytics: `model.train(..., trainer=CBMTrainer)`."""

from typing import Any

from cbmlib.kit.detection.curriculum import CurriculumTrainer


class CBMTrainer(CurriculumTrainer):
    """CBM with the paper's settings for detection."""

    regime_options = {"cbm": {"grid": 16, "max_ratio": 0.3}}


def cbm_trainer(**options: Any) -> type[CurriculumTrainer]:
    """Return `CBMTrainer` with other options, such as `max_ratio=0.5` or `schedule="linear"`."""
    return type(
        "CBMTrainer", (CBMTrainer,), {"regime_options": {"cbm": CBMTrainer.regime_options["cbm"] | options}}
    )
