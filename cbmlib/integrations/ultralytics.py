"""Masking in ultralytics: `model.train(..., trainer=CBMTrainer)`."""

import json
from collections.abc import Mapping
from copy import copy
from typing import Any

from torch import Tensor, nn
from ultralytics.models.yolo.classify import ClassificationTrainer
from ultralytics.models.yolo.segment import SegmentationTrainer
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils import DEFAULT_CFG
from ultralytics.utils.torch_utils import unwrap_model

from cbmlib.integrations._options import PUBLISHED, Options, as_plain, complete_options, resumed_options
from cbmlib.integrations._statistics import CleanStatistics
from cbmlib.kit.detection.curriculum import Curriculum, CurriculumTrainer
from cbmlib.kit.regimes import Regime
from cbmlib.kit.regimes.cbm import CBM
from cbmlib.kit.support.errors import UserError

# A checkpoint keeps CBM's options among its arguments, under this name. ultralytics' own trainers refuse
# an argument that they do not know by printing its name, so they cannot resume the run without CBM.
_STORED = "This run uses CBM. Resume it with trainer=CBMTrainer, from cbmlib.integrations.ultralytics"
_PUBLISHED_FOR_DETECTION = {**PUBLISHED, "grid": 16, "max_ratio": 0.3}
# Models whose task is an ordinary one, but which need another trainer. By how their head's name begins.
_OWN_TRAINERS = {
    "RTDETR": ("RT-DETR", "RTDETRTrainer"),
    "World": ("YOLO-World", "WorldTrainer"),
    "YOLOE": ("YOLOE", "YOLOETrainer"),
}


