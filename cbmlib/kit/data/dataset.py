"""A decoded data set, read from the cache."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib.kit.data.cache import INDEX, LEFT_OUT, PIXELS
from cbmlib.kit.data.checking import Check
from cbmlib.kit.data.inspection import VolumeForm
from cbmlib.kit.data.leaks import held_out
from cbmlib.kit.data.names import some_of
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import digest_of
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


class Checked:
    """What the check of a set has found, whatever its task."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._index = index = json.loads((folder / INDEX).read_bytes())
        self.fingerprint: str = index["fingerprint"]
        self.classes: list[str] = index["classes"]
        self.class_names: list[str] = index["class_names"]
        self.reading: dict[str, Any] = index["reading"]  # for `reading.read_sample`
        self.warnings: list[str] = index["warnings"]
        # How many files were left out, by a phrase such as "training copies of test pictures".
        self.left_out: dict[str, int] = index["left_out"]
        self.left_out_file = folder / LEFT_OUT
        # What a caption must say of a published set: how many of its test pictures have training copies.
        self.notes: list[str] = index["notes"]
        self.differences = [f"{count:,} {what} are left out" for what, count in self.left_out.items()]

    def count(self, split: str) -> int:
        return int(self._index["counts"].get(split, 0))

    def summary(self, recipe: Recipe | None = None) -> str:
        """Say in a few lines how the data was read, and how much of it `recipe` uses if that is not all."""
        counts = [f"{self.count(s):,} {s}" for s in ("train", "validation", "test") if self.count(s)]
        if "objects" in self._index:
            counts.append(f"{self._index['objects']:,} objects")
        splits = f"splits: the data holds {', '.join(counts)}, from {self._index['split_source']}"
        if recipe and (used := self.used_by(recipe)) != (self.count("train"), self.count("test")):
            splits += f"; a run trains on {used[0]:,} and is scored on {used[1]:,}"
        lines = [
            f"{len(self.classes):,} classes: {some_of(self.class_names, 20)}",
            splits,
            f"subjects: {self._index['subjects'] or 'none, so each sample stands alone'}",
        ]
        if self.left_out:
            reasons = ", ".join(f"{count:,} {what}" for what, count in self.left_out.items())
            lines.append(f"left out: {reasons}; listed in {self.left_out_file}")
        return "\n  ".join([*lines, *(f"copies: {note}" for note in self.notes)])

    def used_by(self, recipe: Recipe) -> tuple[int, int]:
        """Return how many samples `recipe` trains on, and how many it is scored on."""
        raise NotImplementedError


class Dataset(Checked):
    """Samples are ordered by class and content, so any layout of the same pictures trains alike."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        index = self._index
        self.names: list[str] = index.pop("names")
        self.labels, self.splits = np.array(index.pop("labels")), np.array(index.pop("splits"))
        self._shape, self._dtype = tuple(index["shape"]), np.dtype(index["dtype"])
        self._groups = np.array(index.pop("groups"))
        self._order = np.lexsort((np.array(index.pop("ranks")), self.labels))

    @staticmethod
    def describe(check: Check) -> dict[str, Any]:
        """Return this class's part of the index."""
        samples, form = check.kept(), check.listing.form
        if isinstance(form, VolumeForm):
            reading = {"kind": "volumes", **form._asdict(), "geometry": check.geometry}
        else:
            reading = {
                "kind": "images",
                "side": form,
                "levels": check.levels,
                "lenient": check.as_distributed,
            }
        content = sorted((sample.split, sample.item.label, sample.digest, sample.group) for sample in samples)
        return {
            "fingerprint": digest_of([len(check.listing.classes), content]),
            "reading": reading,
            "shape": check.decoder.shape,
            "dtype": check.decoder.dtype,
            "names": [sample.item.name for sample in samples],
            "labels": [sample.item.label for sample in samples],
            "splits": [sample.split for sample in samples],
            "ranks": [sample.lot + sample.digest[:4] for sample in samples],
            "groups": [sample.group for sample in samples],
        }

    def used_by(self, recipe: Recipe) -> tuple[int, int]:
        training, scored = self.splits_for(recipe)
        return len(training), len(scored)

    def class_counts(self, split: str) -> list[int]:
        """Return how many samples each class has in "train", "validation" or "test"."""
        return list(np.bincount(self.labels[self.splits == split], minlength=len(self.classes)).tolist())

    def splits_as_used(self, recipe: Recipe) -> np.ndarray:
        """Return each sample's split, with "validation" for those that `recipe` holds out of training."""
        splits = self.splits.astype(object)
        needs_validation = recipe.hold_out_validation or recipe.evaluate_on == "validation"
        if needs_validation and not self.count("validation"):
            train = np.flatnonzero(self.splits == "train")
            held = held_out(self.labels[train].tolist(), self._groups[train].tolist(), "validation")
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
        rows = rows[_stratified_subset(self.labels[rows], count)]
        return Split(self.folder / PIXELS, self._shape, self._dtype, rows, self.labels[rows])


def _stratified_subset(labels: np.ndarray, count: int | None) -> np.ndarray:
    """Return `count` positions that keep the shares of the classes. `labels` is sorted."""
    if count is None or count >= len(labels):
        return np.arange(len(labels))
    rank_in_class = np.arange(len(labels)) - np.searchsorted(labels, labels)
    share_of_class_before = rank_in_class / np.bincount(labels)[labels]
    return np.sort(np.argsort(share_of_class_before, kind="stable")[:count])
