"""A CSV that lists pictures or scans: path and label, and optionally subject and split."""

import os
import re
import unicodedata
from collections import Counter
from functools import partial
from itertools import groupby
from pathlib import Path

from cbmlib.kit.data import cells
from cbmlib.kit.data.cells import canonical
from cbmlib.kit.data.classes import controls_first
from cbmlib.kit.data.columns import Manifest, Row, first_paths, read_manifest
from cbmlib.kit.data.finding import find_listed, located
from cbmlib.kit.data.images import IMAGE_SUFFIXES, open_image
from cbmlib.kit.data.inspection import VolumeForm
from cbmlib.kit.data.names import NONE, folded, some_of, split_named, words_in
from cbmlib.kit.data.source import Item, Listing, Source, check_class_count
from cbmlib.kit.data.volumes import VOLUME_SUFFIXES, read_volume
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.settings import Resources

Rows = dict[int, Row]  # by their line in the file

_SPLIT_HINTS = {"split", "fold", "kfold", "set", "subset", "partition", "holdout", "held", "usage", "eval"}
_YES = {"1", "true", "yes", "y", "x"}


def csv_source(path: Path, form: int | VolumeForm, resources: Resources) -> Source:
    """List the pictures or scans in the CSV at `path`. Problems are collected, each with its row."""
    listing = Listing(form=form)
    manifest = read_manifest(path, resources, listing.warnings)
    splits = _splits(path, manifest, resources, listing)
    rows = _usable_rows(manifest.rows, splits, listing)
    labels = _labels(path, rows, splits, listing)
    if column := manifest.names.get("subject"):
        listing.subject_source = f"the column '{column}'"
        listing.problems += cells.retyped({number: row["subject"] for number, row in rows.items()}, "subject")
    listing.columns = {name: [cell[number] for number in rows] for name, cell in manifest.unused.items()}

    first_row: dict[Path, int] = {}
    base = located(path.parent, resources.image_folder or "")
    for number, file in _files(path, base, rows, splits, isinstance(form, VolumeForm)).items():
        typed, subject = rows[number]["path"], canonical(rows[number].get("subject", ""))
        if (earlier := first_row.setdefault(file.resolve(), number)) != number:
            listing.problems.append(f"row {number}: {typed} is in row {earlier} too; keep one")
        load = partial(read_volume, file, form) if isinstance(form, VolumeForm) else partial(open_image, file)
        name = f"row {number}, {typed}"
        listing.items.append(Item(name, labels[number], splits[number], load, typed, subject))
    listing.settle_splits()
    return listing.source(path, first_row, path.parent.resolve())


def lists_scans(path: Path) -> bool:
    """Say whether the first rows name scans rather than pictures. The CSV's faults are told later."""
    try:
        names = first_paths(path)
        scans = sum(name.lower().endswith(VOLUME_SUFFIXES) for name in names)
        pictures = sum(name.lower().endswith(IMAGE_SUFFIXES) for name in names)
        if scans or pictures:
            return scans >= pictures
        return any(find_listed(path.parent, names, VOLUME_SUFFIXES))
    except UserError:
        return False


def _splits(path: Path, manifest: Manifest, resources: Resources, listing: Listing) -> dict[int, str]:
    """Return each row's split, from its column or else from its folders; "" where none is given."""
    rows, column = manifest.rows, manifest.names.get("split")
    if column:
        values = {number: canonical(row["split"]) for number, row in rows.items()}
        listing.split_source = f"the column '{column}'"
        chosen = canonical((resources.split_column or "").partition(":")[2])
        splits = {number: split_named(row["split"]) for number, row in rows.items()}
        if not chosen and "train" in splits.values() and (all(splits.values()) or not resources.split_column):
            return splits
        if not resources.split_column:
            raise _split_question(path, column, list(values.values()))
        if chosen and chosen not in values.values():
            raise unknown("value", chosen, set(values.values()), f"{path}: split_column")
        test = chosen or _test_value(column, list(values.values()))
        listing.split_source += f", where '{test}' marks the test set"
        return {n: "test" if value == test else splits[n] or "train" for n, value in values.items()}
    if resources.split_column:  # It says that there is none.
        return dict.fromkeys(rows, "")

    folders = {number: re.split(r"[/\\]", row["path"])[:-1] for number, row in rows.items()}
    shared = len(os.path.commonprefix(list(folders.values())))
    splits = {n: next(filter(None, map(split_named, way[shared:])), "") for n, way in folders.items()}
    if all(splits.values()) and {"train"} < set(splits.values()):
        listing.split_source = "the folders in the paths"
        return splits
    labels = [canonical(row["label"]) for row in rows.values()]
    for name, cell_of in manifest.unused.items():
        if _may_be_a_split(name, some := list(map(canonical, cell_of.values())), labels):
            raise _split_question(path, name, some)
    return dict.fromkeys(rows, "")


