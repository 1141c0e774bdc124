"""A few steps of the real model on noise, so that a regime's fault shows before a sweep starts."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cbmlib.kit.regimes import REGISTRY, Regime, blame, hook_error, overrides
from cbmlib.kit.regimes.user_files import HookError
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.support.tracebacks import first_line
from cbmlib.kit.training.holdings import holdings
from cbmlib.kit.training.hooks import ChoiceError, applied_values, chosen_samples, declared_state
from cbmlib.kit.training.interface import Task
from cbmlib.kit.training.kind import TaskKind, Trial

_CLASSES, _SAMPLES, _BATCH_SIZE = 2, 8, 2
_SMALL_IMAGE, _EPOCHS_IF_SMALL = 64**2, 7
HARMLESS_RATE = 1e-6  # On so few samples, the real one could make the model diverge.

Values = dict[Any, Tensor]


def start_trial(kind: TaskKind, task: Task, pixels: np.ndarray, classes: int) -> Trial | None:
    """Set `task` up on `pixels`, eagerly and on the processor."""
    recipe = task.recipe.model_copy(update={"learning_rate": HARMLESS_RATE})
    task = replace(task, recipe=recipe, device="cpu", precision="fp32", compile=False)
    return kind.trial(task, pixels, classes)


@contextmanager
def trying(task: Task) -> Iterator[None]:
    """Leave torch's random state alone, and turn a fault into a message with the user's file and line."""
    try:
        with torch.random.fork_rng([]), torch.enable_grad():
            yield
    except Exception as error:
        if place := blame(error):
            raise UserError(place) from None
        if isinstance(error, UserError):
            raise
        regimes = "+".join(task.regimes) or "conventional"
        problem = f"a training step of {task.recipe.model} under {regimes} fails with {first_line(error)}"
        raise UserError(problem) from error


def rehearse(kind: TaskKind, recipe: Recipe, regimes: Mapping[str, Mapping[str, Any]]) -> None:
    """Raise UserError if a hook of `regimes` fails, or if a resumed run would differ from an unbroken one."""
    for name in regimes:
        _check_signatures(REGISTRY[name])
    pixels = noise(kind.shape(recipe), _SAMPLES)
    with TemporaryDirectory() as folder:
        similarity = Path(folder, "similarity.npy")
        np.save(similarity, np.eye(_CLASSES))
        untrained = recipe.model_copy(update={"pretrained": False})
        task = Task(untrained, regimes, 0, Path(folder), Path(folder, "unused"), similarity=similarity)
        with trying(task):
            unbroken = start_trial(kind, task, pixels, _CLASSES)
            resumed = start_trial(kind, task, pixels, _CLASSES)
            if unbroken and resumed:
                _play(unbroken, resumed, _epochs_to_try(recipe.epochs, kind.shape(recipe)))


def _play(unbroken: Trial, resumed: Trial, epochs: list[int]) -> None:
    *earlier, last = epochs
    try:
        for epoch in earlier:
            unbroken.start_epoch(epoch)
            _try_epoch(unbroken, epoch)
        _take_over(resumed, unbroken)
        _check_resuming(unbroken, resumed, last)
    except UserError as error:
        if isinstance(error, HookError):  # Any other is the regime's verdict on noise.
            raise


def _try_epoch(trial: Trial, epoch: int) -> Values:
    """Take one step of an epoch that has been started. Return what it did."""
    order = torch.arange(_SAMPLES)
    with suppress(ChoiceError):  # The choice may be right among the real samples.
        order = chosen_samples(trial.regimes, order, 0, epoch)
    images, result = trial.try_step(epoch, order.repeat(_BATCH_SIZE)[:_BATCH_SIZE])
    for regime in trial.regimes:
        regime.phase()
    applied = {name: torch.tensor(value) for name, value in applied_values(trial.regimes).items()}
    return {"order": order, "images": images, "result": result} | applied


def _take_over(resumed: Trial, unbroken: Trial) -> None:
    """Restore what a checkpoint would hold of the model and the regimes."""
    resumed.model.load_state_dict(unbroken.model.state_dict())
    for regime, original in zip(resumed.regimes, unbroken.regimes, strict=True):
        state, saved = declared_state([regime]), declared_state([original])
        if state.keys() != saved.keys() or any(state[name].shape != saved[name].shape for name in state):
            raise hook_error(regime, "state", "must return the same names and shapes from the start")
        for name, tensor in state.items():
            tensor.copy_(saved[name])


def _check_resuming(unbroken: Trial, resumed: Trial, epoch: int) -> None:
    at_start, at_end = [], []
    for trial in (unbroken, resumed):
        trial.start_epoch(epoch)
        at_start.append(_held(trial))
        at_end.append(_try_epoch(trial, epoch) | _held(trial))
    if not _differing(*at_end):
        return  # Whatever was forgotten has been worked out again.
    forgotten = _differing(*at_start)
    for regime in unbroken.regimes:
        names = sorted({path.partition(".")[0] for owner, path in forgotten if owner == regime.name})
        if names:
            raise HookError(
                f"regime '{regime.name}' carries {', '.join(names)} from one epoch to the next without "
                "declaring it, so a resumed run would differ from an unbroken one; return it from state(), "
                "as a tensor, or set it anew in set_epoch"
            )


def _held(trial: Trial) -> Values:
    """Return a copy of what the regimes hold, by regime and path, less the model's own tensors."""
    the_models = {id(tensor) for tensor in (*trial.model.parameters(), *trial.model.buffers())}
    held = {}
    for regime in trial.regimes:
        for path, value in holdings(regime).items():
            if id(value) not in the_models:
                held[regime.name, path] = torch.as_tensor(value).detach().clone()
    return held


def _differing(first: Values, second: Values) -> list[Any]:
    def same(one: Tensor, other: Tensor) -> bool:
        if one.shape != other.shape:
            return False
        # The two models part by one step at the harmless rate, since their optimisers' moments differ.
        return torch.allclose(one.double(), other.double(), atol=1e-4, equal_nan=True)

    return [key for key in first if key in second and not same(first[key], second[key])]


def _check_signatures(regime: type[Regime]) -> None:
    for hook, original in vars(Regime).items():
        if inspect.isfunction(original) and not hook.startswith("_") and overrides(regime, hook):
            arguments = list(inspect.signature(original).parameters)
            given = arguments if inspect.isfunction(inspect.getattr_static(regime, hook)) else arguments[1:]
            try:
                inspect.signature(getattr(regime, hook)).bind(*given)
            except TypeError:
                problem = f"cannot be called as {hook}({', '.join(arguments)})"
                raise hook_error(regime, hook, problem) from None


def _epochs_to_try(epochs: int, shape: tuple[int, ...]) -> list[int]:
    """Return the first two and the last, and for small images, whose steps are quick, some between."""
    last = epochs - 1
    chosen = {0, min(1, last), last}
    if math.prod(shape) <= _SMALL_IMAGE:
        chosen.update(np.linspace(0, last, _EPOCHS_IF_SMALL).round().astype(int).tolist())
    return sorted(chosen)


def noise(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Return random samples in the form in which pictures, or volumes, are stored."""
    random = np.random.default_rng(0)
    if len(shape) == 3:
        return random.standard_normal((count, *shape, 1), dtype=np.float32)
    return random.integers(256, size=(count, *shape, 3), dtype=np.uint8)
