"""CBM in Hugging Face's trainer: `Trainer(..., callbacks=[CBMCallback()])`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from transformers import TrainerCallback, TrainerState
from transformers.trainer_utils import has_length

from cbmlib.integrations._curriculum import BatchMasker, Curriculum


@dataclass
class _MaskingCollator:
    collate: Callable[[Any], Any]
    masker: BatchMasker
    key: str | int | None

    def __call__(self, samples: Any) -> Any:
        return self.masker.mask_batch(self.collate(samples), self.key)


class CBMCallback(Curriculum, TrainerCallback):
    """Masks `pixel_values` as the training loader collates them. Nothing else is touched."""

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        loader = parts["train_dataloader"]
        self._plan(state.num_train_epochs if has_length(loader) else math.inf, state.max_steps)
        self._epoch = int(state.epoch or 0)  # Above 0 in a resumed run.
        self._advance(self._epoch, state.global_step)
        loader = getattr(loader, "base_dataloader", loader)  # Inside accelerate's wrapper.
        collate = loader.collate_fn
        if isinstance(collate, _MaskingCollator):  # A trainer's subclass may keep its loader between runs.
            collate = collate.collate
        loader.collate_fn = _MaskingCollator(collate, self.masker, self.key)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        if self.steps_per_epoch is not None:
            self._advance(self._epoch, state.global_step)

    def on_epoch_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._advance(self._epoch, state.global_step)

    def on_epoch_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._epoch += 1
