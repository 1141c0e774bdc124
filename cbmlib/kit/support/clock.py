"""A command's time limit, and durations in words."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTime(BaseException):
    """Like Ctrl-C, it passes through code that catches errors."""


def is_past(deadline: float | None) -> bool:
    return deadline is not None and time.time() >= deadline


@contextmanager
def until(deadline: float | None) -> Iterator[None]:
    """Raise OutOfTime within the block at `deadline`, which is by time.time()."""
    if is_past(deadline):
        raise OutOfTime
    if deadline is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise OutOfTime

    earlier = signal.signal(signal.SIGUSR1, interrupt)
    alarm = threading.Timer(
        deadline - time.time(), signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)
    )
    alarm.start()
    try:
        yield
    finally:
        alarm.cancel()
        alarm.join()
        signal.signal(signal.SIGUSR1, earlier)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"
