"""Which sample is on show: the albums that are open, and a place in one of them."""

import random
import re
from collections.abc import Callable, Container
from functools import cache, lru_cache, partial
from pathlib import Path

from cbmlib.kit.explorer import samples
from cbmlib.kit.explorer.samples import Album, Page, Sample
from cbmlib.kit.support.errors import UserError

ALL_CLASSES = "(all)"


class Picker:
    """A move that cannot be made raises UserError, and changes nothing."""

    def __init__(self, data: Path) -> None:
        self._data = data
        self._photographs = samples.photographs()
        # A known data set is listed only when it is first chosen.
        self.albums: dict[str, Callable[[], Album]] = {self._photographs.label: lambda: self._photographs}
        for entry in samples.known_sets(data):
            self.albums[entry.label] = cache(partial(samples.known_album, entry, data))
        self._labels_by_place: dict[Path, str] = {}
        self._read = lru_cache(maxsize=1)(_read)
        self.choose_album(self._photographs.label)

    @property
    def page(self) -> Page:
        return self.pages[self.position]

    def sample(self) -> Sample:
        return self._read(self.page, self.album.sizes[self.size], "step to another sample")

    def choose_album(self, label: str) -> None:
        self.album = self.albums[label]()
        self.label = label
        self.classes = list(dict.fromkeys(page.class_name for page in self.album.pages if page.class_name))
        self.choose_size(next(iter(self.album.sizes)))
        self.choose_class(ALL_CLASSES)

    def choose_size(self, size: str) -> None:
        self.size = size

    def choose_class(self, name: str) -> None:
        self.class_name = name
        self.pages = [page for page in self.album.pages if name in (ALL_CLASSES, page.class_name)]
        self.choose_position(0)

    def choose_position(self, position: int) -> None:
        self.position = position % len(self.pages)

    def step(self, steps: int) -> None:
        self.choose_position(self.position + steps)

    def step_at_random(self) -> None:
        self.step(random.Random().randint(1, max(1, len(self.pages) - 1)))

    def go_to(self, typed: str) -> None:
        """Go to a position counted from 1, or else to the next sample with `typed` in its name.

        A number with a leading zero, such as 0017, is a part of a name.
        """
        text = typed.strip().casefold()
        number = text.replace(",", "")
        if re.fullmatch(r"[1-9][0-9]{0,8}", number) and int(number) <= len(self.pages):
            self.choose_position(int(number) - 1)
            return
        for steps in range(1, len(self.pages) + 1):
            if text in self.pages[(self.position + steps) % len(self.pages)].name.casefold():
                self.step(steps)
                return
        where = self.label if self.class_name == ALL_CLASSES else self.class_name
        raise UserError(
            f"No sample of {where} has '{typed.strip()}' in its name; "
            f"type a part of a name, or a position from 1 to {len(self.pages):,}."
        )

    def open(self, place: str | Path) -> None:
        """Add what lies at `place` to the albums. A place that is open already is read again."""
        album = samples.open_album(place, self._data)
        label = album.label
        if album.place is not None:
            label = self._labels_by_place.setdefault(album.place, _unused(label, self.albums))
        self.albums[label] = lambda: album
        self.choose_album(label)

    def add_photograph(self, name: str, content: bytes) -> None:
        pages = self._photographs.pages
        page = Page(_unused(name, [page.name for page in pages]), "", partial(samples.read_image, content))
        self._read(page, None, "choose a JPEG, PNG, WebP, BMP or TIFF file")
        pages.append(page)
        self.choose_album(self._photographs.label)
        self.choose_position(len(pages) - 1)


def _read(page: Page, size: samples.Size, remedy: str) -> Sample:
    """Name the sample in a reader's error, and add `remedy` unless the error has its own."""
    try:
        return page.read(size)
    except (ValueError, OSError) as error:
        reason = str(error) if "; " in str(error) else f"{error}; {remedy}"
        raise UserError(f"{page.name}: {reason}") from None


def _unused(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name} ({number})"
    return candidate
