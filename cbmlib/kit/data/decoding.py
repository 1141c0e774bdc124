"""Decoding a listing into a flat file of samples, and the index that describes them."""

import errno
import hashlib
import os
import shutil
from collections import defaultdict
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbmlib.kit.data.inspection import FULL_RANGE, Inspection, Levels, common_levels, counted_notes
from cbmlib.kit.data.parallel import map_rows
from cbmlib.kit.data.source import Item, Listing, check_class_count, refuse
from cbmlib.kit.data.splits import held_out
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import digest_of


class _Decoded(NamedTuple):
    digest: str = ""  # empty if the item is unreadable
    fault: str = ""
    form: tuple[tuple[int, ...], str, int] = ((), "", 0)  # shape, type and bytes
    inspection: Inspection | None = None  # if it found anything


def decode_listing(listing: Listing, name: str, path: Path, skip_unreadable: bool) -> dict[str, Any]:
    """Write the samples to `path` and return their index."""
    check_class_count(name, len(listing.classes))
    decoded, levels = _write_samples(listing.items, name, path)
    read = [(item, one) for item, one in zip(listing.items, decoded, strict=True) if one.digest]
    items, digests = [item for item, _ in read], [one.digest for _, one in read]
    unreadable = [one.fault for one in decoded if not one.digest]

    problems, warnings = list(listing.problems), list(listing.warnings)
    if skip_unreadable:
        warnings += [f"skipped {problem}" for problem in unreadable]
        listed, kept = (
            {i.label for i in some if i.split in ("train", "")} for some in (listing.items, items)
        )
        problems += [
            f"class '{listing.classes[label]}' has no readable training file" for label in listed - kept
        ]
    else:
        problems += [f"{problem} (replace it, or set skip_unreadable=true)" for problem in unreadable]
    refuse(name, problems, listing.warnings)

    labels, splits, groups = [i.label for i in items], [i.split for i in items], _groups(items, digests)
    drawn = not any(splits)
    if drawn:
        held = held_out(labels, groups, listing.test_share, "test")
        splits = ["test" if is_held else "train" for is_held in held]
    if "test" not in splits:
        problem = "nothing is left for a test set; each class needs two different samples or more"
        refuse(name, [problem], listing.warnings)

    inspected = [(item.name, one.inspection) for item, one in read if one.inspection]
    warnings += counted_notes([named for named, _ in inspected], [found for _, found in inspected], levels)
    warnings += _copies(items, splits, digests, listing.classes)
    shape, dtype, size = read[0][1].form
    _close_gaps(path, [row for row, one in enumerate(decoded) if one.digest], size)
    pictures = {"kind": "images", "side": shape[0], "levels": levels}
    return {
        "fingerprint": digest_of(
            [len(listing.classes), sorted(zip(splits, labels, digests, groups, strict=True))]
        ),
        "classes": listing.classes,
        "class_names": listing.class_names or listing.classes,
        "shape": shape,
        "dtype": dtype,
        "reading": pictures
        if len(shape) == 3
        else {"kind": "volumes", "shape": shape[:3], "fit": listing.fit},
        "split_drawn": drawn,
        "warnings": warnings,
        "names": [item.name for item in items],
        "labels": labels,
        "splits": splits,
        "digests": digests,
        "groups": groups,
    }


def _write_samples(items: list[Item], name: str, path: Path) -> tuple[list[_Decoded], Levels]:
    """Write each item at its own row of `path`, so that no pixels pass between processes."""
    levels: Levels | None = None
    files: dict[int, FileIO] = {}  # Each process has its own place in the file.
    path.touch()
    room = shutil.disk_usage(path).free

    def write(row: int) -> _Decoded:
        item, inspection = items[row], Inspection(levels)
        try:
            pixels = np.ascontiguousarray(item.load(inspection) if item.inspects else item.load())
        except UserError:  # A fault of the whole set.
            raise
        except (ValueError, OSError) as error:
            return _Decoded(fault=f"{item.name}: {getattr(error, 'strerror', None) or error}")
        if (needed := len(items) * pixels.nbytes) > room:
            raise UserError(
                f"{name}: decoded it takes {needed / 1e9:,.1f} GB, and the cache's disk has "
                f"{room / 1e9:,.1f} GB free; lower side or volume_shape, or set CBM_CACHE to a larger disk"
            )
        file = files.get(process := os.getpid()) or files.setdefault(process, FileIO(path, "r+"))
        file.seek(row * pixels.nbytes)
        if file.write(pixels.data) != pixels.nbytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        digest, form = (
            hashlib.sha256(pixels.data).hexdigest()[:16],
            (pixels.shape, pixels.dtype.str, pixels.nbytes),
        )
        return _Decoded(digest, "", form, inspection if inspection.notes or inspection.span else None)

    label = f"Decoding {Path(name).name}"
    try:
        decoded = map_rows(write, range(len(items)), label)
        spans = [one.inspection.span if one.inspection else None for one in decoded]
        levels = common_levels(spans)
        again = [row for row, span in enumerate(spans) if span and levels[span.kind] != FULL_RANGE[span.kind]]
        for row, one in zip(again, map_rows(write, again, f"{label} at its own scale"), strict=True):
            decoded[row] = one
    finally:
        for file in files.values():
            file.close()
    return decoded, levels


def _close_gaps(path: Path, rows: list[int], size: int) -> None:
    """Move `rows` up over those of skipped items."""
    with path.open("r+b") as file:
        for place, row in enumerate(rows):
            if place != row:
                file.seek(row * size)
                sample = file.read(size)
                file.seek(place * size)
                file.write(sample)
        file.truncate(len(rows) * size)


def _groups(items: list[Item], digests: list[str]) -> list[str]:
    # A subject is named after its content, so that renaming it does not move it to another split.
    subjects: dict[str, str] = {}
    for item, digest in zip(items, digests, strict=True):
        if item.subject:
            subjects[item.subject] = min(digest, subjects.get(item.subject, digest))
    return [subjects.get(item.subject, digest) for item, digest in zip(items, digests, strict=True)]


def _copies(items: list[Item], splits: list[str], digests: list[str], classes: list[str]) -> list[str]:
    """Count the same picture under two labels, on both sides of the split, and twice on one side."""
    rows_of = defaultdict(list)
    for row, digest in enumerate(digests):
        rows_of[digest].append(row)
    leaked, contradicting, repeated = [], [], []
    for rows in rows_of.values():
        if len(rows) == 1:
            continue
        if any(splits[row] == "train" for row in rows):
            leaked += [items[row].name for row in rows if splits[row] != "train"]
        by_label = {items[row].label: items[row].name for row in rows}
        if len(by_label) > 1:
            pair = list(by_label.items())[:2]
            contradicting.append(" and ".join(f"{name} ('{classes[label]}')" for label, name in pair))
        first = {(splits[row], items[row].label): row for row in reversed(rows)}
        repeated += [items[row].name for row in rows if first[splits[row], items[row].label] != row]
    kinds = {
        "held-out picture(s) also appear in the training set": leaked,
        "picture(s) appear in more than one class": contradicting,
        "picture(s) repeat another of their class and split, and count again": repeated,
    }
    return [f"{len(found):,} {kind}, such as {found[0]}" for kind, found in kinds.items() if found]
