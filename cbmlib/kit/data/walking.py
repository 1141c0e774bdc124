"""Finding files and folders, through links and past clutter."""

import os
from pathlib import Path

from cbmlib.kit.data.source import is_clutter
from cbmlib.kit.support.errors import UserError

BROKEN_LINK = "is a link that leads nowhere, or in a loop"


def subfolders(folder: Path, notes: list[str] | None = None) -> list[Path]:
    """Links that lead nowhere or in a circle are left out, and named in `notes`."""
    return [folder / name for name in _contents(folder, notes)[0]]


def files_in(folder: Path) -> list[Path]:
    return [folder / name for name in _contents(folder, None)[1]]


def files_below(folder: Path, notes: list[str] | None = None) -> list[Path]:
    """A folder that several links lead to is read once."""
    found: list[Path] = []
    waiting = [folder]
    seen = set()
    while waiting:
        current = waiting.pop()
        real = os.path.realpath(current)
        if real in seen:
            _note(notes, f"{_shown(current)} is a second way to a folder, which is read once")
            continue
        seen.add(real)
        folders, files = _contents(current, notes)
        found += [current / name for name in files]
        waiting += [current / name for name in reversed(folders)]
    return found


def _contents(folder: Path, notes: list[str] | None) -> tuple[list[str], list[str]]:
    try:
        with os.scandir(folder) as scanned:
            entries = [entry for entry in scanned if not is_clutter(entry.name)]
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}; make it a readable folder") from None
    folders: list[str] = []
    files: list[str] = []
    for entry in sorted(entries, key=lambda entry: entry.name):
        if not entry.is_symlink():
            (folders if entry.is_dir() else files).append(entry.name)
        elif not os.path.isdir(entry):
            # Among the files, a broken link to a picture is reported as a missing picture.
            files.append(entry.name)
            if not os.path.exists(entry) and not Path(entry).suffix:
                _note(notes, f"{_shown(Path(entry))} {BROKEN_LINK}")
        elif _leads_back(Path(entry)):
            _note(notes, f"{_shown(Path(entry))} closes a loop of links, and is not followed")
        else:
            folders.append(entry.name)
    return folders, files


def _leads_back(link: Path) -> bool:
    target = link.resolve()
    way = Path(os.path.abspath(link)).parents
    return any(above.resolve().is_relative_to(target) for above in way)


def _shown(path: Path) -> str:
    return "/".join(path.parts[-2:])


def _note(notes: list[str] | None, note: str) -> None:
    if notes is not None and note not in notes:
        notes.append(note)
