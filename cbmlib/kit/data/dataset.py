"""A decoded data set, read from the cache."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib.kit.data.cache import INDEX, PIXELS
from cbmlib.kit.data.soundness import left_out_text
from cbmlib.kit.data.splits import held_for_validation, stratified_subset
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe


@dataclass(frozen=True)
class Split:
    path: Path
    shape: tuple[int, ...]  # of one sample, channels last
    dtype: np.dtype
    rows: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sample_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, positions: np.ndarray) -> np.ndarray:
        """Read some samples. Plain reads, unlike a memory map, keep the process's memory flat."""
        samples = np.empty((len(positions), *self.shape), self.dtype)
        with self.path.open("rb", buffering=0) as file:
            for sample, row in zip(samples, self.rows[positions].tolist(), strict=True):
                file.seek(row * sample.nbytes)
                if file.readinto(sample.data) != sample.nbytes:
                    raise UserError(f"{self.path} is cut short; run the command again to rebuild it")
        return samples


class Dataset:
    """Samples are ordered by class and content, so any layout of the same pictures trains alike."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = json.loads((folder / INDEX).read_bytes())
        self.fingerprint: str = index["fingerprint"]
        self.classes: list[str] = index["classes"]
        self.class_names: list[str] = index["class_names"]
        self.warnings: list[str] = index["warnings"]
        # How many samples were left out, by a phrase such as "training copies of test pictures".
        self.left_out: dict[str, int] = index["left_out"]
        # Why a run that an earlier release made of the same files may have had other data.
        self.differences: list[str] = index["differences"]
        self.split_drawn: bool = index["split_drawn"]
        self.reading: dict[str, Any] = index["reading"]  # for `reading.read_sample`
        self.names: list[str] = index["names"]
        self.labels, self.splits = np.array(index["labels"]), np.array(index["splits"])
        self._shape, self._dtype = tuple(index["shape"]), np.dtype(index["dtype"])
        self._groups = np.array(index["groups"])
        self._order = np.lexsort((np.array(index["digests"]), self.labels))

    def count(self, split: str) -> int:
        return int((self.splits == split).sum())

    def class_counts(self, split: str) -> list[int]:
        """Return how many samples each class has in "train", "validation" or "test"."""
        counts: list[int] = np.bincount(
            self.labels[self.splits == split], minlength=len(self.classes)
        ).tolist()
        return counts

    def summary(self) -> str:
        splits = [split for split in ("train", "validation", "test") if self.count(split)]
        counts = ", ".join(f"{self.count(split):,} {split}" for split in splits)
        drawn = " (split by class with a fixed seed)" if self.split_drawn else ""
        return f"{len(self.classes)} classes, {counts}{drawn}{left_out_text(self.left_out)}"

    def image_shape(self, recipe: Recipe) -> tuple[int, ...]:
        """Return the size at which the model sees a sample, without channels."""
        return self._shape[:-1] if len(self._shape) == 4 else (recipe.side, recipe.side)

    def splits_as_used(self, recipe: Recipe) -> np.ndarray:
        """Return each sample's split, with "validation" for those that `recipe` holds out of training."""
        splits = self.splits.astype(object)
        needs_validation = recipe.hold_out_validation or recipe.evaluate_on == "validation"
        if needs_validation and not self.count("validation"):
            train = np.flatnonzero(self.splits == "train")
            held = held_for_validation(self.labels[train].tolist(), self._groups[train].tolist())
            if not held.any():
                raise UserError("the training set is too small to hold out a validation split; add samples")
            splits[train[held]] = "validation"
        return splits

    def splits_for(self, recipe: Recipe) -> tuple[Split, Split]:
        """Return what `recipe` trains on and what it is scored on."""
        splits = self.splits_as_used(recipe)[self._order]
        train, scored = self._order[splits == "train"], self._order[splits == recipe.evaluate_on]
        return self._split(train, recipe.train_images), self._split(scored, recipe.test_images)

    def _split(self, rows: np.ndarray, count: int | None) -> Split:
        rows = rows[stratified_subset(self.labels[rows], count)]
        return Split(self.folder / PIXELS, self._shape, self._dtype, rows, self.labels[rows])
