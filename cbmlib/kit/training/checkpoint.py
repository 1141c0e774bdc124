"""A run's checkpoint: tensors and plain values, never code. See docs/formats.md."""

import io
import math
import time
import uuid
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from cbmlib.kit.regimes import Regime
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import atomic_write
from cbmlib.kit.training.hooks import applied_values, declared_state
from cbmlib.kit.training.interface import Epoch, Task

FORMAT = 3

SAVING_SHARE = 0.02  # of the time spent training
# A network drive may take a file at once and upload it later, so size earns a wait too, of up to 5 minutes.
_SECONDS_PER_BYTE, _MOST_SECONDS_FOR_SIZE = 3e-6, 300
_DEADLINE_MARGIN_SECONDS = 5
# What each optimiser keeps for a parameter, and the others do not.
_TELLING_MOMENT = {"SGD": "momentum_buffer", "AdamW": "exp_avg_sq", "Adamax": "exp_inf"}


class Checkpoint:
    """Saves and restores `parts` (models and optimisers, by name) and the regimes' state.

    `rate` gives the rate that a 0-based epoch records; it helps to recognise a checkpoint with no key.
    """

    def __init__(
        self,
        task: Task,
        parts: Mapping[str, nn.Module | Optimizer],
        regimes: Sequence[Regime] = (),
        rate: Callable[[int], float] | None = None,
        scaler: GradScaler | None = None,
    ) -> None:
        self.task, self.parts, self.rate = task, parts, rate
        self.regimes = list(regimes)
        self.scaler = scaler or GradScaler(enabled=False)
        self._unsaved: dict[str, Any] | None = None
        self._next_save = -math.inf

    def restore(self) -> list[Epoch]:
        """Load the checkpoint, if this run has one, and return the epochs that it has trained."""
        path = self.task.checkpoint
        try:
            state = _read(path)
        except FileNotFoundError:
            return []
        fault = "is damaged" if state is None else self._sign_of_another_run(state)
        if state is None or fault:
            moved = _set_aside(path)
            warnings.warn(
                f"the checkpoint {path} {fault}; it is now {moved}, and the run starts again", stacklevel=1
            )
            return []
        for name, part in self.parts.items():
            if isinstance(part, Optimizer):
                # Its groups stay ours: they depend on the device, which may have changed.
                part.load_state_dict(part.state_dict() | {"state": state[name]})
            else:
                part.load_state_dict(state[name])
        for name, tensor in declared_state(self.regimes).items():
            tensor.copy_(state["regimes"][name])
        if state.get("scaler"):
            self.scaler.load_state_dict(state["scaler"])
        return list(state["history"])

    def end_epoch(self, history: list[Epoch]) -> None:
        """Tell the task of `history`'s last epoch. Save if it is time, or if the task then pauses.

        The last epoch is never saved, and the one before it always: a run that stops between its
        last epoch and its record trains that epoch again.
        """
        left = self.task.recipe.epochs - len(history)
        if left:
            self.note(history)
        if left == 1 or self._is_time(history):
            self.save()
        try:
            self.task.on_epoch(history[-1])
        except BaseException:
            self.save()
            raise

    def note(self, history: list[Epoch]) -> None:
        """Mark the end of an epoch, for `save`."""
        # Copied now, because the next epoch's `set_epoch` may come before the `save`.
        regimes = {name: tensor.clone() for name, tensor in declared_state(self.regimes).items()}
        self._unsaved = {"history": list(history), "regimes": regimes}

    def save(self) -> None:
        """Write the epoch noted last, unless that is done. No step may have been taken since."""
        if self._unsaved is None:
            return
        started = time.monotonic()
        state = self._unsaved
        self._unsaved = None
        for name, part in self.parts.items():
            state[name] = part.state_dict()["state"] if isinstance(part, Optimizer) else part.state_dict()
        _write(self.task.checkpoint, state | {"key": self.task.key, "scaler": self.scaler.state_dict()})
        self.task.on_checkpoint(state["history"])
        for_size = min(self.task.checkpoint.stat().st_size * _SECONDS_PER_BYTE, _MOST_SECONDS_FOR_SIZE)
        now = time.monotonic()
        self._next_save = now + max((now - started) / SAVING_SHARE, for_size)

    def _is_time(self, history: list[Epoch]) -> bool:
        if time.monotonic() >= self._next_save:
            return True
        # The next epoch may be one that is scored, and so slower than the last.
        slowest = max(epoch.get("seconds", 0) for epoch in history[-self.task.recipe.evaluate_every :])
        deadline = self.task.deadline
        return deadline is not None and time.time() + 2 * slowest + _DEADLINE_MARGIN_SECONDS >= deadline

    def _sign_of_another_run(self, state: dict[str, Any]) -> str | None:
        keyed = bool(state.get("key") and self.task.key)
        if keyed and state["key"] != self.task.key:
            return f"is of another run, {state['key']}"
        misfit = self._misfit(state, keyed)
        return f"is of another run (its {misfit} does not fit)" if misfit else None

    def _misfit(self, state: dict[str, Any], keyed: bool) -> str | None:
        if len(state["history"]) >= self.task.recipe.epochs:
            return "length"
        if not all(_fits(part, state.get(name)) for name, part in self.parts.items()):
            return "model or optimiser"
        if _shapes(state.get("regimes", {})) != _shapes(declared_state(self.regimes)):
            return "regimes' state"
        if not keyed and not self._could_have_recorded(state["history"]):
            return "schedule"
        return None

    def _could_have_recorded(self, history: list[Epoch]) -> bool:
        """Recognise a checkpoint of format 1, which has no key, by its regimes and their schedules."""
        recorded = {name.partition(".")[0] for name in history[0] if "." in name}
        if not recorded <= {regime.name.partition(".")[0] for regime in self.regimes}:
            return False
        # What a user's regime records, and whether it does, is not known before it has trained.
        known = [regime for regime in self.regimes if type(regime).__module__.startswith("cbmlib.")]
        if any(regime.name not in recorded for regime in known):
            return False
        scheduled = [regime for regime in known if regime.previewable]
        for epoch in (0, len(history) - 1):
            for regime in scheduled:
                regime.set_epoch(epoch)
            planned = applied_values(scheduled)
            if self.rate:
                planned["rate"] = self.rate(epoch)
            for name, value in planned.items():
                # A value that training measures is still 0.
                if value and not math.isclose(value, history[epoch].get(name, value), rel_tol=1e-3):
                    return False
        return True


