"""A data set as it lies on disk, before decoding."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbmlib.kit.support.errors import UserError

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"}
_SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


class MissingInput(UserError):
    """A known set is absent and cannot be fetched, or is incomplete where it must be whole."""


class Item(NamedTuple):
    name: str  # how messages and the recorded split refer to it
    label: int
    split: str  # "train", "validation", "test", or "" to be split by us
    load: Callable[[], np.ndarray]  # channels last; raises ValueError or OSError
    subject: str = ""  # items of one subject stay in one split


@dataclass
class Listing:
    classes: list[str]
    items: list[Item]
    class_names: list[str] | None = None  # in words, where `classes` are codes
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    test_share: float = 0.2


class Source(NamedTuple):
    location: str  # the data set and its decoded size: one cache is kept for each
    stamp: object  # changes whenever a file does
    read: Callable[[], Listing]


def stamp_of(paths: Iterable[Path], root: Path) -> list[object]:
    """Return what changes whenever one of the files does, however `root` is spelt."""
    stamps: list[object] = []
    prefix = f"{root}{os.sep}"
    for path in paths:
        name = str(path).removeprefix(prefix)
        try:
            status = path.stat()
            stamps.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            stamps.append(name)
    return stamps


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def folded(name: str) -> str:
    """Return `name` without the differences that file systems and typists introduce."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def split_named(name: str) -> str | None:
    """Return the split that `name` stands for: Train, valid, test_set, seg_test."""
    words = re.split(r"[\s_-]+", folded(name))
    words = [word for word in words if word not in ("set", "data", "images", "seg")]
    return next((split for split, names in _SPLIT_NAMES.items() if " ".join(words) in names), None)
