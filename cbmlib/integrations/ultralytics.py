"""Masking in ultralytics: `model.train(..., trainer=CBMTrainer)`."""

import json
import math
from collections.abc import Mapping
from copy import copy
from typing import Any

from torch import nn
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.models.yolo import classify, detect, segment
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils import DEFAULT_CFG
from ultralytics.utils.torch_utils import unwrap_model

from cbmlib.integrations._curriculum import PUBLISHED, Curriculum

# A checkpoint keeps CBM's options among its arguments, under this name. ultralytics' own trainers refuse
# an argument that they do not know by printing its name, so they cannot resume the run without CBM.
_STORED = "This run uses CBM. Resume it with trainer=CBMTrainer, from cbmlib.integrations.ultralytics"
_MOST_EPOCHS = 100_000  # Under `time=`, ultralytics may estimate any number.
# Models whose task is an ordinary one, but which need another trainer. By how their head's name begins.
_OWN_TRAINERS = {
    "RTDETR": ("RT-DETR", "RTDETRTrainer"),
    "World": ("YOLO-World", "WorldTrainer"),
    "YOLOE": ("YOLOE", "YOLOETrainer"),
}


class _Masking(BaseTrainer):
    """Masks the training batches, keeps the options in the checkpoint, and hands over clean statistics."""

    args: Any
    cbm_options: Mapping[str, Any] = {}  # Those given to `cbm_trainer`.
    published: Mapping[str, Any] = {**PUBLISHED, "grid": 16, "max_ratio": 0.3}

    def check_resume(self, overrides: dict[str, Any]) -> None:
        """ultralytics calls this as it builds any trainer, and replaces `args` with a checkpoint's."""
        super().check_resume(overrides)
        self._cbm = Curriculum(**self.cbm_options)
        self._cbm._published = self.published
        stored = vars(self.args).pop(_STORED, None)
        self._cbm._settle(bool(self.resume), stored and json.loads(stored))

    def save_model(self) -> Any:
        arguments = self.args
        self.args = copy(arguments)
        setattr(self.args, _STORED, json.dumps(self._cbm.options))
        try:
            return super().save_model()
        finally:
            self.args = arguments

    def get_model(self, cfg: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if cfg is not None and not _joins_another_trainer(type(self)):
            _refuse_model_with_own_trainer(cfg if isinstance(cfg, dict) else yaml_model_load(cfg))
        return super().get_model(cfg, *arguments, **keywords)

    def run_callbacks(self, event: str) -> None:
        if event == "on_train_epoch_start":
            # Under `time=`, the epochs are estimated after each one, and a list holds its last ratio.
            listed = self._cbm.options.get("schedule")
            epochs = (
                len(listed) if self.args.time and isinstance(listed, list) else min(self.epochs, _MOST_EPOCHS)
            )
            if self.epoch == self.start_epoch:
                self._cbm._begin(self.model, epochs, math.inf)
            self._cbm._build_masker(epochs)
            self._cbm._advance(self.epoch, 0)
        if event == "on_train_epoch_end":  # What is validated and saved next is the moving average.
            self._refresh()
        super().run_callbacks(event)

    def preprocess_batch(self, batch: Any) -> Any:
        batch = super().preprocess_batch(batch)
        if self._cbm._position < 0:  # Calibrating a quantised model comes before the training.
            return batch
        if self._cbm._statistics is not None:
            self._cbm._statistics.offer(batch)
            self._cbm._statistics.note_step(_network(self.model))
        return {**batch, "img": self._cbm._mask_images(batch["img"])}

    def train(self) -> None:
        try:
            super().train()
        except KeyboardInterrupt:  # In a notebook, the model is used after that.
            if self.world_size <= 1:  # Several ranks may not all have come this far.
                self._refresh()
            raise
        finally:
            self._cbm._statistics = None

    def _refresh(self) -> None:
        if self._cbm._statistics is not None:
            networks = [_network(self.ema.ema), _network(self.model)]
            self._cbm._statistics.refresh(networks, lambda network, batch: network(batch))


class CBMSegmentationTrainer(_Masking, segment.SegmentationTrainer):
    """Masking for segmentation. The target masks stay whole."""


class CBMClassificationTrainer(_Masking, classify.ClassificationTrainer):
    """Masking for classification."""

    published = PUBLISHED


class CBMTrainer(_Masking, detect.DetectionTrainer):
    """The recommended masker for detection. For another task it gives that task's trainer."""

    def __new__(
        cls, cfg: Any = DEFAULT_CFG, overrides: Any = None, _callbacks: Any = None, *_: Any, **__: Any
    ) -> Any:
        task = (overrides or {}).get("task") or "detect"
        if task == "detect" or _joins_another_trainer(cls):
            return super().__new__(cls)
        if task not in _TRAINERS:
            raise ValueError(
                f"CBMTrainer trains the tasks {', '.join(_TRAINERS)}, and this model's is {task}"
            )
        made_by_user = cls.__module__ != __name__
        if made_by_user:
            raise ValueError(f"{cls.__name__} trains detectors; derive it from {_TRAINERS[task].__name__}")
        return _with_options(_TRAINERS[task], cls.cbm_options)(cfg, overrides, _callbacks)


_TRAINERS: dict[str, type[_Masking]] = {
    "detect": CBMTrainer,
    "segment": CBMSegmentationTrainer,
    "classify": CBMClassificationTrainer,
}


def cbm_trainer(**options: Any) -> Any:
    """Return `CBMTrainer` with the options of `CBMCallback`, such as `as_published=True` or `max_ratio`."""
    if options.keys() & {"key", "steps_per_epoch"}:
        raise TypeError("ultralytics needs neither key nor steps_per_epoch")
    return _with_options(CBMTrainer, Curriculum(**options)._given)  # A wrong option is refused now.


def _with_options(trainer: Any, options: Mapping[str, Any]) -> Any:
    """ultralytics builds the trainer itself, and sends its class to each GPU's process. So that has them."""

    class CBMTrainerWithOptions(trainer):
        cbm_options = options

    return CBMTrainerWithOptions


def _joins_another_trainer(kind: type) -> bool:
    """Whether a user's class has one of ultralytics' trainers as a base, besides one of ours."""
    our_bases = next(base for base in kind.__mro__ if base in _TRAINERS.values()).__mro__
    return any(base.__module__.startswith("ultralytics.") and base not in our_bases for base in kind.__mro__)


def _refuse_model_with_own_trainer(description: Mapping[str, Any]) -> None:
    _, _, head, _ = description["head"][-1]
    for beginning, (family, trainer) in _OWN_TRAINERS.items():
        if head.startswith(beginning):
            raise ValueError(
                f"{family} needs a trainer of its own. Join the two, as in "
                f"`class Masked(CBMTrainer, {trainer}): pass`, and give trainer=Masked"
            )


def _network(model: nn.Module) -> nn.Module:
    """Return the model without the wrappers for several GPUs, compiling and distillation."""
    network = unwrap_model(model)
    student: nn.Module = getattr(network, "student_model", network)
    return student
