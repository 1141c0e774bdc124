"""Masking in Lightning: `Trainer(max_epochs=100, callbacks=[CBMCallback()])`."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from cbmlib._samples import parts_of, with_parts
from cbmlib.integrations._batches import change_batch
from cbmlib.integrations._curriculum import Curriculum
from cbmlib.integrations._replay import Recorder
from cbmlib.integrations._statistics import copy_to

try:
    from lightning.pytorch import Callback, LightningModule, Trainer
except ImportError:  # The same package under its other name, which is all that Kaggle has.
    from pytorch_lightning import Callback, LightningModule, Trainer


class CBMCallback(Curriculum, Callback):
    """Masks each training batch on its device, after the module's own `on_after_batch_transfer`."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._settle(resumed=False)  # An earlier fit may have taken a checkpoint's.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._planned_in: int | None = None
        self._batches_reached = 0
        self._images: list[tuple[Tensor, Tensor]] = []  # Whole and masked, of a batch that is to be kept.
        # No hook of a callback can replace the batch or surround the step, and none is called for a
        # checkpoint of weights alone.
        strategy = trainer.strategy
        strategy.batch_to_device = partial(self._transfer, trainer, strategy.batch_to_device)
        strategy.training_step = partial(self._step, strategy.training_step)
        trainer.save_checkpoint = partial(self._save, trainer.save_checkpoint)

    def _transfer(self, trainer: Trainer, transfer: Any, *arguments: Any, **keywords: Any) -> Any:
        batch = transfer(*arguments, **keywords)
        if not trainer.training:
            return batch
        self._batches_reached += 1
        self._images = []
        self._restore()
        if _is_swa_statistics_pass(trainer):
            self._statistics = None
        elif batch is not None:
            self._follow(trainer)  # Not in on_train_epoch_start, which a run resumed within an epoch skips.
            kept = self._statistics is not None and self._statistics.wants_next()
            batch = self._mask(
                batch, trainer.train_dataloader, self._mask_noting if kept else self._mask_images
            )
        return batch

    def _mask_noting(self, images: Tensor) -> Tensor:
        self._images.append((copy_to("cpu", images), self._mask_images(images)))
        return self._images[-1][1]

    def _step(self, step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if self._statistics is None or not self._images:
            return step(*arguments, **keywords)
        (clean, masked), self._images = map(list, zip(*self._images, strict=True)), []
        result, recorded = self._recorder.record(clean, masked, partial(step, *arguments, **keywords))
        self._statistics.keep(recorded)
        return result

    def _follow(self, trainer: Trainer) -> None:
        """Plan anew in each epoch, since the trainer's limits, its data and its accumulation can change."""
        if self._planned_in is None:  # Not before the first batch: a resumed run's epoch may lag until then.
            self._begin(trainer.lightning_module, *self._extent(trainer))
            self._recorder = Recorder(trainer.lightning_module, trainer.callbacks)
        elif trainer.current_epoch != self._planned_in and isinstance(self.options.get("schedule"), str):
            length = self._length(*self._extent(trainer))
            if length != self._epochs:
                self._build_masker(length)
        self._planned_in = trainer.current_epoch
        self._advance(trainer.current_epoch, trainer.global_step)

    def _extent(self, trainer: Trainer) -> tuple[float, float]:
        """Return the epochs and the optimiser steps at the end of the run, as things stand."""
        max_epochs = math.inf if trainer.max_epochs in (None, -1) else trainer.max_epochs
        max_steps = math.inf if trainer.max_steps in (None, -1) else trainer.max_steps
        for swa in _callbacks(trainer, "StochasticWeightAveraging"):
            max_epochs = min(max_epochs, swa.swa_end + 1)
        if math.isinf(max_steps) and (self.steps_per_epoch is None or math.isinf(max_epochs)):
            return max_epochs, max_steps
        if math.isinf(trainer.num_training_batches):  # A stream may reach `max_steps` in any epoch.
            return math.inf, max_steps
        return _run_until(trainer, max_epochs, max_steps)

    def _mask(self, batch: Any, loaders: Any, mask: Callable[[Tensor], Tensor]) -> Any:
        """With several loaders a batch is laid out as they are, and each loader's part is masked."""
        loaders = parts_of(loaders)
        parts = parts_of(batch)
        if not loaders or loaders.keys() != parts.keys() or self._is_one_batch(parts):
            return change_batch(batch, self.key, mask)
        # The part of a loader that has run out is None.
        masked = {at: self._mask(part, loaders[at], mask) for at, part in parts.items() if part is not None}
        return with_parts(batch, masked)

    def _is_one_batch(self, parts: dict[Any, Any]) -> bool:
        """Whether `key` picks one of several loaders, or one gives the labels of another's images."""
        if all(isinstance(part, Tensor) for part in parts.values()):
            return self.key is not None or any(part.ndim < 4 for part in parts.values())
        return isinstance(self.key, str) and self.key in parts

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self._batches_reached == 0:
            raise RuntimeError(
                "CBMCallback cannot reach batches that training_step fetches from dataloader_iter: "
                "call cbmlib.recommended(epochs, batches=True) there instead"
            )
        if self._statistics is not None:
            self._statistics.note_step(self._recorder.networks)
        if self._batches_reached == 1:  # If it cannot be done, say so now and not after training.
            self._refresh()
            self._restore()

    def _refresh(self) -> None:
        if self._statistics is None or not self._statistics.stale:
            return
        recorder = self._recorder
        self._statistics.refresh([recorder.networks, *recorder.copies()], recorder.replay)
        missed = recorder.moved() - self._statistics.replaced.keys()
        if names := [name for name, layer in recorder.root.named_modules() if layer in missed]:
            warnings.warn(
                f"CBM could not measure {names[0]} on unmasked images, so it keeps the statistics of "
                "training. If those are of masked images, call torch.optim.swa_utils.update_bn afterwards",
                stacklevel=1,
            )

    def _save(self, save: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        in_training = self._statistics is not None and self._statistics.stale
        self._refresh()
        save(*arguments, **keywords)
        if in_training:
            self._restore()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._refresh()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._refresh()
        self._leave(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        # In a notebook, the model is used after Ctrl-C. Several ranks may not all have come this far.
        if isinstance(exception, KeyboardInterrupt) and trainer.world_size == 1:
            self._refresh()
        self._leave(trainer)

    def _leave(self, trainer: Trainer) -> None:
        self._statistics = None
        self.__dict__.pop("_recorder", None)
        vars(trainer).pop("save_checkpoint", None)
        vars(trainer.strategy).pop("batch_to_device", None)
        vars(trainer.strategy).pop("training_step", None)

    def state_dict(self) -> dict[str, Any]:
        return {"history": dict(self.history), "options": dict(self.options)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = dict(state_dict["history"])
        self._settle(resumed=True, stored=state_dict.get("options"))


def _callbacks(trainer: Trainer, kind: str) -> list[Any]:
    """By the name of the class, since each of Lightning's two packages has its own."""
    return [
        found for found in trainer.callbacks if any(base.__name__ == kind for base in type(found).__mro__)
    ]


def _is_swa_statistics_pass(trainer: Trainer) -> bool:
    """Stochastic weight averaging adds an epoch that trains nothing, and measures batch normalisation."""
    return any(
        trainer.current_epoch > swa.swa_end for swa in _callbacks(trainer, "StochasticWeightAveraging")
    )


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
    for scheduler in _callbacks(trainer, "GradientAccumulationScheduler"):
        accumulated = scheduler.get_accumulate_grad_batches(epoch)
    return int(math.ceil(batches / accumulated))
