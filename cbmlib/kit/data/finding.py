"""Finding the samples under a path, or those that a list names. Every part of the kit finds them here."""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from cbmlib.kit.support.errors import UserError

MOST_DROPPED = 0.2  # the share of a folder's samples that may be passed over without asking
BROKEN_LINK = "is a link that leads nowhere, or in a loop"
UNREADABLE_FORMATS = "files in formats that cannot be read"

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_NOTE_SUFFIXES = ".txt .md .json .xml .csv .tsv .xlsx .yaml .yml .ini .db .cache .log .html .py .ipynb"
_NOTE_NAMES = ("readme", "license", "licence")
_DEEPEST = 3  # folders below a list, in which its files are looked for


@dataclass
class Found:
    samples: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on links that were not followed

    def strays(self) -> list[Path]:
        """Return the other files that may be samples in another format, such as HEIC or DICOM.

        Notes are not, nor is a file with a sample's name, such as the RAW beside a JPEG.
        """
        files = [file for file in self.others if file.suffix.lower() not in _NOTE_SUFFIXES.split()]
        names = {sample.with_suffix("") for sample in self.samples} if files else set()
        return [f for f in files if f.with_suffix("") not in names and f.stem.lower() not in _NOTE_NAMES]

    def too_many_strays(self, where: object, formats: str = "JPEG or PNG") -> list[str]:
        """Return a problem if much of it is in formats that cannot be read."""
        unread = self.strays()
        total = len(unread) + len(self.samples)
        if len(unread) <= MOST_DROPPED * total:
            return []
        return [
            f"{where}: {len(unread):,} of its {total:,} files cannot be read ({_by_format(unread)}), "
            f"such as {unread[0].name}; convert them to {formats}"
        ]


def find_samples(path: Path, suffixes: tuple[str, ...], most: int | None = None) -> Found:
    """Sort the files under `path` into those with one of `suffixes` and the others."""
    found = Found()
    for folder, files in walk(path, found.notes) if path.is_dir() else [(path.parent, [path])]:
        found.folders.append(folder)
        for file in files:
            (found.samples if file.name.lower().endswith(suffixes) else found.others).append(file)
        if most and len(found.samples) + len(found.others) > most:
            raise UserError(f"{path}: more than {most:,} files; open one of its folders.")
    return found


