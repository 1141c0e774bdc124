"""A CSV that lists pictures or scans: path and label, and optionally subject and split."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from cbmlib.kit.data.images import EXTENSIONS, read_square
from cbmlib.kit.data.source import (
    Item,
    Listing,
    Source,
    check_class_count,
    controls_first,
    folded,
    located,
    split_named,
    stamp_of,
)
from cbmlib.kit.data.volumes import read_volume
from cbmlib.kit.support.errors import UserError, raise_problems
from cbmlib.kit.support.files import digest_of
from cbmlib.kit.support.spreadsheets import SEPARATORS, rows_of
from cbmlib.kit.support.text import read_text

Row = dict[str, str]

# A column is known by the first of these groups of words that the header has.
_COLUMNS = {
    "path": ("path", "file filename filepath", "image imagepath imagefile imagename img imgpath scan"),
    "label": ("label", "class diagnosis", "labels classname category target"),
    "subject": ("subject", "subjectid patient patientid participantid ptid"),
    "split": ("split",),
}
_MISSING = ("", "na", "n/a", "nan", "null", "-", "#n/a", "#name?", "#ref!", "#value!", "#div/0!", "#num!")
_ROWS_THAT_TELL = 100


def scan_manifest(path: Path, shape: tuple[int, int, int], fit: str, encoding: str | None = None) -> Source:
    """List the scans in the CSV at `path`. Problems are collected, each with its row."""
    listing = Listing([], [], fit=fit)
    stamp = _fill(
        listing, path, encoding, controls_first, lambda file: partial(read_volume, file, shape, fit)
    )
    if not any(item.subject for item in listing.items):
        listing.warnings.append("no subject column: each scan counts as a subject of its own")
    return Source(f"{path.resolve()} {shape} {fit}", stamp, lambda: listing)


def image_manifest(path: Path, side: int, encoding: str | None = None) -> Source:
    """List the pictures in the CSV at `path`, with the classes in the order that folders would give."""
    listing = Listing([], [])
    stamp = _fill(listing, path, encoding, sorted, lambda file: partial(read_square, file, side))
    return Source(f"{path.resolve()} {side}", stamp, lambda: listing)


def lists_images(path: Path) -> bool:
    """Say whether most of the first rows name pictures. What is wrong with the CSV is told later."""
    with suppress(UserError):
        header, lines = _header_and_lines(path, read_text(path, notes=[]), _ROWS_THAT_TELL)
        place = _columns(header)["path"][0]
        files = [cells[place] for _, cells in lines if any(cells[place : place + 1])]
        return 2 * sum(Path(file).suffix.lower() in EXTENSIONS for file in files) > len(files)
    return False


def read_rows(path: Path, encoding: str | None = None, notes: list[str] | None = None) -> dict[int, Row]:
    """Return the rows under the header, by their line in the file."""
    header, lines = _header_and_lines(path, read_text(path, encoding, notes))
    columns = _columns(header)
    problems = [
        f"two columns could be '{name}'; keep one" for name, places in columns.items() if len(places) > 1
    ]
    width, rows = max(place for place, cell in enumerate(header, 1) if cell), {}
    for number, cells in lines:
        if any(cells[len(header) :]):
            problems.append(
                f"row {number}: more cells than the header has; quote a cell that holds the separator"
            )
        elif any(_holds_rows(cell, width) for cell in cells if "\n" in cell):
            problems.append(f"row {number}: a quote is left open, and swallows the rows after it; close it")
        elif cells != header:
            cells = cells + [""] * len(header)
            rows[number] = {column: cells[places[0]] for column, places in columns.items()}
    raise_problems(path, problems)
    return rows


def _fill(
    listing: Listing,
    path: Path,
    encoding: str | None,
    ordered: Callable[[list[str]], list[str]],
    loader: Callable[[Path], Callable[..., np.ndarray]],
) -> object:
    """Fill `listing` from the CSV, and return its stamp."""
    listed = read_rows(path, encoding, listing.warnings)
    labelled = _without_unlabelled_splits(listed, listing)
    rows = {number: row for number, row in labelled.items() if _is_complete(number, row, listing)}
    names: dict[str, str] = {}
    for row in rows.values():
        names.setdefault(_canonical(row["label"]), unicodedata.normalize("NFC", row["label"]))
    check_class_count(path, len(names))
    labels = {name: label for label, name in enumerate(ordered(list(names)))}
    listing.classes = [name if name.isdigit() else names[name] for name in labels]
    if len(labels) < 2:
        listing.problems.append("fewer than two classes; the label column needs at least two values")

    splits = {number: split_named(row.get("split", "")) or "" for number, row in rows.items()}
    if "test" not in splits.values():
        renamed = {"validation": "test"} if "validation" in splits.values() else {"train": ""}
        splits = {number: renamed.get(split, split) for number, split in splits.items()}
    trained = {
        _canonical(rows[number]["label"]) for number, split in splits.items() if split in ("train", "")
    }

    first_row: dict[Path, int] = {}
    for number, row in rows.items():
        file, label = located(path.parent, row["path"]), _canonical(row["label"])
        if first_row.setdefault(real := file.resolve(), number) != number:
            listing.problems.append(f"row {number}: {row['path']} is in row {first_row[real]} too; keep one")
        if label not in trained:
            listing.problems.append(
                f"row {number}: label '{row['label']}' is unknown in training; correct it"
            )
        name, subject = f"row {number}, {row['path']}", _canonical(row.get("subject", ""))
        listing.items.append(Item(name, labels[label], splits[number], loader(file), subject, inspects=True))
    _check_subjects(rows, splits, listing)
    listing.problems += _retyped(rows, "label") + _retyped(rows, "subject")
    return [digest_of(listed), list(listing.warnings), stamp_of(first_row, path.parent.resolve())]


def _header_and_lines(
    path: Path, text: str, most: int | None = None
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    for separator in SEPARATORS:
        lines = rows_of(text, separator, path)
        for _, cells in islice(lines, _ROWS_THAT_TELL):
            if {"path", "label"} <= _columns(cells).keys():
                return cells, list(islice(lines, most))
    raise UserError(
        f"{path}: no header row names both 'path' and 'label'; add one, such as path,label,subject,split"
    )


def _columns(header: list[str]) -> dict[str, list[int]]:
    """Return where each of our columns stands."""
    words, found = [re.sub(r"[\W_]+", "", folded(cell)) for cell in header], {}
    for column, groups in _COLUMNS.items():
        for group in reversed(groups):
            if places := [place for place, word in enumerate(words) if word in group.split()]:
                found[column] = places
    return found


def _holds_rows(cell: str, width: int) -> bool:
    """Tell swallowed rows, which have their separators and a file's name, from a remark on two lines."""
    return any(
        re.search(r"\w\.[a-z]{3}", line, re.IGNORECASE) and max(map(line.count, SEPARATORS)) >= width - 1
        for line in cell.split("\n")[1:]
    )