def _may_be_a_split(column: str, values: list[str], labels: list[str]) -> bool:
    """Say whether a few values divide the rows across the labels as a split does, and unlike chance."""
    counts, sizes, pairs = Counter(values), Counter(labels), Counter(zip(values, labels, strict=True))
    if not 2 <= len(counts) <= 10 or len(pairs) < len(counts) + len(sizes):
        return False
    words = set(words_in(column))
    is_a_flag = split_named(column) and (len(words) == 1 or words & {"is", "in", "for"})
    if is_a_flag or words & _SPLIT_HINTS or any(map(split_named, counts)) or "tr" in counts:
        return True
    if len(counts) > 3 or len(values) < 20 or len(pairs) < 0.9 * len(counts) * len(sizes):
        return False
    by_label = sorted(zip(labels, values, strict=True), key=lambda pair: pair[0])
    stands_in_blocks = len(list(groupby(by_label))) == len(pairs)
    # A split is lopsided, has a round share, and gives each label just that share.
    shares = {value: count / len(values) for value, count in counts.items()}
    is_even = all(abs(count - shares[value] * sizes[label]) < 1 for (value, label), count in pairs.items())
    usual = range(70 if len(counts) == 2 else 60, 95, 5)
    is_round = any(abs(max(counts.values()) - part / 100 * len(values)) < 1 for part in usual)
    return stands_in_blocks or (is_even and is_round)


def _test_value(column: str, values: list[str]) -> str:
    """Return the value that says yes in `is_test` or no in `is_train`, or else the rarest."""
    counts, named = Counter(values), split_named(column)
    flagged = [value for value in counts if named and (value in _YES) != (named == "train")]
    meant = [value for value in counts if split_named(value) == "test"] or flagged
    unnamed = [value for value in counts if not split_named(value)]
    return min(sorted(meant or unnamed or counts, reverse=True), key=counts.__getitem__)


def _split_question(path: Path, column: str, values: list[str]) -> UserError:
    counts = some_of(f"{count:,} '{value}'" for value, count in Counter(values).items())
    test = _test_value(column, values)
    return UserError(
        f"{path}: the column '{column}' divides the rows as a split may ({counts}). Say which is right:\n"
        f'  it is one, and this marks the test set: SET="split_column={column}:{test}"\n'
        f'  it is none, and a test set is to be drawn: SET="split_column={NONE}"'
    )


def _usable_rows(rows: Rows, splits: dict[int, str], listing: Listing) -> Rows:
    no_label = cells.missing_labels(row["label"] for n, row in rows.items() if splits[n] in ("train", ""))
    # Competitions hand out a test split with no label at all.
    labelled = {"train", "", *(splits[n] for n, row in rows.items() if folded(row["label"]) not in no_label)}
    usable = {}
    for number, row in rows.items():
        if splits[number] not in labelled:
            listing.left_out[f"row {number}, {row['path']}"] = f"{splits[number]} rows without labels"
        elif fault := _row_fault(row, splits[number], no_label):
            listing.problems.append(f"row {number}: {fault}")
        else:
            usable[number] = row
    return usable


def _row_fault(row: Row, split: str, no_label: frozenset[str]) -> str:
    if "split" in row and not split:
        return f"unknown split '{row['split']}'; use train, validation or test"
    for column, cell in row.items():
        if column != "split" and folded(cell) in (no_label if column == "label" else cells.MISSING):
            state = f"missing ({cell})" if cell else "empty"
            return f"its {column} is {state}; fill it in or remove the row"
    return ""


def _files(csv: Path, base: Path, rows: Rows, splits: dict[int, str], scans: bool) -> dict[int, Path]:
    """Return the file of each row. One that is nowhere is returned as typed, to be named as missing."""
    if not base.is_dir():
        raise UserError(f"{base}: no such folder; image_folder starts where {csv.name} lies")
    typed = [row["path"] for row in rows.values()]
    matches = find_listed(base, typed, VOLUME_SUFFIXES if scans else IMAGE_SUFFIXES)
    if typed and not any(matches):
        raise UserError(
            f"{csv}: none of its files, such as '{typed[0]}', is in {base} or below, with or without an "
            'extension; name their folder with SET="image_folder=..."'
        )
    files, is_ambiguous = {}, any(len(some) > 1 for some in matches)
    for number, text, some in zip(rows, typed, matches, strict=True):
        if is_ambiguous:  # As with train_images/0.jpg and test_images/0.jpg.
            split = splits[number] or split_named(csv.stem) or "train"
            fitting = {"", split, "train" if split == "validation" else ""}  # It often lies with training.
            ways = {file: Path(os.path.relpath(file.parent, base)).parts for file in some}
            some = [file for file in some if fitting.issuperset(map(split_named, ways[file]))]
        if len(some) > 1:
            first, second = (os.path.relpath(file, csv.parent) for file in some[:2])
            raise UserError(
                f"{csv}, row {number}: '{text}' could be {first} or {second}; "
                'name the folder with SET="image_folder=...", or write the whole path'
            )
        files[number] = some[0] if some else located(base, text)
    return files


def _labels(path: Path, rows: Rows, splits: dict[int, str], listing: Listing) -> dict[int, int]:
    """Name the listing's classes, and return each row's label."""
    typed = {number: row["label"] for number, row in rows.items()}
    spelling: dict[str, str] = {}
    for label in typed.values():
        spelling.setdefault(canonical(label), unicodedata.normalize("NFC", label))
    check_class_count(path, len(spelling))
    ordered = controls_first(spelling) if isinstance(listing.form, VolumeForm) else sorted(spelling)
    listing.classes = [name if name.isdigit() else spelling[name] for name in ordered]

    training = {number: label for number, label in typed.items() if splits[number] in ("train", "")}
    listing.problems += cells.spelt_in_two_ways(training) + cells.not_one_class(typed)
    listing.problems += cells.retyped(typed, "label")
    label_of = {name: label for label, name in enumerate(ordered)}
    return {number: label_of[canonical(label)] for number, label in typed.items()}
