"""The description of a run, and the record of a finished one. See docs/formats.md."""

import base64
import zlib
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from cbmlib.kit.support.files import digest_of
from cbmlib.kit.support.settings import Recipe

FORMAT = 1
# Raise this when a change to training gives other results for the same settings.
ALGORITHM = 1


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class RegimeSpec(Frozen):
    name: str
    options: dict[str, Any]


class Run(Frozen):
    recipe: Recipe
    regimes: tuple[RegimeSpec, ...]
    seed: int
    precision: Literal["fp32", "bf16"]
    inputs: dict[str, str]  # content hashes of the data, weights, similarity and regime files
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


def pack(classes: np.ndarray | None) -> str:
    if classes is None:
        return ""
    return base64.b64encode(zlib.compress(classes.astype("<u4").tobytes(), 9)).decode()


def unpack(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)) if text else b"", "<u4").astype(np.int64)
