"""Planning, whose time should grow with the number of runs and no faster."""

import contextlib
import io
from pathlib import Path

from benchmarks.common import report, timed
from cbmlib.kit import Study
from cbmlib.kit.store.record import Record

_ARMS = 6


def planning(scratch: Path) -> None:
    """Plan Table 2 with half of its runs in the store."""
    seconds = {}
    for runs in (900, 3600):
        seeds, folder = range(runs // _ARMS), scratch / f"planning{runs}"
        history = [{"epoch": epoch, "loss": 1.0, "accuracy": 50.0, "seconds": 1.0} for epoch in (1, 2, 3)]
        with contextlib.redirect_stdout(io.StringIO()):
            earlier = Study("table2", "smoke", results=folder, seeds=seeds[::2])
            for run in (job.run for jobs in earlier.jobs.values() for job in jobs):
                record = Record(
                    run=run, profile="smoke", hardware="CPU", metrics={"accuracy": 50}, history=history
                )
                earlier.store.save(record)
            study = Study("table2", "smoke", results=folder, seeds=seeds)
            seconds[runs] = timed(study.print_plan)
    growth = seconds[3600] / seconds[900]
    measured = f"{seconds[3600]:.1f} s, {growth:.1f} times that of 900"
    report("planning 3,600 runs", measured, "5 s, and linear", seconds[3600] < 5 and growth < 6)
