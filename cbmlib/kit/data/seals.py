"""Telling whether a folder of the cache still holds the bytes that were written to it."""

import json
import zlib
from pathlib import Path

from cbmlib.kit.support.files import atomic_write

SEAL = "seal.json"
# A larger file is read again only if its size or times have changed, so that a cached command stays quick.
_ALWAYS_READ_BYTES = 32 * 2**20


def seal(folder: Path) -> None:
    """Record the folder's files, which marks it complete."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    sealed = {path.relative_to(folder).as_posix(): [_checksum(path), *_status(path)] for path in files}
    _write(folder, sealed)


def changed_file(folder: Path) -> str | None:
    """Return the name of a sealed file that is gone or has other bytes."""
    name = SEAL
    try:
        sealed: dict[str, list[int]] = json.loads((folder / SEAL).read_bytes())
        present = {}
        for name, (checksum, *status) in sealed.items():
            now = _status(folder / name)
            is_small = now[0] <= _ALWAYS_READ_BYTES
            if (is_small or now != status) and _checksum(folder / name) != checksum:
                return name
            present[name] = [checksum, *now]
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return name
    if present != sealed:  # Copied or touched, and still the same.
        _write(folder, present)
    return None if present else SEAL


def _write(folder: Path, files: dict[str, list[int]]) -> None:
    with atomic_write(folder / SEAL) as file:
        file.write(json.dumps(files).encode())


def _status(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
