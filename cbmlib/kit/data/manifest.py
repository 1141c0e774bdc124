"""A CSV that lists pictures or scans: path and label, and optionally subject and split."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from cbmlib.kit.data import cells
from cbmlib.kit.data.cells import canonical
from cbmlib.kit.data.classes import controls_first
from cbmlib.kit.data.columns import Manifest, Row, first_paths, read_manifest, was_always_a_subject
from cbmlib.kit.data.geometry import VolumeForm
from cbmlib.kit.data.images import EXTENSIONS, read_square
from cbmlib.kit.data.locating import files_by_name, find_listed, folders_near
from cbmlib.kit.data.source import Item, Listing, Source, check_class_count, folded, split_named
from cbmlib.kit.data.subjects import (
    NO_SUBJECTS,
    repeats_like_an_identifier,
    subjects_in_paths,
    subjects_in_two_splits,
)
from cbmlib.kit.data.volumes import VOLUME_SUFFIXES, read_volume
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Resources

Loader = Callable[[Path], Callable[..., np.ndarray]]  # gives the `load` of a file's item

_IMAGE_SUFFIXES = tuple(sorted(EXTENSIONS))


def scan_manifest(path: Path, form: VolumeForm, resources: Resources) -> Source:
    """List the scans in the CSV at `path`. Problems are collected, each with its row."""

    def loader(file: Path) -> Callable[..., np.ndarray]:
        return partial(read_volume, file, form.shape, form.fit, spacing=form.spacing)

    listing = Listing([], [], volume_form=form)
    files = _fill(listing, path, resources, loader)
    if not resources.subject_column and not any(item.subject for item in listing.items):
        listing.warnings.append("no subject column: each scan counts as a subject of its own")
    return Source(f"{path.resolve()} {form}", listing.stamp(files, path.parent.resolve()), lambda: listing)


def image_manifest(path: Path, side: int, resources: Resources) -> Source:
    """List the pictures in the CSV at `path`, with the classes in the order that folders would give."""
    listing = Listing([], [])
    files = _fill(listing, path, resources, lambda file: partial(read_square, file, side))
    return Source(f"{path.resolve()} {side}", listing.stamp(files, path.parent.resolve()), lambda: listing)


def lists_scans(path: Path) -> bool:
    """Say whether the first rows name scans rather than pictures. The CSV's faults are told later."""
    try:
        names = first_paths(path)
    except UserError:
        return False
    scans = sum(name.lower().endswith(VOLUME_SUFFIXES) for name in names)
    pictures = sum(name.lower().endswith(_IMAGE_SUFFIXES) for name in names)
    if scans or pictures:
        return scans >= pictures
    nearby_scans = files_by_name(folders_near(path.parent), VOLUME_SUFFIXES)
    return any(Path(name).name in nearby_scans for name in names)


def _fill(listing: Listing, path: Path, resources: Resources, loader: Loader) -> list[Path]:
    """Fill `listing` from the CSV, and return the files that it lists."""
    manifest = read_manifest(path, resources, listing.warnings)
    rows = _usable_rows(manifest.rows, listing)
    given_splits = {number: _split_of(row) for number, row in rows.items()}
    splits = _with_a_test_split(given_splits)
    labels = _labels(path, rows, splits, listing)
    subjects = _subjects(manifest, rows, splits, resources, listing)

    typed = {number: row["path"] for number, row in rows.items()}
    suffixes = VOLUME_SUFFIXES if listing.volume_form else _IMAGE_SUFFIXES
    files = find_listed(path, typed, given_splits, suffixes, resources.image_folder)
    first_row: dict[Path, int] = {}
    for number, file in files.items():
        earlier = first_row.setdefault(file.resolve(), number)
        if earlier != number:
            listing.problems.append(f"row {number}: {typed[number]} is in row {earlier} too; keep one")
        name = f"row {number}, {typed[number]}"
        listing.items.append(
            Item(name, labels[number], splits[number], loader(file), subjects[number], inspects=True)
        )
    return list(first_row)


def _split_of(row: Row) -> str:
    return split_named(row.get("split", "")) or ""


def _usable_rows(rows: dict[int, Row], listing: Listing) -> dict[int, Row]:
    no_label = cells.missing_labels(row["label"] for row in rows.values() if _split_of(row) in ("train", ""))
    # Competitions hand out a test split with no label at all.
    for split in ("test", "validation"):
        held = {number for number, row in rows.items() if _split_of(row) == split}
        if held and all(folded(rows[number]["label"]) in no_label for number in held):
            listing.warnings.append(f"the {len(held):,} {split} rows have no labels and are ignored")
            rows = {number: row for number, row in rows.items() if number not in held}

    usable = {}
    for number, row in rows.items():
        if fault := _row_fault(row, no_label):
            listing.problems.append(f"row {number}: {fault}")
        else:
            usable[number] = row
    return usable