def checkpoint_history(path: Path, key: str = "") -> list[Epoch]:
    """Return the epochs that a checkpoint holds, without reading its weights or moving it.

    There are none if it is missing, unreadable, or carries another key than `key`.
    """
    try:
        state = _read(path, whole=False)
    except OSError:
        return []
    if state is None or (key and state.get("key") and state["key"] != key):
        return []
    return list(state["history"])


def _write(path: Path, state: dict[str, Any]) -> None:
    # Through memory, so that a full disk raises OSError and not torch's RuntimeError.
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, **state}, buffer)
    with atomic_write(path, durable=False) as file:
        file.write(buffer.getbuffer())


def _read(path: Path, whole: bool = True) -> dict[str, Any] | None:
    """Return the saved state, or None if it is damaged. `whole` reads and verifies the weights too."""
    try:
        # Read first: zipfile and torch would report a failed read as damage.
        source = io.BytesIO(path.read_bytes()) if whole else path
        if isinstance(source, io.BytesIO):
            if zipfile.ZipFile(source).testzip() is not None:
                return None
            source.seek(0)
        state: dict[str, Any] = torch.load(source, map_location="cpu", weights_only=True, mmap=not whole)
        is_later = state["format"] > FORMAT
    except (OSError, MemoryError):  # The machine's fault, and not the file's.
        raise
    except Exception:  # Damage shows up as nearly any type of error.
        return None
    if is_later:
        raise UserError(f"{path} has format {state['format']}, from a later cbmlib; upgrade to go on from it")
    history = state.get("history")
    if isinstance(history, list) and history and all(isinstance(epoch, dict) for epoch in history):
        return state
    return None


def _set_aside(path: Path) -> Path:
    # In a store, out of the run's own folder, which is deleted when the run finishes.
    work = path.parent.parent
    folder = (work if work.name == "work" else path.parent) / "set_aside"
    folder.mkdir(exist_ok=True)
    return path.replace(folder / f"{path.parent.name}.{uuid.uuid4().hex[:8]}.{path.name}")


def _fits(part: nn.Module | Optimizer, saved: Any) -> bool:
    if not isinstance(saved, dict):
        return False
    if isinstance(part, nn.Module):
        return _shapes(saved) == _shapes(part.state_dict())
    telling = _TELLING_MOMENT.get(type(part).__name__)
    if telling is None:
        return True
    parameters = [parameter for group in part.param_groups for parameter in group["params"]]
    for position, moments in saved.items():
        if not moments:
            continue
        if telling not in moments or position not in range(len(parameters)):
            return False
        if moments[telling] is not None and moments[telling].shape != parameters[position].shape:
            return False
    return True


def _shapes(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(tensor, "shape", None) for name, tensor in tensors.items()}
