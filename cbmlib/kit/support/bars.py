"""Progress with the time left: a bar in a terminal and in Jupyter, and plain lines in a log."""

import math
import os
import shutil
import sys
import time
from typing import Self

from tqdm import tqdm

SILENT_SECONDS = 2.0
_SECONDS_BETWEEN_DRAWS, _SECONDS_BETWEEN_LINES = 0.25, 15.0
_NOTEBOOK_COLUMNS = 100

# The width of the bar on the current line. Bars within bars share that line, and the latest shows.
_drawn = 0


def say(line: str) -> None:
    """Print `line` so that a bar does not garble it."""
    _erase()
    print(line, flush=True)


class ProgressBar:
    def __init__(self, total: float | None, label: str, unit: str, initial: float = 0) -> None:
        self.total, self.label, self.unit, self.position, self.postfix = total, label, unit, initial, ""
        self.seconds_left: float | None = None
        self._initial, self._columns = initial, _columns()
        self._started = time.monotonic()
        self._due = self._started + SILENT_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update(self, n: float = 1) -> None:
        """Advance by `n`; 0 only lets the clock move."""
        self.position += n
        if (now := time.monotonic()) >= self._due:
            self._due = now + (_SECONDS_BETWEEN_DRAWS if self._columns else _SECONDS_BETWEEN_LINES)
            self._show(now - self._started)

    def set(
        self,
        position: float | None = None,
        total: float | None = None,
        postfix: str | None = None,
        seconds_left: float | None = None,
    ) -> None:
        """Change what is given. `seconds_left` replaces the estimate from the pace so far."""
        self.position = self.position if position is None else position
        self.total = self.total if total is None else total
        self.postfix = self.postfix if postfix is None else postfix
        self.seconds_left = self.seconds_left if seconds_left is None else seconds_left
        self.update(0)

    def write(self, line: str) -> None:
        say(line)
        if self._columns and (elapsed := time.monotonic() - self._started) >= SILENT_SECONDS:
            self._show(elapsed)

    def close(self) -> None:
        _erase()

    def _show(self, elapsed: float) -> None:
        global _drawn
        left, done = self.seconds_left, self.position - self._initial
        if left is None and self.total and done > 0:
            left = elapsed * (self.total - self.position) / done
        amount = tqdm.format_sizeof if self.unit == "B" else lambda count: f"{math.floor(count):,}"
        counts = "/".join(amount(count) for count in (self.position, self.total) if count is not None)
        estimate = "" if left is None else f"{tqdm.format_interval(max(left, 0))} left"
        status = ", ".join(filter(None, [f"{counts} {self.unit}", estimate, self.postfix]))
        if not self._columns:
            say(f"{self.label}: {status}")
            return
        layout = "{desc}: {percentage:3.0f}%|{bar:15}|{postfix}" if self.total else "{desc}{postfix}"
        position = min(self.position, self.total or 0)
        meter = tqdm.format_meter(position, self.total, elapsed, prefix=self.label, bar_format=layout)
        line = f"{meter} {status}"[: self._columns - 1]
        print(f"\r{line:<{_drawn}}", end="", flush=True)
        _drawn = len(line)


def progress_bar(total: float | None, label: str, unit: str, initial: float = 0) -> ProgressBar:
    """Return a bar that shows once its work has lasted two seconds. The unit "B" counts bytes.

    `initial` was done before the bar began, and does not count towards its pace.
    """
    return ProgressBar(total, label, unit, initial)


def _erase() -> None:
    global _drawn
    if _drawn:
        print(f"\r{'':<{_drawn}}\r", end="", flush=True)
    _drawn = 0


def _columns() -> int:
    """Return the room for a bar; 0 where the output is a log."""
    if os.environ.get("CBM_HEADLESS"):
        # The kernel of `cbm run` cannot see where its output goes, so the command says.
        columns = os.environ.get("CBM_TERMINAL", "")
        return int(columns) if columns.isdigit() else 0
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return _NOTEBOOK_COLUMNS
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 0