def _row_fault(row: Row, no_label: frozenset[str]) -> str:
    for column, cell in row.items():
        if not cell:
            return f"its {column} is empty; fill it in or remove the row"
        if folded(cell) in (no_label if column == "label" else cells.MISSING):
            return f"its {column} is missing ({cell}); give it another, or remove the row"
    if "split" in row and not _split_of(row):
        return f"unknown split '{row['split']}'; use train, validation or test"
    return ""


def _with_a_test_split(splits: dict[int, str]) -> dict[int, str]:
    """Where there is none, validation serves as the test set. With neither, one is to be drawn."""
    if "test" in splits.values():
        return splits
    if "validation" in splits.values():
        return {number: "test" if split == "validation" else split for number, split in splits.items()}
    return dict.fromkeys(splits, "")


def _labels(path: Path, rows: dict[int, Row], splits: dict[int, str], listing: Listing) -> dict[int, int]:
    """Name the listing's classes, and return each row's label."""
    typed = {number: row["label"] for number, row in rows.items()}
    spelling: dict[str, str] = {}
    for label in typed.values():
        spelling.setdefault(canonical(label), unicodedata.normalize("NFC", label))
    check_class_count(path, len(spelling))
    ordered = controls_first(spelling) if listing.volume_form else sorted(spelling)
    listing.classes = [name if name.isdigit() else spelling[name] for name in ordered]

    training = {number: label for number, label in typed.items() if splits[number] in ("train", "")}
    trained = set(map(canonical, training.values()))
    if len(ordered) < 2:
        listing.problems.append("fewer than two classes; the label column needs at least two values")
    listing.problems += cells.spelt_in_two_ways(training)
    listing.problems += cells.not_one_class(typed)
    listing.problems += cells.retyped(typed, "label")
    for number, label in typed.items():
        if canonical(label) not in trained:
            listing.problems.append(f"row {number}: label '{label}' is unknown in training; correct it")
    label_of = {name: label for label, name in enumerate(ordered)}
    return {number: label_of[canonical(label)] for number, label in typed.items()}


def _subjects(
    manifest: Manifest, rows: dict[int, Row], splits: dict[int, str], resources: Resources, listing: Listing
) -> dict[int, str]:
    """Return each row's subject, from its column or else from its path; "" where it has none."""
    column = manifest.subject_column
    if column:
        typed = {number: row["subject"] for number, row in rows.items()}
        listing.problems += cells.retyped(typed, "subject")
        subjects = [canonical(subject) for subject in typed.values()]
        if not was_always_a_subject(column):
            listing.differences.append(f"rows with the same {column} stay in one split")
    elif resources.subject_column:  # It says that there are none.
        return dict.fromkeys(rows, "")
    else:
        subjects = subjects_in_paths([row["path"] for row in rows.values()])
        if any(subjects):
            listing.differences.append("files whose paths name one subject stay in one split")
        if not all(subjects):
            listing.problems += _possible_subject_columns(manifest, rows, splits)

    names = [f"row {number}" for number in rows]
    listing.problems += subjects_in_two_splits(subjects, list(splits.values()), names, from_paths=not column)
    labels_of = defaultdict(set)
    for subject, row in zip(subjects, rows.values(), strict=True):
        labels_of[subject].add(canonical(row["label"]))
    if mixed := [subject for subject, labels in labels_of.items() if subject and len(labels) > 1]:
        listing.warnings.append(f"{len(mixed):,} subject(s) have more than one label, such as '{mixed[0]}'")
    return dict(zip(rows, subjects, strict=True))


def _possible_subject_columns(manifest: Manifest, rows: dict[int, Row], splits: dict[int, str]) -> list[str]:
    problems = []
    for column, cell_of in manifest.unused.items():
        filled = [number for number in rows if folded(cell_of[number]) not in cells.MISSING]
        values = [canonical(cell_of[number]) for number in filled]
        labels = [canonical(rows[number]["label"]) for number in filled]
        # Where all three splits are given, nothing is drawn, and only a value in two of them can leak.
        placed = set(zip(values, (splits[number] for number in filled), strict=True))
        is_kept_apart = "validation" in splits.values() and len(placed) == len(set(values))
        if not is_kept_apart and repeats_like_an_identifier(column, values, labels):
            problems.append(
                f"the column '{column}' has {len(set(values)):,} values in {len(values):,} rows, as if "
                f'it named subjects; keep the rows of each in one split with SET="subject_column={column}", '
                f'or say that every row stands alone with SET="subject_column={NO_SUBJECTS}"'
            )
    return problems
