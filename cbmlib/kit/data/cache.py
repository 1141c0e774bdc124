"""The cache of decoded data: a folder for each source, rebuilt when either has changed."""

import json
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from cbmlib.kit.data.decoding import decode_listing
from cbmlib.kit.data.leases import lease, remove_unleased
from cbmlib.kit.data.seals import SEAL, changed_file, seal
from cbmlib.kit.data.source import Source
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.files import digest_of, write_text

INDEX, PIXELS = "index.json", "pixels.bin"
_CACHE_VERSION = 3  # Raise it whenever a file comes to be read differently.


def cached_folder(cache: Path, location: str, stamp: object, build: Callable[[Path], None]) -> Path:
    """Return the cache's folder for `location`, calling `build` to fill it if `stamp` has changed.

    Earlier versions are removed, except those that another command is still training on.
    """
    slot = cache / digest_of(location)
    folder = slot / digest_of([_CACHE_VERSION, stamp])
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(slot.with_suffix(".lock")):
        remove_unleased(slot, keep=folder)
        if (folder / SEAL).exists():
            _set_aside_if_changed(folder, cache)
        if not (folder / SEAL).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                build(folder)
                seal(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        lease(folder)
    return folder


def _set_aside_if_changed(folder: Path, cache: Path) -> None:
    if changed := changed_file(folder):
        aside = cache / "set-aside" / f"{folder.name}-{uuid.uuid4().hex[:8]}"
        aside.parent.mkdir(exist_ok=True)
        folder.rename(aside)
        say(f"warning: the data cache {folder / changed} has changed; it is moved to {aside} and rebuilt")


def decode(
    source: Source, name: str, cache: Path, skip_unreadable: bool = False, as_distributed: bool = False
) -> Path:
    """Return the decoded form of `source`, or raise one error with everything wrong with it."""

    def build(folder: Path) -> None:
        index = decode_listing(source.read(), name, folder / PIXELS, skip_unreadable, as_distributed)
        write_text(folder / INDEX, json.dumps(index))

    # One folder may serve both as a known set and as the user's own, and each keeps its cache.
    location = f"{source.location} as distributed" if as_distributed else source.location
    return cached_folder(cache, location, [source.stamp, skip_unreadable], build)
