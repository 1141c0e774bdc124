"""Keeping a version of the cache while a command uses it. Call both under the slot's lock."""

import shutil
import uuid
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

# This process's lease in each slot. The system frees it when the process ends.
_held: dict[Path, BaseFileLock] = {}


def lease(version: Path) -> None:
    """Keep `version` until this process ends, or asks for the same data again."""
    lock = FileLock(version / f"{uuid.uuid4().hex}.lease", thread_local=False)
    lock.acquire()
    _held[version.parent.resolve()] = lock


def remove_unleased(slot: Path, keep: Path) -> None:
    """Give up this process's lease in `slot`, and remove the versions that no other process holds."""
    if own := _held.pop(slot.resolve(), None):
        own.release()
    for version in slot.glob("*"):
        live = [path for path in version.glob("*.lease") if not _remove_if_ended(path)]
        if not live and version != keep:
            shutil.rmtree(version, ignore_errors=True)


def _remove_if_ended(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            pass
    except (Timeout, PermissionError):  # Another user's lease cannot be tested.
        return False
    path.unlink(missing_ok=True)
    return True
