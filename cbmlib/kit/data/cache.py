"""The cache of decoded data: a folder for each source, rebuilt when either has changed."""

import json
import os
import shutil
import socket
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import psutil

from cbmlib.kit.data.source import stamp_of
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.files import digest_of, write_text

INDEX, PIXELS, LEFT_OUT = "index.json", "pixels.bin", "left_out.csv"
_SEAL = "seal.json"
_CACHE_VERSION = 4  # Raise it whenever a file comes to be read differently.
_ALWAYS_READ_BYTES = 32 * 2**20  # A larger file is judged by its size and times, which is quick.
_LONGEST_RUN_SECONDS = 14 * 24 * 3600


def cached_folder(cache: Path, location: str, stamp: object, build: Callable[[Path], None]) -> Path:
    """Return the cache's folder for `location`, calling `build` to fill it if `stamp` has changed.

    A command marks the version that it uses, builds it inside that mark, and moves it into place when it
    is whole. So no lock is needed, which a network drive may lack.
    """
    slot = cache / digest_of(location)
    folder = slot / digest_of([_CACHE_VERSION, stamp])
    mark = slot / f"{folder.name}@{socket.gethostname()}@{os.getpid()}"
    mark.mkdir(parents=True, exist_ok=True)
    if not (slot / ".gitignore").exists():  # The cache may lie in the user's repository.
        write_text(slot / ".gitignore", "*\n")
    _remove_unused(slot, mark)
    if folder.exists() and not _is_intact(folder):
        say(f"warning: the data cache {folder} has changed, and is rebuilt")
        shutil.rmtree(folder)
    if not folder.exists():
        try:
            build(mark)
            names = [path.relative_to(mark).as_posix() for path in mark.rglob("*") if path.is_file()]
            write_text(mark / _SEAL, json.dumps({name: _seal_of(mark / name) for name in names}))
            mark.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another command was quicker.
                raise
        finally:
            shutil.rmtree(mark, ignore_errors=True)
            mark.mkdir()
    return folder


def _remove_unused(slot: Path, own_mark: Path) -> None:
    """Remove the earlier versions, except those that another command is still training on."""
    marks = [mark for mark in slot.glob("*@*@*") if mark == own_mark or _is_another_commands(mark)]
    in_use = {*marks, *(slot / mark.name.partition("@")[0] for mark in marks)}
    for path in set(slot.glob("[!.]*")) - in_use:
        shutil.rmtree(path, ignore_errors=True)


def _is_another_commands(mark: Path) -> bool:
    _, host, process = mark.name.split("@")
    if host != socket.gethostname():
        return mark.exists() and time.time() - mark.stat().st_mtime < _LONGEST_RUN_SECONDS
    return int(process) != os.getpid() and psutil.pid_exists(int(process))


def _is_intact(folder: Path) -> bool:
    try:
        seals = json.loads((folder / _SEAL).read_bytes())
        return all(_seal_of(folder / name) == seal for name, seal in seals.items())
    except (FileNotFoundError, ValueError, AttributeError):
        return False


def _seal_of(file: Path) -> object:
    if file.stat().st_size > _ALWAYS_READ_BYTES:
        return digest_of(stamp_of([file], file.parent))
    return zlib.crc32(file.read_bytes())
