"""What every trainer does round its own loop: going on from a checkpoint, and closing each epoch."""

import math
import time

from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.interface import DivergedError, Epoch

_LEAST_LOSS_SCALE = 1e-4


class Epochs:
    """Restores `checkpoint`. The trainer then trains each epoch of `left`, and tells `end` of it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.history = checkpoint.restore()
        self.left = range(len(self.history), checkpoint.task.recipe.epochs)
        self._started = time.perf_counter()

    def end(self, values: Epoch) -> None:
        entry = {"epoch": len(self.history) + 1} | values | {"seconds": time.perf_counter() - self._started}
        if self.checkpoint.scaler.is_enabled():
            entry["loss_scale"] = self.checkpoint.scaler.get_scale()
            # Every step is being skipped, though the loss looks sound.
            if entry["loss_scale"] < _LEAST_LOSS_SCALE:
                raise DivergedError("diverged: the gradients overflow at every scale; lower learning_rate")
        self.history.append(entry)
        self.checkpoint.end_epoch(self.history)
        self._started = time.perf_counter()


def check_finite(values: Epoch, epoch: int, remedy: str = "lower learning_rate") -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            raise DivergedError(f"diverged: the {name} is {value} in epoch {epoch + 1}; {remedy}")
