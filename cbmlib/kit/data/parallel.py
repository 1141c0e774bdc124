"""Working through many files on all cores, in order, with a bar."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import psutil

from cbmlib.kit.support.bars import progress_bar
from cbmlib.kit.support.errors import UserError

Result = TypeVar("Result")

_TRIAL_SECONDS = 0.2
_CHUNK_SECONDS = 0.1
_WORTH_WORKERS_SECONDS = 0.5
_BYTES_PER_WORKER = 2**29
_MOST_WORKERS = 32

_work: Callable[[int], Any]  # in a worker


def map_rows(work: Callable[[int], Result], rows: Sequence[int], label: str) -> list[Result]:
    """Return `work(row)` for each row. It may run in another process, so it returns what it finds."""
    results: list[Result] = []
    workers, started = worker_count(), time.monotonic()
    with progress_bar(len(rows), label, "files") as bar:
        # The pace of the first rows tells whether workers pay, and how many rows to hand out at once.
        for done, row in enumerate(rows, 1):
            results.append(work(row))
            bar.update()
            seconds, left = time.monotonic() - started, len(rows) - done
            if workers > 1 and seconds >= _TRIAL_SECONDS and left * seconds / done > _WORTH_WORKERS_SECONDS:
                size = max(1, min(int(_CHUNK_SECONDS * done / max(seconds, 1e-6)), left // workers))
                chunks = [rows[start : start + size] for start in range(done, len(rows), size)]
                for chunk in _in_workers(work, chunks, min(workers, len(chunks))):
                    results += chunk
                    bar.update(len(chunk))
                break
    return results


def worker_count() -> int:
    # Workers are forked, which only Linux does safely. A fresh interpreter would import torch again,
    # and run a script that has no main guard again.
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    room = psutil.virtual_memory().available // _BYTES_PER_WORKER
    return max(1, min(len(os.sched_getaffinity(0)), int(room), _MOST_WORKERS))


def _in_workers(
    work: Callable[[int], Result], chunks: list[Sequence[int]], workers: int
) -> Iterator[list[Result]]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work, os.getpid()))
    try:
        yield from pool.map(_work_through, chunks)
    except BrokenProcessPool:
        raise UserError(
            "a process reading the data was killed, perhaps for lack of memory; run the command again"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[int], Any], parent: int) -> None:
    global _work
    _work = work
    gc.freeze()  # A collection would copy the pages shared with the parent.
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Its thread pool does not survive a fork.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _work_through(rows: Sequence[int]) -> list[Any]:
    return [_work(row) for row in rows]