def walk(top: Path, notes: list[str], deepest: int | None = None) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder with its files. One that links also lead to is read once, under its own name."""
    waiting, seen = deque([top]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := os.path.realpath(folder)) in seen:
            notes.append(f"{_shown(folder)} is a second way to a folder, which is read once")
            continue
        seen.add(real)
        inner, files = contents(folder, notes)
        yield folder, files
        if deepest:  # A mere search passes over what it may not read.
            inner = [path for path in inner if os.access(path, os.R_OK | os.X_OK)]
        if len(folder.parts) - len(top.parts) != deepest:
            waiting.extendleft(path for path in reversed(inner) if not path.is_symlink())
            waiting.extend(path for path in inner if path.is_symlink())


def subfolders(folder: Path) -> list[Path]:
    return contents(folder, [])[0]


def contents(folder: Path, notes: list[str]) -> tuple[list[Path], list[Path]]:
    """Return the folders and the files in `folder`. Links that lead nowhere or back are named in `notes`."""
    try:
        with os.scandir(folder) as scanned:
            entries = [e for e in scanned if e.name[0] != "." and e.name.casefold() not in _CLUTTER]
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}; make it a readable folder") from None
    folders: list[Path] = []
    files: list[Path] = []
    for entry in sorted(entries, key=lambda entry: entry.name):
        path = folder / entry.name
        if not entry.is_symlink():
            (folders if entry.is_dir() else files).append(path)
        elif not os.path.isdir(path):
            files.append(path)  # A broken link to a picture is reported as a missing picture.
            if not os.path.exists(path) and not path.suffix:
                notes.append(f"{_shown(path)} {BROKEN_LINK}")
        elif any(up.resolve().is_relative_to(path.resolve()) for up in Path(os.path.abspath(path)).parents):
            notes.append(f"{_shown(path)} closes a loop of links, and is not followed")
        else:
            folders.append(path)
    return folders, files


def unwrap(folder: Path) -> Path:
    """Step through the lone folders that archives wrap their content in."""
    inner = subfolders(folder)
    return unwrap(inner[0]) if len(inner) == 1 and subfolders(inner[0]) else folder


def located(folder: Path, typed: str) -> Path:
    """Return the path that a user typed, perhaps on Windows or macOS, as seen from `folder`."""
    typed = typed.replace("\\", "/")
    spellings = dict.fromkeys([normalize("NFC", typed), normalize("NFD", typed), typed])
    candidates = [folder / os.path.expanduser(spelling) for spelling in spellings]
    return next(filter(os.path.exists, candidates), candidates[0])


def find_listed(base: Path, typed: Sequence[str], suffixes: tuple[str, ...]) -> list[list[Path]]:
    """Return the files that each path of a list may mean.

    A path may lack its extension or its first folders, or start with the folders of another machine.
    """
    places = [located(base, text) for text in typed]
    found = [[place] if os.path.isfile(place) else [] for place in places]
    parents = {place.parent for place, some in zip(places, found, strict=True) if not some}
    beside = _by_ending((f for up in filter(os.path.isdir, parents) for f in contents(up, [])[1]), suffixes)
    found = [some or beside.get(_parts(place), []) for place, some in zip(places, found, strict=True)]

    # A few absent files are missing, and no other file of their name may stand in for them. So the rows
    # that come from one place all lose the same number of folders, the fewest that finds most of them.
    from_one_place, most_are_absent = defaultdict(list), 2 * found.count([]) > len(found)
    for row, text in enumerate(typed):
        is_foreign = bool(re.match(r"[/\\~]|\.\.|\w:", text))
        if not found[row] and (is_foreign or most_are_absent):
            from_one_place[_parts(text)[:1] if is_foreign else ()].append(row)
    if from_one_place:
        below = _by_ending((file for _, files in walk(base, [], _DEEPEST) for file in files), suffixes)
    for rows in from_one_place.values():
        ways = [_parts(typed[row]) for row in rows]
        for lost in range(max(map(len, ways))):
            matches = [below.get(way[lost:], []) for way in ways]
            if 2 * sum(map(bool, matches)) > len(rows):
                for row, some in zip(rows, matches, strict=True):
                    found[row] = some
                break
    return found


def _by_ending(files: Iterable[Path], suffixes: tuple[str, ...]) -> dict[tuple[str, ...], list[Path]]:
    """Index the samples among `files` by every end of their paths, with the suffix and without."""
    index = defaultdict(list)
    for file in files:
        if suffix := next(filter(file.name.lower().endswith, suffixes), ""):
            for way in (_parts(file), _parts(str(file)[: -len(suffix)])):
                for start in range(len(way)):
                    index[way[start:]].append(file)
    return index


def _parts(path: Path | str) -> tuple[str, ...]:
    parts = re.split(r"[/\\]", normalize("NFC", str(path)))
    return tuple(part for part in parts if part not in ("", "."))


def ignored_note(paths: list[Path], root: Path, reason: str) -> list[str]:
    """Return a warning that counts `paths` by their format, if there are any."""
    if not paths:
        return []
    example = paths[0].relative_to(root) if paths[0].is_relative_to(root) else paths[0]
    return [f"{len(paths):,} files {reason} and are ignored ({_by_format(paths)}), such as {example}"]


def _by_format(paths: list[Path]) -> str:
    formats = Counter(path.suffix.lower() or "without suffix" for path in paths).most_common(5)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in formats)


def _shown(path: Path) -> str:
    return "/".join(path.parts[-2:])