class _Masking(Curriculum):
    """Masks the training batches, keeps the options in the checkpoint, and hands over clean statistics."""

    args: Any
    cbm_options: Mapping[str, Any] = {}  # Those given to `cbm_trainer`.
    published: Mapping[str, Any] = _PUBLISHED_FOR_DETECTION
    _statistics: CleanStatistics | None = None

    def check_resume(self, overrides: dict[str, Any]) -> None:
        """ultralytics calls this as it builds any trainer, and replaces `args` with a checkpoint's."""
        super().check_resume(overrides)
        given = {**self.regime_options.get("cbm", {}), **self.cbm_options}
        stored = vars(self.args).pop(_STORED, None)
        if not self.resume:
            self._options = complete_options(given, self.published)
        elif stored is None:
            self._options = resumed_options(given, None, self.published)
        else:  # Version 0.3 stored only some options; the others were the paper's.
            self._options = resumed_options(given, complete_options(json.loads(stored)), self.published)

    def save_model(self) -> Any:
        arguments = self.args
        self.args = copy(arguments)
        setattr(self.args, _STORED, json.dumps(self._options))
        try:
            return super().save_model()
        finally:
            self.args = arguments

    def get_model(self, cfg: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if cfg is not None and not _joins_another_trainer(type(self)):
            _refuse_model_with_own_trainer(cfg if isinstance(cfg, dict) else yaml_model_load(cfg))
        return super().get_model(cfg, *arguments, **keywords)

    def build_regimes(self) -> list[Regime]:
        options = _regime_options(self._options)
        listed = options["schedule"]
        epochs = self.regime_context().recipe.epochs
        if self.args.time and isinstance(listed, list):  # Its last ratio holds for as long as time remains.
            options["schedule"] = [listed[min(epoch, len(listed) - 1)] for epoch in range(epochs)]
        self.regime_options = {**self.regime_options, "cbm": options}
        self._planned_epochs = self.epochs
        return super().build_regimes()

    def start_regimes(self) -> None:
        if self.epochs != self._planned_epochs:  # Under `time=`, ultralytics estimates them after each epoch.
            self.regimes = self.build_regimes()
        if self.epoch == self.start_epoch:
            self._begin()
        if self._statistics is not None:
            self._statistics.start_epoch()
        super().start_regimes()

    def _begin(self) -> None:
        regime = next(regime for regime in self.regimes if isinstance(regime, CBM))
        if not any(regime.ratios):
            return
        if reason := regime.idle_reason():
            raise UserError(f"{reason}: raise max_ratio, grid or the number of epochs")
        if self._options["refresh_statistics"]:
            self._statistics = CleanStatistics()

    def apply_regimes(self, batch: dict[str, Any]) -> dict[str, Any]:
        if self._statistics is not None:
            self._statistics.offer(batch)
            self._statistics.note_step(_network(self.model))
        return super().apply_regimes(batch)

    def run_callbacks(self, event: str) -> None:
        if event == "on_train_epoch_end":  # What is validated and saved next is the moving average.
            self._refresh()
        super().run_callbacks(event)

    def train(self) -> None:
        try:
            super().train()
        except KeyboardInterrupt:  # In a notebook, the model is used after that.
            self._refresh()
            raise
        finally:
            self._statistics = None

    def _refresh(self) -> None:
        if self._statistics is not None:
            networks = [_network(self.ema.ema), _network(self.model)]
            self._statistics.refresh(networks, lambda network, batch: network(batch))


class CBMSegmentationTrainer(_Masking, SegmentationTrainer):
    """Masking for segmentation. The target masks stay whole."""


class CBMClassificationTrainer(_Masking, ClassificationTrainer):
    """Masking for classification."""

    published = PUBLISHED

    def shown_targets(self, batch: dict[str, Any]) -> Tensor:
        targets: Tensor = batch["cls"]
        return targets


class CBMTrainer(_Masking, CurriculumTrainer):
    """The recommended masker for detection. For another task it gives that task's trainer."""

    def __new__(
        cls, cfg: Any = DEFAULT_CFG, overrides: Any = None, _callbacks: Any = None, *_: Any, **__: Any
    ) -> Any:
        task = (overrides or {}).get("task") or "detect"
        if task == "detect" or _joins_another_trainer(cls):
            return super().__new__(cls)
        if task not in _TRAINERS:
            raise UserError(f"CBMTrainer trains the tasks {', '.join(_TRAINERS)}, and this model's is {task}")
        made_by_user = cls.__module__ != __name__
        if made_by_user:
            raise UserError(f"{cls.__name__} trains detectors; derive it from {_TRAINERS[task].__name__}")
        return _with_options(_TRAINERS[task], cls.cbm_options)(cfg, overrides, _callbacks)


_TRAINERS: dict[str, type[_Masking]] = {
    "detect": CBMTrainer,
    "segment": CBMSegmentationTrainer,
    "classify": CBMClassificationTrainer,
}


def cbm_trainer(**options: Any) -> type[CBMTrainer]:
    """Return `CBMTrainer` with the options of `CBMCallback`, such as `as_published=True` or `max_ratio`."""
    given = {name: as_plain(value) for name, value in options.items()}
    CBM.Options.parse(_regime_options(complete_options(given)))  # A wrong option is refused now.
    trainer: type[CBMTrainer] = _with_options(CBMTrainer, given)
    return trainer


def _with_options(trainer: Any, options: Mapping[str, Any]) -> Any:
    """ultralytics builds the trainer itself, and sends its class to each GPU's process. So that has them."""

    class CBMTrainerWithOptions(trainer):
        cbm_options = options

    return CBMTrainerWithOptions


def _regime_options(options: Options) -> Options:
    return {name: value for name, value in options.items() if name not in ("fit_grid", "refresh_statistics")}


def _joins_another_trainer(kind: type) -> bool:
    """Whether a user's class has one of ultralytics' trainers as a base, besides one of ours."""
    our_bases = next(base for base in kind.__mro__ if base in _TRAINERS.values()).__mro__
    return any(base.__module__.startswith("ultralytics.") and base not in our_bases for base in kind.__mro__)


def _refuse_model_with_own_trainer(description: Mapping[str, Any]) -> None:
    _, _, head, _ = description["head"][-1]
    for beginning, (family, trainer) in _OWN_TRAINERS.items():
        if head.startswith(beginning):
            raise UserError(
                f"{family} needs a trainer of its own. Join the two, as in "
                f"`class Masked(CBMTrainer, {trainer}): pass`, and give trainer=Masked"
            )


def _network(model: nn.Module) -> nn.Module:
    """Return the model without the wrappers for several GPUs, compiling and distillation."""
    network = unwrap_model(model)
    student: nn.Module = getattr(network, "student_model", network)
    return student
