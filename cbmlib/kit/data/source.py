"""A data set as it lies on disk, before decoding."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cbmlib.kit.data.inspection import Inspection, VolumeForm
from cbmlib.kit.support.errors import UserError

MAX_CLASSES = 30_000
# Gives a picture at its own size, or a scan's voxels. It raises ValueError or OSError.
Loader = Callable[[Inspection], Image.Image | np.ndarray]


class MissingInput(UserError):
    """A known set is absent and cannot be fetched, or is incomplete where it must be whole."""


class Item(NamedTuple):
    name: str  # how messages and the recorded split refer to it
    label: int
    split: str  # "train", "validation", "test", or "" to be split by us
    load: Loader
    path: str = ""  # of its file within the set, which may name its subject
    subject: str = ""  # items of one subject stay in one split


@dataclass
class Listing:
    classes: list[str] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    class_names: list[str] | None = None  # in words, where `classes` are codes
    form: int | VolumeForm | None = None  # the side or the shape that is stored; detection stores nothing
    test_share: float = 0.2
    in_one_file: bool = False  # so its items are read one after another
    split_source: str = ""  # each reads on from "from"
    subject_source: str = ""
    columns: dict[str, list[str]] = field(default_factory=dict)  # a CSV's other cells, for each item
    problems: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # problems that skip_unreadable waives
    warnings: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # by name, why a file is no item
    otherwise: "Listing | None" = None  # what to read if this one's test set is mostly its training set

    def source(self, location: Path, files: Iterable[Path], root: Path) -> "Source":
        stamp = [stamp_of(files, root), self._told()]
        return Source(f"{location.resolve()} {self.form}", stamp, lambda: self)

    def _told(self) -> object:
        items = [(item.name, item.label, item.split, item.subject) for item in self.items]
        return vars(self) | {"items": items, "otherwise": self.otherwise and self.otherwise._told()}

    def settle_splits(self) -> None:
        """Where there is no test split, validation serves as one. With neither, one is to be drawn."""
        given = {item.split for item in self.items}
        if "test" not in given:
            used_as = {"train": "train", "validation": "test"} if "validation" in given else {}
            self.items = [item._replace(split=used_as.get(item.split, "")) for item in self.items]


class Source(NamedTuple):
    location: str  # the data set and its decoded size: one cache is kept for each
    stamp: object  # changes whenever a file does
    read: Callable[[], Listing]


def check_class_count(where: object, count: int) -> None:
    if count > MAX_CLASSES:
        raise UserError(f"{where}: {count:,} classes are past the limit of {MAX_CLASSES:,}; check the labels")


def stamp_of(paths: Iterable[Path], root: Path) -> list[object]:
    """Return what changes whenever one of the files does, however `root` is spelt."""
    stamps: list[object] = []
    prefix = f"{root}{os.sep}"
    for path in paths:
        name = str(path).removeprefix(prefix)
        try:
            status = os.stat(path)
            stamps.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            stamps.append(name)
    return stamps
