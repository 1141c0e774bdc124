"""A CSV that lists scans: path and label, and optionally subject and split."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from functools import partial
from pathlib import Path

from cbmlib.kit.data.source import Item, Listing, Source, folded, split_named, stamp_of
from cbmlib.kit.data.volumes import read_volume
from cbmlib.kit.support.errors import UserError, raise_problems
from cbmlib.kit.support.text import read_text

Row = dict[str, str]

_COLUMNS = {
    "path": ("path", "file", "filename", "filepath"),
    "label": ("label", "class", "diagnosis"),
    "subject": ("subject", "subjectid", "patient", "patientid", "participantid", "ptid"),
    "split": ("split",),
}
# These sort first, so that the disease is the positive class of sensitivity.
_CONTROL_LABELS = ("cn", "nc", "hc", "control", "controls", "healthy", "normal", "negative")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-")


def scan_manifest(path: Path, shape: tuple[int, int, int], fit: str) -> Source:
    """List the scans in the CSV at `path`. Problems are collected, each with its row."""
    listing = Listing([], [])
    rows = {number: row for number, row in read_rows(path).items() if _is_complete(number, row, listing)}
    names: dict[str, str] = {}
    for row in rows.values():
        names.setdefault(_canonical(row["label"]), row["label"])
    order = sorted(
        names, key=lambda name: (name not in _CONTROL_LABELS, name.zfill(20) if name.isdigit() else name)
    )
    listing.classes = [name if name.isdigit() else names[name] for name in order]
    if len(order) < 2:
        listing.problems.append("fewer than two classes; the label column needs at least two values")

    splits = {number: split_named(row.get("split", "")) or "" for number, row in rows.items()}
    if "test" not in splits.values():
        renamed = {"validation": "test"} if "validation" in splits.values() else {"train": ""}
        splits = {number: renamed.get(split, split) for number, split in splits.items()}
    trained = {
        _canonical(rows[number]["label"]) for number, split in splits.items() if split in ("train", "")
    }

    first_row: dict[Path, int] = {}
    places: dict[str, dict[str, int]] = defaultdict(dict)
    for number, row in rows.items():
        file, label = _locate(path.parent, row["path"]), _canonical(row["label"])
        subject = _canonical(row.get("subject", ""))
        if first_row.setdefault(file, number) != number:
            listing.problems.append(f"row {number}: {row['path']} is in row {first_row[file]} too; keep one")
        if label not in trained:
            listing.problems.append(
                f"row {number}: label '{row['label']}' is unknown in training; correct it"
            )
        if subject:
            places[subject].setdefault(splits[number], number)
        load = partial(read_volume, file, shape, fit)
        listing.items.append(
            Item(f"row {number}, {row['path']}", order.index(label), splits[number], load, subject)
        )
    for found in places.values():
        if len(found) > 1:
            where = " and ".join(f"{split} (row {number})" for split, number in found.items())
            subject = rows[min(found.values())]["subject"]
            listing.problems.append(f"subject '{subject}' is in {where}; keep a subject in one split")
    if not places:
        listing.warnings.append("no subject column: each scan counts as a subject of its own")
    stamp = [read_text(path), stamp_of(first_row, path.parent.resolve())]
    return Source(f"{path.resolve()} {shape} {fit}", stamp, lambda: listing)


def read_rows(path: Path) -> dict[int, Row]:
    """Return the rows under the header, by their line in the file."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise UserError(f"{path}, row {reader.line_num}: {error}; check its quotes") from None
        for position, (_, cells) in enumerate(lines):
            if {"path", "label"} <= _columns(cells).keys():
                return _under_header(path, cells, lines[position + 1 :])
    raise UserError(
        f"{path}: no header row names both 'path' and 'label'; add one, such as path,label,subject,split"
    )


def _columns(header: list[str]) -> dict[str, list[int]]:
    """Return where each of our columns stands. Its own name wins over another word for it."""
    words = [re.sub(r"[\W_]+", "", folded(cell)) for cell in header]
    found = {
        column: [i for i, word in enumerate(words) if word in ((column,) if column in words else names)]
        for column, names in _COLUMNS.items()
    }
    return {column: places for column, places in found.items() if places}


def _under_header(path: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> dict[int, Row]:
    columns = _columns(header)
    problems = [
        f"two columns could be '{name}'; keep one" for name, places in columns.items() if len(places) > 1
    ]
    rows = {}
    for number, cells in lines:
        if any(cells[len(header) :]):
            problems.append(
                f"row {number}: more cells than the header has; quote a cell that holds the separator"
            )
        elif any(cells) and cells != header:
            cells = cells + [""] * len(header)
            rows[number] = {column: cells[places[0]] for column, places in columns.items()}
    raise_problems(path, problems)
    return rows


def _is_complete(number: int, row: Row, listing: Listing) -> bool:
    faults = [
        f"its {column} is empty; fill it in or remove the row"
        for column in row
        if folded(row[column]) in _MISSING
    ]
    if not faults and "split" in row and split_named(row["split"]) is None:
        faults.append(f"unknown split '{row['split']}'; use train, validation or test")
    listing.problems += [f"row {number}: {fault}" for fault in faults[:1]]
    return not faults


def _canonical(cell: str) -> str:
    """Fold letter case, and the 1.0 or 1,0 that a spreadsheet makes of 1."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(folded(cell).split()))


def _locate(folder: Path, cell: str) -> Path:
    spellings = [unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD")]
    candidates = [(folder / Path(spelling).expanduser()).resolve() for spelling in spellings]
    return next(filter(Path.exists, candidates), candidates[0])
