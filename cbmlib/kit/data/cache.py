"""Decoding a source once, one item at a time, into a flat file with an index."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from cbmlib.kit.data.leases import lease, remove_unleased
from cbmlib.kit.data.source import Listing, Source
from cbmlib.kit.data.splits import held_out
from cbmlib.kit.support.errors import raise_problems
from cbmlib.kit.support.files import digest_of, write_text

INDEX, PIXELS = "index.json", "pixels.bin"
_CACHE_VERSION = 1


def cached_folder(cache: Path, location: str, stamp: object, build: Callable[[Path], None]) -> Path:
    """Return the cache's folder for `location`, calling `build` if `stamp` has changed.

    `build` fills the folder and writes INDEX last, which marks it complete. Earlier versions are
    removed, except those that another command is still training on.
    """
    slot = cache / digest_of(location)
    folder = slot / digest_of([_CACHE_VERSION, stamp])
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(slot.with_suffix(".lock")):
        remove_unleased(slot, keep=folder)
        if not _is_whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                build(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        lease(folder)
    return folder


def decode(source: Source, name: str, cache: Path, skip_unreadable: bool = False) -> Path:
    """Return the decoded form of `source`, or raise one error with everything wrong with it."""

    def build(folder: Path) -> None:
        index = _write_pixels(source.read(), name, folder / PIXELS, skip_unreadable)
        write_text(folder / INDEX, json.dumps(index))

    return cached_folder(cache, source.location, [source.stamp, skip_unreadable], build)


def _is_whole(folder: Path) -> bool:
    try:
        size = json.loads((folder / INDEX).read_bytes()).get("bytes")
        return size is None or bool(size == (folder / PIXELS).stat().st_size)
    except (OSError, ValueError):
        return False


def _write_pixels(listing: Listing, name: str, path: Path, skip_unreadable: bool) -> dict[str, Any]:
    items, digests, unreadable = [], [], []
    pixels = np.empty(0)
    with path.open("wb") as file:
        for item in listing.items:
            try:
                pixels = np.ascontiguousarray(item.load())
            except (ValueError, OSError) as error:
                unreadable.append(f"{item.name}: {getattr(error, 'strerror', None) or error}")
                continue
            file.write(pixels.data)
            items.append(item)
            digests.append(hashlib.sha256(pixels.data).hexdigest()[:16])

    problems, warnings = list(listing.problems), list(listing.warnings)
    if skip_unreadable:
        warnings += [f"skipped {problem}" for problem in unreadable]
        listed, read = (
            {i.label for i in some if i.split in ("train", "")} for some in (listing.items, items)
        )
        problems += [
            f"class '{listing.classes[label]}' has no readable training file" for label in listed - read
        ]
    else:
        problems += [f"{problem} (replace it, or set skip_unreadable=true)" for problem in unreadable]
    raise_problems(name, problems)

    # A subject is named after its content, so that renaming it does not move it to another split.
    subjects: dict[str, str] = {}
    for item, digest in zip(items, digests, strict=True):
        if item.subject:
            subjects[item.subject] = min(digest, subjects.get(item.subject, digest))
    groups = [subjects.get(item.subject, digest) for item, digest in zip(items, digests, strict=True)]
    labels, splits = [item.label for item in items], [item.split for item in items]
    drawn = not any(splits)
    if drawn:
        splits = [
            "test" if held else "train" for held in held_out(labels, groups, listing.test_share, "test")
        ]
    if "test" not in splits:
        raise_problems(
            name, ["nothing is left for a test set; each class needs two different samples or more"]
        )

    splits_of = defaultdict(set)
    for split, digest in zip(splits, digests, strict=True):
        splits_of[digest].add(split)
    leaked = [
        item.name
        for item, split, digest in zip(items, splits, digests, strict=True)
        if split != "train" and "train" in splits_of[digest]
    ]
    if leaked:
        warnings.append(
            f"{len(leaked)} held-out picture(s) also appear in the training set, such as {leaked[0]}"
        )
    return {
        "fingerprint": digest_of(
            [len(listing.classes), sorted(zip(splits, labels, digests, groups, strict=True))]
        ),
        "classes": listing.classes,
        "class_names": listing.class_names or listing.classes,
        "shape": pixels.shape,
        "dtype": pixels.dtype.name,
        "bytes": path.stat().st_size,
        "split_drawn": drawn,
        "warnings": warnings,
        "names": [item.name for item in items],
        "labels": labels,
        "splits": splits,
        "digests": digests,
        "groups": groups,
    }
