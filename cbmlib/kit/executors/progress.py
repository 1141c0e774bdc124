"""The progress of a command's runs: a bar with the time left, and a line for each event."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from cbmlib.kit.executors.job import Job
from cbmlib.kit.support.bars import progress_bar
from cbmlib.kit.support.clock import duration
from cbmlib.kit.training.task import Epoch

_SCORES = {"accuracy": "accuracy {:.2f}%", "map50": "mAP {:.3f}"}


@dataclass
class Expected:
    """What is left of one run. It is taken to be as far off its estimate as the runs most like it."""

    column: str
    epochs: int
    epoch_seconds: float
    arm: str = ""

    @property
    def groups(self) -> list[tuple[str, ...]]:
        """From the narrowest to the widest. Arms can differ severalfold, as CL-MAE does from MAE."""
        return [(self.column, self.arm), (self.column,), ()]


class Progress:
    def __init__(
        self,
        total: int,
        expected: Mapping[str, Expected] | None = None,
        workers: int = 1,
        deadline: float | None = None,
    ) -> None:
        """`expected` is by the runs' titles."""
        self.total, self.ended = total, 0
        self._expected, self._workers, self._deadline = dict(expected or {}), workers, deadline
        self._started = self._last_estimate = time.monotonic()
        self._last_score: dict[str, str] = {}
        self._seconds: dict[tuple[str, ...], list[float]] = {}  # by group: measured, and expected
        self._bar = progress_bar(
            sum(run.epochs for run in self._expected.values()) or None, "Training", "epochs"
        )
        self._left = self.seconds_left()

    def say(self, text: str) -> None:
        self._bar.write(f"[{self.ended}/{self.total}, {duration(time.monotonic() - self._started)}] {text}")

    def expect(self, job: Job) -> None:
        """Count a run that turned out to be missing only once its data was read."""
        if (
            self._expected.setdefault(job.title, unplanned := Expected("", job.run.recipe.epochs, 0))
            is unplanned
        ):
            self.total += 1
            self._bar.set(total=(self._bar.total or 0) + unplanned.epochs)

    def drop(self, title: str) -> None:
        """Forget a run that will not be trained after all."""
        if run := self._expected.pop(title, None):
            self.total -= 1
            self._bar.set(total=(self._bar.total or 0) - run.epochs)

    def epoch(self, job: Job, epoch: Epoch) -> None:
        scores = [text.format(epoch[name]) for name, text in _SCORES.items() if name in epoch]
        score = self._last_score[job.title] = "".join(f", {text}" for text in scores)
        if run := self._expected.get(job.title):
            run.epochs, run.epoch_seconds = max(run.epochs - 1, 0), run.epoch_seconds or epoch["seconds"]
            for group in run.groups:
                totals = self._seconds.setdefault(group, [0.0, 0.0])
                totals[0] += epoch["seconds"]
                totals[1] += run.epoch_seconds
        if time.monotonic() - self._last_estimate > 0.5:
            self._left, self._last_estimate = self.seconds_left(), time.monotonic()
        place = f"epoch {epoch['epoch']:.0f}/{job.run.recipe.epochs}"
        loss = f", loss {epoch['loss']:.3f}" if "loss" in epoch else ""
        self._bar.postfix = f"{job.title}: {place}{loss}{score}"
        self._bar.position += 1
        self.tick()

    def tick(self) -> None:
        """Let the clock move within a long epoch."""
        left = self._left - (time.monotonic() - self._last_estimate)
        left = left if self._deadline is None else min(left, self._deadline - time.time())
        self._bar.seconds_left = left if left >= 1 else None  # An estimate that has run out is no news.
        self._bar.update(0)

    def seconds_left(self) -> float:
        def pace(run: Expected) -> float:
            measured, expected = next(filter(None, map(self._seconds.get, run.groups)), (1, 1))
            return measured / expected

        runs = [run.epochs * run.epoch_seconds * pace(run) for run in self._expected.values()]
        return max(sum(runs) / self._workers, *runs, 0)

    def end(self, job: Job, status: str, error: str = "") -> None:
        self.ended += 1
        if run := self._expected.pop(job.title, None):
            self._bar.position += run.epochs
        score = self._last_score.get(job.title, "")
        outcome = {
            "trained": f"done{score}",
            "paused": f"paused after epoch {job.until_epoch}{score}",
            "cached": "finished by another process",
        }
        self.say(f"{job.title}: {outcome.get(status, f'FAILED, {error}')}")

    def close(self) -> None:
        self._bar.close()
