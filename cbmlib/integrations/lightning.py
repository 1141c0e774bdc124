"""Masking in Lightning: `Trainer(max_epochs=100, callbacks=[CBMCallback()])`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import MagicMock

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    GradientAccumulationScheduler,
    StochasticWeightAveraging,
    WeightAveraging,
)
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from cbmlib._samples import parts_of, with_parts
from cbmlib.integrations._curriculum import Curriculum
from cbmlib.integrations._options import complete_options, resumed_options

# What a training step calls to log or to optimise. It does nothing while statistics are measured.
_SILENCED = (
    "log",
    "log_dict",
    "manual_backward",
    "clip_gradients",
    "toggle_optimizer",
    "untoggle_optimizer",
    "toggled_optimizer",
)


class CBMCallback(Curriculum, Callback):
    """Masks each training batch on its device, after the module's own `on_after_batch_transfer`."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self.options = complete_options(self._given)  # An earlier fit may have taken a checkpoint's.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._planned_in: int | None = None
        self._batches_reached = 0
        # No hook of a callback can replace the batch, and none is called for a checkpoint of weights alone.
        strategy = trainer.strategy
        strategy.batch_to_device = partial(self._transfer, trainer, strategy.batch_to_device)
        strategy.lightning_module_state_dict = partial(
            self._weights, trainer, strategy.lightning_module_state_dict
        )

    def _transfer(self, trainer: Trainer, transfer: Any, *arguments: Any, **keywords: Any) -> Any:
        batch = transfer(*arguments, **keywords)
        if not trainer.training:
            return batch
        self._batches_reached += 1
        if batch is None or _is_swa_statistics_pass(trainer):
            return batch
        # Not in on_train_epoch_start, which a run resumed within an epoch skips.
        self._follow(trainer)
        if self._statistics is not None:
            self._statistics.offer(batch)
        return self._mask(batch, trainer.train_dataloader)

    def _follow(self, trainer: Trainer) -> None:
        """Plan anew in each epoch, since the trainer's limits, its data and its accumulation can change."""
        if self._planned_in is None:  # Not before the first batch: a resumed run's epoch may lag until then.
            self._begin(trainer.lightning_module, *self._extent(trainer))
        elif trainer.current_epoch != self._planned_in and isinstance(self.options["schedule"], str):
            length = self._length(*self._extent(trainer))
            if length != len(self.masker.ratios):
                self._build_masker(length)
        self._planned_in = trainer.current_epoch
        self._advance(trainer.current_epoch, trainer.global_step)

    def _extent(self, trainer: Trainer) -> tuple[float, float]:
        """Return the epochs and the optimiser steps at the end of the run, as things stand."""
        max_epochs = math.inf if trainer.max_epochs in (None, -1) else trainer.max_epochs
        max_steps = math.inf if trainer.max_steps in (None, -1) else trainer.max_steps
        for swa in _callbacks(trainer, StochasticWeightAveraging):
            max_epochs = min(max_epochs, swa.swa_end + 1)
        if math.isinf(max_steps) and (self.steps_per_epoch is None or math.isinf(max_epochs)):
            return max_epochs, max_steps
        if math.isinf(trainer.num_training_batches):  # A stream may reach `max_steps` in any epoch.
            return math.inf, max_steps
        return _run_until(trainer, max_epochs, max_steps)

    def _mask(self, batch: Any, loaders: Any) -> Any:
        """With several loaders a batch is laid out as they are, and each loader's part is masked."""
        loaders = parts_of(loaders)
        parts = parts_of(batch)
        if not loaders or loaders.keys() != parts.keys() or self._is_one_batch(parts):
            return self.masker.mask_batch(batch, self.key)
        # The part of a loader that has run out is None.
        masked = {name: self._mask(part, loaders[name]) for name, part in parts.items() if part is not None}
        return with_parts(batch, masked)

    def _is_one_batch(self, parts: dict[Any, Any]) -> bool:
        """Whether `key` picks one of several loaders, or one gives the labels of another's images."""
        if all(isinstance(part, torch.Tensor) for part in parts.values()):
            return self.key is not None or any(part.ndim < 4 for part in parts.values())
        return isinstance(self.key, str) and self.key in parts

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self._batches_reached == 0:
            raise RuntimeError(
                "CBMCallback cannot reach batches that training_step fetches from dataloader_iter: "
                "call cbmlib.recommended(epochs, batches=True) there instead"
            )
        if self._statistics is None:
            return
        if _is_swa_statistics_pass(trainer):
            self._statistics.stale = False
            return
        self._statistics.note_step(pl_module)
        if self._batches_reached == 1:  # If it cannot be done, say so now and not after training.
            self._refresh(trainer)

    def _refresh(self, trainer: Trainer) -> None:
        if self._statistics is not None:
            models = [trainer.lightning_module]
            models += [callback._average_model.module for callback in _callbacks(trainer, WeightAveraging)]
            self._statistics.refresh(models, partial(_rehearse_step, trainer))

    def _weights(self, trainer: Trainer, state_dict: Callable[[], Any]) -> Any:
        self._refresh(trainer)
        return state_dict()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._refresh(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._refresh(trainer)
        self._leave(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):  # In a notebook, the model is used after that.
            self._refresh(trainer)
        self._leave(trainer)

    def _leave(self, trainer: Trainer) -> None:
        self._statistics = None
        vars(trainer.strategy).pop("batch_to_device", None)
        vars(trainer.strategy).pop("lightning_module_state_dict", None)

    def state_dict(self) -> dict[str, Any]:
        return {"history": dict(self.history), "options": dict(self.options)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = dict(state_dict["history"])
        self.options = resumed_options(self._given, state_dict.get("options"))


def _rehearse_step(trainer: Trainer, module: LightningModule, batch: Any) -> None:
    """Run `training_step`, since a module need not have a `forward`. The caller undoes what is set here."""
    module._trainer = trainer  # An averaged copy has none.
    for name in _SILENCED:
        setattr(module, name, MagicMock())
    module.optimizers = partial(_stand_ins, len(trainer.optimizers))
    module.lr_schedulers = partial(_stand_ins, len(trainer.lr_scheduler_configs))
    takes_index = is_param_in_hook_signature(module.training_step, "batch_idx", min_args=2)
    # With gradients, which a step may need to make adversarial images or a penalty.
    with torch.enable_grad(), trainer.precision_plugin.train_step_context():
        if takes_index:
            module.training_step(batch, 0)
        else:
            module.training_step(batch)


def _stand_ins(count: int, *_: Any, **__: Any) -> Any:
    """Return optimisers or schedulers that do nothing, in the forms that Lightning gives them."""
    if count == 0:
        return None
    return MagicMock() if count == 1 else [MagicMock() for _ in range(count)]


def _callbacks(trainer: Trainer, kind: type) -> list[Any]:
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]


def _is_swa_statistics_pass(trainer: Trainer) -> bool:
    """Stochastic weight averaging adds an epoch that trains nothing, and measures batch normalisation."""
    return any(trainer.current_epoch > swa.swa_end for swa in _callbacks(trainer, StochasticWeightAveraging))


def _run_until(trainer: Trainer, max_epochs: float, max_steps: float) -> tuple[float, float]:
    """Count the coming epochs' steps until a limit is reached. Return the epochs and the steps by then."""
    batches = trainer.num_training_batches
    epoch = trainer.current_epoch
    steps: float = trainer.global_step
    # Fewer than all, where a run is resumed within an epoch.
    batches_left = batches - trainer.fit_loop.epoch_loop.batch_progress.current.processed
    while epoch < max_epochs and steps < max_steps:
        steps += _steps_in(trainer, epoch, batches_left)
        epoch += 1
        batches_left = batches
    return epoch, min(steps, max_steps)


def _steps_in(trainer: Trainer, epoch: int, batches: int) -> float:
    """Return by how much `global_step` grows over so many batches of an epoch."""
    if not trainer.lightning_module.automatic_optimization:
        # Each optimiser's step counts, whenever the module takes one. So go by the run so far.
        if trainer.global_step == 0:
            return batches * max(len(trainer.optimizers), 1)
        batches_so_far: int = trainer.fit_loop.epoch_loop.batch_progress.total.processed
        return float(batches * trainer.global_step / batches_so_far)
    accumulated = trainer.accumulate_grad_batches
    for scheduler in _callbacks(trainer, GradientAccumulationScheduler):
        accumulated = scheduler.get_accumulate_grad_batches(epoch)
    return int(math.ceil(batches / accumulated))
