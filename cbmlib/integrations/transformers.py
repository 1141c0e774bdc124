"""Masking in Hugging Face's trainer: `Trainer(..., callbacks=[CBMCallback()])`."""

import inspect
import math
import traceback
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from transformers import TrainerCallback, TrainerState
from transformers.trainer_utils import has_length

from cbmlib._samples import IMAGE_KEYS
from cbmlib.integrations._batches import change_batch
from cbmlib.integrations._curriculum import Curriculum
from cbmlib.integrations._statistics import CleanStatistics


def _collate(collate: Any, mask: Any, key: Any, statistics: CleanStatistics | None, samples: Any) -> Any:
    batch = collate(samples)
    if statistics is not None:
        statistics.offer(batch)
    return change_batch(batch, key, mask)


class _Hook(partial[None]):
    def __reduce__(self) -> Any:
        """A saved or copied model gets a function of Python's own that does nothing, and needs no cbmlib."""
        return getattr, (nullcontext, "__exit__")


class CBMCallback(Curriculum, TrainerCallback):
    """Masks `pixel_values` as the training loader collates them."""

    _hooks: Sequence[Any] = ()

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._remove_hooks()
        stored = state.stateful_callbacks
        begun = stored.get("CBMCallback", {"attributes": {}})["attributes"].get("options")
        self._settle(state.global_step > 0, stored.pop("cbmlib", begun))  # Version 0.3 used that name.
        # In the form from which `restore_callback_states_from_checkpoint` builds a callback.
        names = ("options", "_given", "key", "steps_per_epoch")
        stored["CBMCallback"] = {"args": {}, "attributes": {name: getattr(self, name) for name in names}}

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
        self._alone = args.world_size == 1 and args.n_gpu <= 1
        if self._statistics is not None and self._alone:
            self._watch(parts["model"])

    def _mask_in(self, loader: DataLoader[Any], args: Any) -> None:
        collate: Any = loader.collate_fn
        if getattr(collate, "func", None) is _collate:  # A trainer may keep its loader between runs.
            collate = collate.args[0]
        statistics = self._statistics
        if statistics is not None and loader.num_workers > 0:  # A worker's batches reach us only masked.
            _load_batches(statistics, loader.dataset, collate, args)
            statistics = None
        loader.collate_fn = partial(_collate, collate, self._mask_images, self.key, statistics)

    def on_epoch_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._advance(self._epoch, state.global_step)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        if self.steps_per_epoch is not None:
            self._advance(self._epoch, state.global_step)
        if self._statistics is not None:
            self._statistics.note_step(parts["model"])
        if state.global_step == self._first_step:  # If it cannot be done, say so now and not after training.
            self._refresh(parts["model"])
            self._restore()
        self._refresh_together(parts["model"], control)

    def on_epoch_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        self._epoch += 1
        self._restore()
        self._refresh_together(parts["model"], control)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._restore()

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        if not (args.load_best_model_at_end and state.best_model_checkpoint):  # That one was saved clean.
            self._refresh(parts["model"])
        self._remove_hooks()
        self._statistics = None

    def _refresh_together(self, model: nn.Module, control: Any) -> None:
        """Several GPUs must measure at one moment, and only one of them would meet a hook for saving."""
        if not self._alone and (control.should_evaluate or control.should_save):
            self._refresh(model)

    def _watch(self, model: nn.Module) -> None:
        """Measure at the last moment: after the other callbacks have had their turn, or after Ctrl-C."""

        def refresh(*_: Any) -> None:
            # Within a step or a callback, it is a teacher or a moving average that asks.
            callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
            if callers & {"evaluate", "save_pretrained"} or not callers & {"training_step", "call_event"}:
                self._refresh(model)

        self._hooks = [
            model.register_forward_pre_hook(_Hook(lambda *_: None if model.training else refresh())),
            model.register_state_dict_pre_hook(_Hook(refresh)),
        ]

    def _remove_hooks(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._hooks = []

    def _refresh(self, model: nn.Module) -> None:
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
        num_workers=1,  # So that the data set's own state, such as a generator, stays as it is.
        drop_last=args.dataloader_drop_last,
        generator=torch.Generator().manual_seed(args.seed),
    )
    for batch in loader:
        statistics.offer(batch)
        if len(statistics.batches) >= statistics.capacity:
            break
