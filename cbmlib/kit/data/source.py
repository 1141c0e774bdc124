"""A data set as it lies on disk, before decoding."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbmlib.kit.data.geometry import VolumeForm
from cbmlib.kit.support.errors import UserError, raise_problems

MAX_CLASSES = 30_000
_MOST_PROBLEMS_SHOWN = 100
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
    load: Callable[..., np.ndarray]  # channels last; raises ValueError or OSError
    subject: str = ""  # items of one subject stay in one split
    inspects: bool = False  # `load` takes an Inspection


@dataclass
class Listing:
    classes: list[str]
    items: list[Item]
    class_names: list[str] | None = None  # in words, where `classes` are codes
    problems: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # problems that skip_unreadable waives
    warnings: list[str] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)  # as in `Dataset`
    differences: list[str] = field(default_factory=list)  # as in `Dataset`
    test_share: float = 0.2
    volume_form: VolumeForm | None = None  # None for pictures
    in_one_file: bool = False  # so its items are read one after another

    def stamp(self, files: Iterable[Path], root: Path) -> list[object]:
        """Return what changes whenever the listing or one of its files does."""
        items = [(item.name, item.label, item.split, item.subject) for item in self.items]
        told = [self.problems, self.dropped, self.warnings, self.left_out, self.differences]
        return [stamp_of(files, root), items, self.classes, told, self.test_share]


class Source(NamedTuple):
    location: str  # the data set and its decoded size: one cache is kept for each
    stamp: object  # changes whenever a file does
    read: Callable[[], Listing]


def check_class_count(where: object, count: int) -> None:
    if count > MAX_CLASSES:
        raise UserError(f"{where}: {count:,} classes are past the limit of {MAX_CLASSES:,}; check the labels")


def unless_skipped(faults: list[str], skip_unreadable: bool) -> list[str]:
    """Return the problems that unreadable files are, unless the user has chosen to go without them."""
    if skip_unreadable:
        return []
    return [f"{fault} (or leave it out with skip_unreadable=true)" for fault in faults]


def refuse(name: str, problems: list[str], warnings: list[str]) -> None:
    """Raise the problems, if there are any, with the warnings that may explain them."""
    try:
        raise_problems(name, problems)
    except UserError as error:
        lines = str(error).split("\n  ")[: 1 + _MOST_PROBLEMS_SHOWN]
        if len(problems) > _MOST_PROBLEMS_SHOWN:
            lines.append(f"and {len(problems) - _MOST_PROBLEMS_SHOWN:,} more")
        raise UserError("\n  ".join([*lines, *(f"warning: {warning}" for warning in warnings)])) from None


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


def located(folder: Path, typed: str) -> Path:
    """Return the path that a user typed, perhaps on Windows or macOS, as seen from `folder`."""
    typed = typed.replace("\\", "/")
    spellings = dict.fromkeys(
        [unicodedata.normalize("NFC", typed), unicodedata.normalize("NFD", typed), typed]
    )
    candidates = [folder / os.path.expanduser(spelling) for spelling in spellings]
    return next(filter(os.path.exists, candidates), candidates[0])


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def folded(name: str) -> str:
    """Return `name` without the differences that file systems and typists introduce."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def split_named(name: str) -> str | None:
    """Return the split that `name` stands for: Train, valid, test_set, seg_test."""
    words = re.split(r"[\s_-]+", folded(name))
    core = " ".join(word for word in words if word not in ("set", "data", "images", "seg"))
    for split, names in _SPLIT_NAMES.items():
        if core in names:
            return split
    return None
