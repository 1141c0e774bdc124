"""What is written down of a run while it trains: its records, and curves for TensorBoard."""

import datetime
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import cbmlib
from cbmlib.kit.executors.hardware import describe_hardware, peak_memory_mb
from cbmlib.kit.store.record import PausedRecord, Record, Run, pack
from cbmlib.kit.training.interface import Epoch, Outcome

_LIBRARIES = ("torch", "numpy", "timm", "transformers", "monai", "ultralytics")
UNKNOWN_HARDWARE = "hardware that was not recorded"


class Recorder:
    def __init__(self, run: Run, profile: str, device: str, threads: int, earlier: Record | None) -> None:
        """`earlier` is the paused record from which the run goes on."""
        self.run, self.profile, self.threads = run, profile, threads
        self._here = describe_hardware(device)
        self._machines: list[str] = []
        if earlier and earlier.hardware != UNKNOWN_HARDWARE:
            self._machines = earlier.hardware.split(" and then ")
        self._clock = [time.process_time()]

    @property
    def knows_the_past(self) -> bool:
        return bool(self._machines)

    @property
    def hardware(self) -> str:
        return " and then ".join(dict.fromkeys([*self._machines, self._here]))

    def tick(self) -> None:
        """Mark the end of an epoch."""
        self._clock.append(time.process_time())

    def paused(self, history: list[Epoch]) -> PausedRecord:
        return PausedRecord(**self._provenance(), history=rounded(history))

    def finished(self, outcome: Outcome) -> Record:
        return Record(
            **self._provenance(),
            cpu_seconds_per_epoch=round(float(np.diff(self._clock).mean()), 3),
            metrics=outcome.metrics,
            classes=outcome.classes,
            history=rounded(outcome.history),
            details=outcome.details,
            packed_predictions=pack(outcome.predictions),
            packed_labels=pack(outcome.labels),
        )

    def _provenance(self) -> dict[str, Any]:
        loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
        return {
            "run": self.run,
            "profile": self.profile,
            "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "hardware": self.hardware,
            "threads": self.threads,
            "versions": {"cbmlib": cbmlib.__version__, "python": sys.version.split()[0]} | loaded,
            "peak_memory_mb": peak_memory_mb(),
        }


def rounded(history: list[Epoch]) -> list[Epoch]:
    return [{name: float(f"{value:.7g}") for name, value in epoch.items()} for epoch in history]


@contextmanager
def live_curves(folder: Path | None, epochs_done: int) -> Iterator[Callable[[Epoch], None]]:
    """Yield a function that writes an epoch's values for TensorBoard, if there is a `folder`."""
    if folder is None:
        yield lambda epoch: None
        return
    from torch.utils.tensorboard import SummaryWriter

    # Epochs that were drawn and then lost with their process are drawn again.
    with SummaryWriter(str(folder), purge_step=epochs_done + 1) as writer:

        def draw(epoch: Epoch) -> None:
            for name in epoch.keys() - {"epoch"}:
                writer.add_scalar(name.replace(".", "/"), epoch[name], int(epoch["epoch"]))
            writer.flush()

        yield draw
