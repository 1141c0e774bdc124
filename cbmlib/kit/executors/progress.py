"""Progress as plain lines, which read the same in a terminal, a log and a notebook."""

import time

from cbmlib.kit.executors.job import Job
from cbmlib.kit.training.task import Epoch

_SECONDS_BETWEEN_LINES = 15


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    def __init__(self, total: int) -> None:
        self.total, self.ended = total, 0
        self._started = time.monotonic()
        self._last_line: dict[str, float] = {}
        self._last_score: dict[str, str] = {}

    def say(self, text: str) -> None:
        print(f"[{self.ended}/{self.total}, {duration(time.monotonic() - self._started)}] {text}", flush=True)

    def epoch(self, job: Job, epoch: Epoch) -> None:
        key, now = job.run.key, time.monotonic()
        score = f", accuracy {epoch['accuracy']:.2f}%" if "accuracy" in epoch else ""
        score = self._last_score[key] = f", mAP {epoch['map50']:.3f}" if "map50" in epoch else score
        if now - self._last_line.setdefault(key, now - epoch["seconds"]) >= _SECONDS_BETWEEN_LINES:
            self._last_line[key] = now
            place = f"epoch {epoch['epoch']:.0f}/{job.run.recipe.epochs}"
            self.say(f"{job.title}: {place}, loss {epoch['loss']:.3f}{score}")

    def end(self, job: Job, status: str, error: str = "") -> None:
        self.ended += 1
        outcome = {
            "trained": f"done{self._last_score.get(job.run.key, '')}",
            "cached": "finished by another process",
        }
        self.say(f"{job.title}: {outcome.get(status, f'FAILED, {error}')}")
