"""Working through many files on all cores, in order, with a bar."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed

from cbmlib.kit.support.bars import progress_bar

Job = TypeVar("Job")
Result = TypeVar("Result")

_TRIAL_JOBS = 16
_WORTH_A_THREAD_SECONDS = 0.001
_MOST_THREADS = 16  # Each holds a whole picture or scan in memory.


def map_in_order(
    work: Callable[[Job], Result], jobs: Sequence[Job], label: str, one_by_one: bool = False
) -> Iterator[Result]:
    """Yield `work(job)` for each job.

    Threads do the work, since the decoders let go of the interpreter. Unlike processes, they need not
    import torch again, and cannot outlive a command that is killed.
    """
    # The readers silence Pillow's warnings, and threads would restore each other's filters wrongly.
    with progress_bar(len(jobs), label, "files") as bar, warnings.catch_warnings(action="ignore"):
        quickest = float("inf")
        for job in jobs[:_TRIAL_JOBS]:
            started = time.thread_time()
            result = work(job)
            quickest = min(quickest, time.thread_time() - started)
            bar.update()
            yield result

        rest = jobs[_TRIAL_JOBS:]
        if one_by_one or quickest < _WORTH_A_THREAD_SECONDS:  # Over tiny files, threads only take turns.
            results = map(work, rest)
        else:
            threads = Parallel(min(cpu_count(), _MOST_THREADS), backend="threading", return_as="generator")
            results = threads(delayed(work)(job) for job in rest)
        for result in results:
            bar.update()
            yield result
