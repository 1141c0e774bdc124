"""The description of a run, and the record of a finished, failed or paused one. See docs/formats.md."""

import base64
import zlib
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store import scores
from cbmlib.kit.support.files import digest_of
from cbmlib.kit.support.settings import Recipe

FORMAT = 4
# Raise this when a change to training gives other results for the same settings.
ALGORITHM = 1
_MOST_PACKED_BYTES = 40_000_000  # ten million samples

Precision = Literal["fp32", "fp16", "bf16"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class RegimeSpec(Frozen):
    name: str
    options: dict[str, Any]

    @property
    def all_options(self) -> dict[str, Any]:
        """The options, with those that a record leaves out at the values that it implies."""
        return {**REGISTRY[self.name].Options.IMPLIED, **self.options}


class Run(Frozen):
    recipe: Recipe
    regimes: tuple[RegimeSpec, ...]
    seed: int
    precision: Precision  # in which it was begun; see `Record.precisions`
    inputs: dict[str, str]  # content hashes of the data, weights, similarity, regime files and what they read
    algorithm: int = ALGORITHM

    @field_validator("recipe", mode="before")
    @classmethod
    def _as_its_release_meant_it(cls, stored: Any) -> Any:
        return {**Recipe.IMPLIED, **stored} if isinstance(stored, dict) else stored

    @cached_property
    def key(self) -> str:
        # The data's content identifies it, whatever its folder is called.
        return digest_of(self.model_dump(mode="json", exclude={"recipe": {"dataset"}}))

    @property
    def title(self) -> str:
        regimes = "+".join(regime.name for regime in self.regimes) or "conventional"
        return f"{self.recipe.model} {self.recipe.dataset} {regimes} seed {self.seed}"


class Record(Frozen):
    """A finished run, or with `error` set a failed one."""

    format: int = FORMAT
    run: Run
    profile: str
    error: str | None = None
    date: str = ""
    hardware: str = ""
    threads: int = 1
    versions: dict[str, str] = {}
    cpu_seconds_per_epoch: float = 0.0
    peak_memory_mb: float = 0.0
    metrics: dict[str, float] = {}
    classes: list[str] = []
    history: list[dict[str, float]] = []
    details: dict[str, Any] = {}
    packed_predictions: str = ""
    packed_labels: str = ""

    @property
    def predictions(self) -> np.ndarray:
        return unpack(self.packed_predictions)

    @property
    def labels(self) -> np.ndarray:
        return unpack(self.packed_labels)

    @property
    def is_finished(self) -> bool:
        return self.error is None

    @property
    def precisions(self) -> list[str]:
        """Those that its epochs were trained in, in order. Only an epoch in fp16 has a loss scale."""
        used = ["fp16" if "loss_scale" in epoch else self.run.precision for epoch in self.history]
        return list(dict.fromkeys(used or [self.run.precision]))

    def with_classes(self, classes: list[str]) -> Self:
        """Return the record under these names, which decide what its sensitivity and specificity are."""
        metrics = self.metrics
        if len(classes) == 2 and len(self.labels) and not metrics.keys().isdisjoint(scores.RECALLS):
            true_scores = scores.prediction_scores(self.predictions, self.labels, classes)
            metrics = {name: value for name, value in metrics.items() if name not in scores.RECALLS}
            metrics |= {name: value for name, value in true_scores.items() if name in scores.RECALLS}
        return self.model_copy(update={"classes": classes, "metrics": metrics})

    def contradiction(self) -> str | None:
        """Return how the record disagrees with itself, if it does."""
        return (
            self._against_predictions()
            or scores.out_of_range(self.metrics)
            or scores.against_details(self.metrics, self.details)
            or self._against_history()
        )

    def _against_predictions(self) -> str | None:
        predictions, labels = self.predictions, self.labels
        if len(predictions) != len(labels):
            return f"it has {len(predictions)} predictions for {len(labels)} labels"
        if not len(labels):
            return None
        if max(predictions.max(), labels.max()) >= len(self.classes):
            return f"its predictions or labels go beyond its {len(self.classes)} classes"
        true_scores = scores.prediction_scores(predictions, labels, self.classes)
        return scores.against_predictions(self.metrics, true_scores)

    def _against_history(self) -> str | None:
        if not self.is_finished or not self.history:
            return None
        last = self.history[-1]
        if last.get("epoch") != self.run.recipe.epochs:
            return f"its history does not end at epoch {self.run.recipe.epochs}"
        for name in self.metrics.keys() & last.keys():
            best = max(epoch.get(name, -np.inf) for epoch in self.history)
            stated = (self.metrics[name], self.metrics.get(f"best_{name}", best))
            if not np.allclose(stated, (last[name], best), rtol=1e-5):
                return f"its {name} is not that of its history"
        return None


class PausedRecord(Record):
    """A run as far as its last checkpoint. It has a history, and no metrics."""

    status: Literal["paused"] = "paused"

    @property
    def is_finished(self) -> bool:
        return False


def pack(classes: np.ndarray | None) -> str:
    if classes is None:
        return ""
    return base64.b64encode(zlib.compress(classes.astype("<u4").tobytes(), 9)).decode()


def unpack(text: str) -> np.ndarray:
    unpacker = zlib.decompressobj()
    content = unpacker.decompress(base64.b64decode(text), _MOST_PACKED_BYTES)
    if text and not unpacker.eof:
        raise ValueError("cut short, or too long")
    return np.frombuffer(content, "<u4").astype(np.int64)
