"""Masking in Hugging Face's trainer: `Trainer(..., callbacks=[CBMCallback()])`."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from transformers import TrainerCallback, TrainerState
from transformers.trainer_utils import has_length

from cbmlib._samples import IMAGE_KEYS
from cbmlib.integrations._batches import BatchMasker
from cbmlib.integrations._curriculum import Curriculum
from cbmlib.integrations._options import complete_options, resumed_options
from cbmlib.integrations._statistics import CleanStatistics, same_random_state

_STORED = "cbmlib"  # The name of the options in a checkpoint's trainer_state.json.


@dataclass
class _MaskingCollator:
    collate: Callable[[Any], Any]
    masker: BatchMasker
    key: str | int | None
    statistics: CleanStatistics | None

    def __call__(self, samples: Any) -> Any:
        batch = self.collate(samples)
        if self.statistics is not None:
            self.statistics.offer(batch)
        return self.masker.mask_batch(batch, self.key)


class CBMCallback(Curriculum, TrainerCallback):
    """Masks `pixel_values` as the training loader collates them."""

    _hooks: Sequence[Any] = ()

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._remove_hooks()
        if state.global_step == 0:
            self.options = complete_options(self._given)
        else:
            self.options = resumed_options(self._given, state.stateful_callbacks.get(_STORED))
        state.stateful_callbacks[_STORED] = dict(self.options)

        loader = parts["train_dataloader"]
        if has_length(loader):
            self._begin(parts["model"], state.num_train_epochs, state.max_steps)
            # As the trainer counts: `state.epoch` is wrong after a resume with another batch size.
            self._epoch = state.global_step // math.ceil(len(loader) / args.gradient_accumulation_steps)
        else:
            self._begin(parts["model"], math.inf, state.max_steps)
            self._epoch = 0
        self._first_step = state.global_step + 1
        self._advance(self._epoch, state.global_step)
        self._mask_in(getattr(loader, "base_dataloader", loader), args)  # Inside accelerate's wrapper.

    def _mask_in(self, loader: DataLoader[Any], args: Any) -> None:
        collate = loader.collate_fn
        if isinstance(collate, _MaskingCollator):  # A trainer's subclass may keep its loader between runs.
            collate = collate.collate
        statistics = self._statistics
        if statistics is not None and loader.num_workers > 0:  # A worker's batches reach us only masked.
            _load_batches(statistics, loader.dataset, collate, args)
            statistics = None
        loader.collate_fn = _MaskingCollator(collate, self.masker, self.key, statistics)

    def on_epoch_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._advance(self._epoch, state.global_step)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        if self.steps_per_epoch is not None:
            self._advance(self._epoch, state.global_step)
        if self._statistics is None:
            return
        model = parts["model"]
        self._statistics.note_step(model)
        # After the first step too: if it cannot be done, say so now and not after training.
        if control.should_evaluate or control.should_save or state.global_step == self._first_step:
            self._refresh(model)
        elif not self._hooks:
            self._refresh_if_used(model, control, self._statistics)

    def on_epoch_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._epoch += 1
        self._refresh(parts["model"])

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._statistics = None

    def _refresh_if_used(self, model: nn.Module, control: Any, statistics: CleanStatistics) -> None:
        """Watch for an evaluation or a checkpoint that a later callback asks for, or that follows Ctrl-C."""

        def before_forward(*_: Any) -> None:
            if not model.training:
                statistics.refresh([model], self._forward)

        def before_state_dict(*_: Any) -> None:
            if control.should_save:  # A moving average may read the weights after every step.
                statistics.refresh([model], self._forward)

        self._hooks = [
            model.register_forward_pre_hook(before_forward),
            model.register_state_dict_pre_hook(before_state_dict),
        ]

    def _remove_hooks(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._hooks = []

    def _refresh(self, model: nn.Module) -> None:
        self._remove_hooks()
        if self._statistics is not None:
            self._statistics.refresh([model], self._forward)

    def _forward(self, model: nn.Module, batch: Mapping[str, Any]) -> None:
        """Call the model with what it takes of the batch: a trainer's own `compute_loss` may use the rest."""
        parameters = inspect.signature(model.forward).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        inputs = {name: value for name, value in batch.items() if takes_any or name in parameters}
        if "labels" in parameters and parameters["labels"].default is None:
            inputs.pop("labels", None)
        image_names = [name for name in (self.key, *IMAGE_KEYS) if name in batch]
        if image_names and image_names[0] not in inputs:
            model(batch[str(image_names[0])])
        else:
            model(**inputs)


def _load_batches(statistics: CleanStatistics, dataset: Any, collate: Any, args: Any) -> None:
    """Fill `statistics` from a loader of its own, which leaves the training's order and draws as they are."""
    loader = DataLoader(
        dataset,
        args.train_batch_size,
        shuffle=not isinstance(dataset, IterableDataset),
        collate_fn=collate,
        drop_last=args.dataloader_drop_last,
        generator=torch.Generator().manual_seed(args.seed),
    )
    with same_random_state(args.device):
        for batch in loader:
            statistics.offer(batch)
            if statistics.is_full:
                break