def _without_unlabelled_splits(rows: dict[int, Row], listing: Listing) -> dict[int, Row]:
    """Leave out a held-out split that has no label at all, as competitions hand them out."""
    for split in ("test", "validation"):
        held = {number for number, row in rows.items() if split_named(row.get("split", "")) == split}
        if held and all(folded(rows[number]["label"]) in _MISSING for number in held):
            listing.warnings.append(f"the {len(held):,} {split} rows have no labels and are ignored")
            rows = {number: row for number, row in rows.items() if number not in held}
    return rows


def _is_complete(number: int, row: Row, listing: Listing) -> bool:
    faults = [
        f"its {column} is {f'missing ({cell})' if cell else 'empty'}; fill it in or remove the row"
        for column, cell in row.items()
        if folded(cell) in _MISSING
    ]
    if not faults and "split" in row and split_named(row["split"]) is None:
        faults.append(f"unknown split '{row['split']}'; use train, validation or test")
    listing.problems += [f"row {number}: {fault}" for fault in faults[:1]]
    return not faults


def _check_subjects(rows: dict[int, Row], splits: dict[int, str], listing: Listing) -> None:
    places: dict[str, dict[str, int]] = defaultdict(dict)
    labels = defaultdict(set)
    for number, row in rows.items():
        if subject := _canonical(row.get("subject", "")):
            places[subject].setdefault(splits[number], number)
            labels[subject].add(_canonical(row["label"]))
    for found in places.values():
        if len(found) > 1:
            where = " and ".join(f"{split} (row {number})" for split, number in found.items())
            subject = rows[min(found.values())]["subject"]
            listing.problems.append(f"subject '{subject}' is in {where}; keep a subject in one split")
    if mixed := [subject for subject, some in labels.items() if len(some) > 1]:
        listing.warnings.append(f"{len(mixed):,} subject(s) have more than one label, such as '{mixed[0]}'")


def _retyped(rows: dict[int, Row], column: str) -> list[str]:
    """Name what a spreadsheet may have made of an identifier: 007 and 7 in one column, or 1.23E+11."""
    first_row: dict[str, int] = {}
    for number, row in rows.items():
        first_row.setdefault(_canonical(row.get(column, "")), number)
    problems = []
    spellings: dict[str, str] = {}
    for name, number in first_row.items():
        if re.fullmatch(r"\d([.,]\d{1,5})?e\+\d\d", name):
            problems.append(
                f"row {number}: {column} '{rows[number][column]}' has lost digits in a spreadsheet; "
                "enter the column again as text"
            )
        elif name.isdigit() and (other := spellings.setdefault(name.lstrip("0"), name)) != name:
            problems.append(
                f"row {number}: {column} '{name}' differs from '{other}' (row {first_row[other]}) only in "
                "leading zeros; write them alike, or tell them apart by a letter"
            )
    return problems


def _canonical(cell: str) -> str:
    """Fold letter case, the 1.0 or 1,0 that a spreadsheet makes of 1, and the '007 that keeps it text."""
    return re.sub(r"^'?(-?\d+)([.,]0+)?$", r"\1", " ".join(folded(cell).split()))
