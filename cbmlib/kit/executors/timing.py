"""Timing a few real steps on random pixels, in a process of its own: only its end frees a CUDA context."""

import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from cbmlib.kit.executors.hardware import set_up_torch
from cbmlib.kit.store.record import Frozen, Precision
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.task_kinds import task_kind
from cbmlib.kit.training.interface import Task
from cbmlib.kit.training.rehearsal import HARMLESS_RATE, noise

_STEPS = {"cpu": 2, "cuda": 20}


class Timing(Frozen):
    recipe: Recipe  # of a classifier
    device: str
    precision: Precision
    threads: int


@cache
def sample_seconds(timing: Timing) -> tuple[float, float]:
    """Return the seconds that it takes to train on one sample, and to score one."""
    command = [sys.executable, "-P", "-m", __name__, timing.model_dump_json()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or "it was killed"
        raise UserError(
            f"a trial step of {timing.recipe.model} failed ({cause}); if memory ran out, lower batch_size"
        )
    training, scoring = map(float, done.stdout.split()[-2:])
    return training, scoring


def _measure(timing: Timing) -> tuple[float, float]:
    from cbmlib.kit.classification.trainer import ClassificationTrial

    set_up_torch(timing.threads)
    recipe = timing.recipe.model_copy(update={"pretrained": False, "learning_rate": HARMLESS_RATE})
    samples = _STEPS[timing.device] * recipe.batch_size
    task = Task(recipe, {}, 0, Path(), Path(), timing.device, timing.precision)
    trainer = ClassificationTrial(task, noise(task_kind(recipe.model).shape(recipe), samples), classes=10)
    for _ in range(2):  # The first time, kernels are loaded and chosen. Both calls wait for the device.
        started = time.perf_counter()
        trainer.train_epoch(0)
        trained = time.perf_counter()
        trainer.evaluate()
    return (trained - started) / samples, (time.perf_counter() - trained) / samples


if __name__ == "__main__":
    print(*_measure(Timing.model_validate_json(sys.argv[1])))
