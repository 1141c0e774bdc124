"""What a trainer is given, what it hands back, and how it may fail."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cbmlib.kit.regimes import Context, Regime, build_regime
from cbmlib.kit.store.record import Precision
from cbmlib.kit.support.settings import Recipe

Epoch = dict[str, float]


class DivergedError(RuntimeError):
    """The loss or the model's output stopped being finite."""


class SpoiltProcessError(RuntimeError):
    """A failed capture has left this process unfit to train. The run is saved: go on in a fresh one."""


@dataclass(frozen=True)
class Task:
    """One run as a trainer sees it, with no store. Its model decides its `TaskKind`."""

    recipe: Recipe
    regimes: Mapping[str, Mapping[str, Any]]  # options by name, in the order of application
    seed: int
    data: Path  # the prepared data set
    checkpoint: Path
    device: str = "cpu"
    precision: Precision = "fp32"
    compile: bool = False
    weights: Path | None = None
    similarity: Path | None = None
    on_epoch: Callable[[Epoch], None] = lambda epoch: None  # may raise to pause; the epoch is then saved
    on_checkpoint: Callable[[list[Epoch]], None] = lambda history: None
    key: str = ""  # of the run, which its checkpoint must carry
    deadline: float | None = None  # by time.time(); the process may be ended then without notice
    wants_model: bool = True  # False spares the work of making the model fit for use

    def build_regimes(self, context: Context) -> list[Regime]:
        return [build_regime(name, options, context) for name, options in self.regimes.items()]

    def class_similarity(self) -> torch.Tensor | None:
        return torch.from_numpy(np.load(self.similarity)) if self.similarity else None

    def scores_after(self, epoch: int) -> bool:
        """Return whether the model is scored after the 0-based `epoch`."""
        return epoch + 1 == self.recipe.epochs or (epoch + 1) % self.recipe.evaluate_every == 0


@dataclass(frozen=True)
class Outcome:
    classes: list[str]
    history: list[Epoch]
    metrics: dict[str, float]
    predictions: np.ndarray | None = None
    labels: np.ndarray | None = None
    details: dict[str, Any] = field(default_factory=dict)
    model: torch.nn.Module | None = None  # fit for use: its batch statistics are of unmasked images
    regime_states: dict[str, dict[str, torch.Tensor]] = field(default_factory=dict)  # by regime, at the end
    model_metrics: dict[str, float] | None = None  # the scores of `model`, where they are not `metrics`
