"""CBM in ultralytics: `model.train(..., trainer=CBMTrainer)`."""

import json
from collections.abc import Mapping
from copy import copy
from functools import cache
from typing import Any

from torch import Tensor
from ultralytics.models.yolo.classify import ClassificationTrainer
from ultralytics.models.yolo.segment import SegmentationTrainer
from ultralytics.utils import DEFAULT_CFG, LOGGER

from cbmlib.kit.detection.curriculum import Curriculum, CurriculumTrainer
from cbmlib.kit.regimes.cbm import CBM
from cbmlib.kit.support.errors import UserError

# A checkpoint keeps CBM's options among its arguments, under this name. ultralytics' own trainers refuse
# an argument that they do not know by printing its name, so they cannot resume the run without CBM.
_STORED = "This run uses CBM. Resume it with trainer=CBMTrainer, from cbmlib.integrations.ultralytics"
_PAPER_DETECTION = {"grid": 16, "max_ratio": 0.3}
_PAPER_CLASSIFICATION = {"grid": 4, "max_ratio": 0.4}


class _Masking(Curriculum):
    """Keeps CBM's options in the checkpoint, and its schedule as long as the run."""

    args: Any
    chosen_options: Mapping[str, Any] = {}  # By `cbm_trainer`.

    def check_resume(self, overrides: dict[str, Any]) -> None:
        super().check_resume(overrides)
        if (text := vars(self.args).pop(_STORED, None)) is None:
            return
        stored, own = json.loads(text), self.regime_options.get("cbm")
        chosen = {} if own is _PAPER_DETECTION or own is _PAPER_CLASSIFICATION else self.chosen_options or own
        options = stored | json.loads(_as_text(chosen or {}))
        if CBM.Options.parse(options) != CBM.Options.parse(stored):
            LOGGER.warning(f"CBM began this run with {stored}, and goes on with {options}")
        self.regime_options = {**self.regime_options, "cbm": options}

    def save_model(self) -> Any:
        arguments, self.args = self.args, copy(self.args)
        setattr(self.args, _STORED, _as_text(self.regime_options.get("cbm", {})))
        try:
            return super().save_model()
        finally:
            self.args = arguments

    def start_regimes(self) -> None:
        for position, regime in enumerate(self.regimes):
            if not isinstance(regime, CBM):
                continue
            options: Any = regime.options
            # Under `time=`, ultralytics estimates the number of epochs anew after each one.
            if regime.context.recipe.epochs != self.epochs and isinstance(options.schedule, str):
                self.regimes[position] = CBM(options, self.regime_context())
            if self.epoch == self.start_epoch and (reason := regime.idle_reason()):
                LOGGER.warning(f"CBM does nothing in this run: {reason}")
        super().start_regimes()


class CBMSegmentationTrainer(_Masking, SegmentationTrainer):
    """CBM with the paper's settings for detection. The target masks stay whole."""

    regime_options = {"cbm": _PAPER_DETECTION}


class CBMClassificationTrainer(_Masking, ClassificationTrainer):
    """CBM with the paper's settings for classification."""

    regime_options = {"cbm": _PAPER_CLASSIFICATION}

    def shown_targets(self, batch: dict[str, Any]) -> Tensor:
        targets: Tensor = batch["cls"]
        return targets


class CBMTrainer(_Masking, CurriculumTrainer):
    """CBM with the paper's settings for detection. For another task it gives that task's trainer."""

    regime_options = {"cbm": _PAPER_DETECTION}

    def __new__(
        cls, cfg: Any = DEFAULT_CFG, overrides: Any = None, _callbacks: Any = None, *_: Any, **__: Any
    ) -> Any:
        task = isinstance(overrides, Mapping) and overrides.get("task") or "detect"
        # A user's class may join this one to another task's trainer.
        added = set(cls.__mro__) - set(CBMTrainer.__mro__)
        if task == "detect" or any(base.__module__.startswith("ultralytics.") for base in added):
            return super().__new__(cls)
        if task not in _TRAINERS:
            raise UserError(f"CBMTrainer trains the tasks {', '.join(_TRAINERS)}, and this model's is {task}")
        if cls is not CBMTrainer and "chosen_options" not in vars(cls):
            raise UserError(f"{cls.__name__} trains detectors; derive it from {_TRAINERS[task].__name__}")
        return _trainer(task, _as_text(cls.chosen_options))(cfg, overrides, _callbacks)


_TRAINERS: dict[str, type[_Masking]] = {
    "detect": CBMTrainer,
    "segment": CBMSegmentationTrainer,
    "classify": CBMClassificationTrainer,
}


def cbm_trainer(**options: Any) -> type[CurriculumTrainer]:
    """Return `CBMTrainer` with other options, such as `max_ratio=0.5` or `schedule="linear"`."""
    text = _as_text(options)
    CBM.Options.parse(json.loads(text))
    trainer: type[CurriculumTrainer] = _trainer("detect", text)
    return trainer


def _as_text(options: Mapping[str, Any]) -> str:
    return json.dumps(dict(options), sort_keys=True, default=lambda array: array.tolist())


@cache
def _trainer(task: str, text: str) -> Any:
    base, options = _TRAINERS[task], json.loads(text)
    if not options:
        return base
    members = {
        "chosen_options": options,
        "regime_options": {"cbm": {**base.regime_options["cbm"], **options}},
    }
    # The name spells the options, so that another process, such as a GPU's, can import the class by it.
    return type(f"CBMTrainer_{task}_{text.encode().hex()}", (base,), members | {"__module__": __name__})


def __getattr__(name: str) -> Any:
    match name.split("_"):
        case ["CBMTrainer", task, spelt] if task in _TRAINERS:
            return _trainer(task, bytes.fromhex(spelt).decode())
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
