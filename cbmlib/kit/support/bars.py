"""tqdm's progress bars, set up for a terminal, a notebook and a log."""

import os
import shutil
import sys
import threading
from typing import Any

from tqdm import tqdm

SILENT_SECONDS = 2.0
_SECONDS_BETWEEN_DRAWS, _SECONDS_BETWEEN_LINES = 0.25, 15.0
_NOTEBOOK_COLUMNS = 250  # A notebook wraps a long line, so nothing need be cut.


class ProgressBar(tqdm):
    monitor_interval = 0  # No thread, since decoding forks.

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        # `say` redraws every bar, also one whose silent seconds are not over.
        return self.format_dict["elapsed"] >= self.delay and super().display(msg, pos)


class _LogLines(ProgressBar):
    """A log cannot redraw a line, so it gets a whole one now and then."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, flush=True)
        return False


ProgressBar.set_lock(threading.RLock())  # tqdm's own is a semaphore, which a killed process leaks.


def say(line: str) -> None:
    """Print `line` so that a bar does not garble it."""
    if _columns():
        ProgressBar.write(line)
    else:
        print(line)
    sys.stdout.flush()


def progress_bar(
    total: float | None, label: str, unit: str, initial: float = 0, time_left: bool = True
) -> ProgressBar:
    """Return a bar that shows once its work has lasted two seconds. The unit "B" counts bytes.

    `initial` was done before the bar began. A caller with a better estimate turns `time_left` off.
    """
    columns = _columns()
    meter = "{percentage:3.0f}%|{bar:10}| " if columns else ""
    estimate = ", {remaining} left" if time_left else ""
    kind = ProgressBar if columns else _LogLines
    return kind(
        total=total,
        initial=initial,
        desc=label,
        unit=unit,
        unit_scale=unit == "B",
        bar_format="{desc}: " + meter + "{n_fmt}/{total_fmt} {unit}" + estimate + "{postfix}",
        file=sys.stdout,
        ncols=columns - 1 if columns else None,
        position=0,  # Bars within bars share one line, since a notebook cannot move its cursor.
        leave=False,
        delay=SILENT_SECONDS,
        mininterval=_SECONDS_BETWEEN_DRAWS if columns else _SECONDS_BETWEEN_LINES,
        miniters=0,
    )


def _columns() -> int:
    """Return the room for a bar; 0 where the output is a log."""
    if os.environ.get("CBM_HEADLESS"):
        # The kernel of `cbm run` cannot see where its output goes, so the command says.
        columns = os.environ.get("CBM_TERMINAL", "")
        return int(columns) if columns.isdigit() else 0
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return _NOTEBOOK_COLUMNS
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 0
