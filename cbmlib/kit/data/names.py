"""What the names of folders, columns and cells say."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

NONE = "none"  # the value of a setting which says that the data has no such column or folder
_SPLIT_WORD = re.compile(
    r"(?:(?P<train>train|training|trainval)|(?P<validation>val|valid|validation|dev)|(?P<test>test|testing))"
    r"(?:set|data|dataset|images|imgs)?"
)


def folded(name: str) -> str:
    """Return `name` without the differences that file systems and typists introduce."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def words_in(name: str) -> list[str]:
    """Return the words of `xray_train`, `PublicTest` or `val2017`."""
    return re.findall(r"[^\W\d_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


@lru_cache(maxsize=1024)
def split_named(name: str) -> str:
    """Return the one split that a word of `name` stands for, or nothing."""
    splits = {str(match.lastgroup) for match in map(_SPLIT_WORD.fullmatch, words_in(name)) if match}
    if splits == {"train", "validation"}:
        return "train"
    return splits.pop() if len(splits) == 1 else ""


def some_of(names: Iterable[str], most: int = 5) -> str:
    """List the first names, and count the others."""
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")
