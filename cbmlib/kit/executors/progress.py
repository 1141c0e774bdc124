"""The progress of a command's runs: a bar with the time left, and a line for each event."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from cbmlib.kit.executors.job import Job
from cbmlib.kit.support.bars import progress_bar, say
from cbmlib.kit.support.clock import duration
from cbmlib.kit.training.interface import Epoch

_SCORES = {"accuracy": "accuracy {:.2f}%", "map50": "mAP {:.3f}"}
_SECONDS_BETWEEN_ESTIMATES = 0.5

Group = tuple[str, ...]


@dataclass
class Expected:
    """What is left of one run. It is taken to be as far off its estimate as the runs most like it."""

    column: str
    epochs: int
    epoch_seconds: float
    arm: str = ""

    @property
    def groups(self) -> list[Group]:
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
        self.total = total
        self.ended = 0
        self._expected = dict(expected or {})
        self._workers, self._deadline = workers, deadline
        self._started = time.monotonic()
        self._last_score: dict[str, str] = {}
        self._latest_epoch = ""
        # The seconds of the epochs so far, by group.
        self._measured_seconds: defaultdict[Group, float] = defaultdict(float)
        self._expected_seconds: defaultdict[Group, float] = defaultdict(float)
        epochs = sum(run.epochs for run in self._expected.values())
        self._bar = progress_bar(epochs or None, "Training", "epochs", time_left=False)
        self._estimate()

    def say(self, text: str) -> None:
        say(f"[{self.ended}/{self.total}, {duration(time.monotonic() - self._started)}] {text}")

    def expect(self, job: Job) -> None:
        """Count a run that turned out to be missing only once its data was read."""
        if job.title not in self._expected:
            self._expected[job.title] = Expected("", job.run.recipe.epochs, 0)
            self.total += 1
            self._bar.total = (self._bar.total or 0) + job.run.recipe.epochs

    def drop(self, title: str) -> None:
        """Forget a run that will not be trained after all."""
        if run := self._expected.pop(title, None):
            self.total -= 1
            self._bar.total = (self._bar.total or 0) - run.epochs

    def epoch(self, job: Job, epoch: Epoch) -> None:
        for name, text in _SCORES.items():
            if name in epoch:
                self._last_score[job.title] = text.format(epoch[name])
        if run := self._expected.get(job.title):
            run.epochs = max(run.epochs - 1, 0)
            for other in self._expected.values():  # A run with no estimate is taken to be like this one.
                other.epoch_seconds = other.epoch_seconds or epoch["seconds"]
            for group in run.groups:
                self._measured_seconds[group] += epoch["seconds"]
                self._expected_seconds[group] += run.epoch_seconds
        if time.monotonic() - self._estimated_at > _SECONDS_BETWEEN_ESTIMATES:
            self._estimate()
        # The numbers come before the title, since a narrow terminal cuts the line's end.
        loss = f"loss {epoch['loss']:.3f}" if "loss" in epoch else ""
        place = f"epoch {epoch['epoch']:.0f}/{job.run.recipe.epochs} of {job.title}"
        self._latest_epoch = _joined(loss, self._last_score.get(job.title, ""), place)
        self.tick(epochs=1)

    def tick(self, epochs: int = 0) -> None:
        """Let the clock move, also within a long epoch."""
        left = self._left - (time.monotonic() - self._estimated_at)
        if self._deadline is not None:
            left = min(left, self._deadline - time.time())
        estimate = f"{duration(left)} left" if left >= 1 else ""  # One that has run out is no news.
        self._bar.set_postfix_str(_joined(estimate, self._latest_epoch), refresh=False)
        self._bar.update(epochs)

    def seconds_left(self) -> float:
        runs = [run.epochs * run.epoch_seconds * self._pace(run) for run in self._expected.values()]
        return max(sum(runs) / self._workers, *runs, 0)

    def end(self, job: Job, status: str, error: str = "") -> None:
        self.ended += 1
        if run := self._expected.pop(job.title, None):
            self._bar.n += run.epochs
        score = self._last_score.get(job.title, "")
        outcomes = {
            "trained": _joined("done", score),
            "paused": _joined(f"paused after epoch {job.until_epoch}", score),
            "cached": "finished by another process",
        }
        outcome = outcomes.get(status, f"FAILED, {error}")
        self.say(f"{job.title}: {outcome}")

    def close(self) -> None:
        self._bar.close()

    def _estimate(self) -> None:
        self._left = self.seconds_left()
        self._estimated_at = time.monotonic()

    def _pace(self, run: Expected) -> float:
        """Return how many times longer than expected the runs most like this one have taken."""
        for group in run.groups:
            if self._expected_seconds[group]:
                return self._measured_seconds[group] / self._expected_seconds[group]
        return 1.0


def _joined(*parts: str) -> str:
    return ", ".join(part for part in parts if part)
