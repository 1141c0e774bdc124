"""CBM in Lightning: `Trainer(max_epochs=100, callbacks=[CBMCallback()])`."""

import math
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from cbmlib.integrations._curriculum import Curriculum


class CBMCallback(Curriculum, Callback):
    """Masks each training batch on its device, after the module's own `on_after_batch_transfer`."""

    _masked = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs, steps = (math.inf if n in (None, -1) else n for n in (trainer.max_epochs, trainer.max_steps))
        if math.isfinite(trainer.num_training_batches):
            each = max(1, math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches))
            epochs, steps = min(epochs, steps / each), min(steps, epochs * each)
        self._plan(epochs, steps)
        # No hook of a callback can replace the batch, and changing it in place could change the data set.
        strategy = trainer.strategy
        strategy.batch_to_device = partial(self._transfer, trainer, strategy.batch_to_device)

    def _transfer(self, trainer: Trainer, transfer: Any, *arguments: Any, **keywords: Any) -> Any:
        batch = transfer(*arguments, **keywords)
        if not trainer.training:
            return batch
        # Not in on_train_epoch_start, which a run resumed within an epoch skips.
        self._advance(trainer.current_epoch, trainer.global_step)
        self._masked = True
        return None if batch is None else self.masker.mask_batch(batch, self.key)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if not self._masked:
            raise RuntimeError(
                "CBMCallback cannot reach batches that training_step fetches from dataloader_iter: "
                "call a cbmlib.SaliencyMasker there instead"
            )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        vars(trainer.strategy).pop("batch_to_device", None)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        """With a state in the checkpoint, Lightning warns when a run is resumed without this callback."""
        return {"history": dict(self.history)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = dict(state_dict["history"])
