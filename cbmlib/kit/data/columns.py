"""Finding the header of a CSV, and which of its columns hold the path, label, subject and split."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cbmlib.kit.data.names import NONE, folded, split_named
from cbmlib.kit.support.errors import UserError, raise_problems, unknown
from cbmlib.kit.support.settings import Resources
from cbmlib.kit.support.spreadsheets import SEPARATORS, number_in, rows_of
from cbmlib.kit.support.text import read_text

Row = dict[str, str]  # "path" and "label", and "subject" and "split" where the CSV has them
Line = tuple[int, list[str]]  # the number of a line in the file, and its cells

# A role goes to a column of the first of these groups of names that the header has.
_USUAL_NAMES = {
    "path": (
        "path",
        "file filename filepath",
        "image imagepath imagefile imagename img imgpath scan",
        "imageid imgid fileid scanid fname picture photo",
        "id idcode",
    ),
    "label": ("label", "class diagnosis", "labels classname category target", "dx"),
    "subject": (
        "subject",
        "subjectid patient patientid participantid ptid",
        "rid pid eid mrn sub subid subj subjid patid participant person personid",
    ),
    "split": ("split",),
}
_ROWS_THAT_TELL = 100
_MOST_SPLIT_VALUES = 10


class Manifest(NamedTuple):
    rows: dict[int, Row]  # by their line in the file
    unused: dict[str, dict[int, str]]  # the cells of each other column, by line
    names: dict[str, str]  # in the header, of the columns that have a role


def read_manifest(path: Path, resources: Resources, notes: list[str]) -> Manifest:
    header, lines = _header_and_lines(path, read_text(path, resources.encoding, notes), resources)
    lines = _whole_lines(path, header, lines)
    places = {role: _places(path, header, role, resources) for role in _USUAL_NAMES}
    if not places["path"]:
        raise UserError(f'{path}: no column is called path; name the one to use with SET="path_column=..."')
    if not places["split"] and not resources.split_column:
        places["split"] = _split_places(path, header, lines, places)
    taken = {place for some in places.values() for place in some}
    others = [place for place, name in enumerate(header) if name and place not in taken]
    if not places["label"]:
        places["label"] = _label_places(path, header, lines, others)
        notes.append(f"the labels are read from {', '.join(header[place] for place in places['label'])}")

    rows = {}
    for number, cells in lines:
        rows[number] = {role: cells[some[0]] for role, some in places.items() if some}
        if len(places["label"]) > 1:  # One column for each class.
            rows[number]["label"] = "|".join(header[p] for p in places["label"] if _mark(cells[p]) != 0)
    unused = {header[p]: {n: cells[p] for n, cells in lines} for p in others if p not in places["label"]}
    return Manifest(rows, unused, {role: header[some[0]] for role, some in places.items() if some})


def first_paths(path: Path) -> list[str]:
    """Return the first cells of the column of paths, or of every column if that has no usual name."""
    text = read_text(path, notes=[])
    try:
        header, lines = _header_and_lines(path, text, Resources(), _ROWS_THAT_TELL)
        place = _usual_places(header, "path")[0]
    except (UserError, IndexError):
        start = "\n".join(text.split("\n", _ROWS_THAT_TELL)[:_ROWS_THAT_TELL])
        return [cell.strip('" ') for cell in re.split(rf"[\n{SEPARATORS}]", start)]
    return [cells[place] for _, cells in lines if place < len(cells)]


def _header_and_lines(
    path: Path, text: str, resources: Resources, most: int | None = None
) -> tuple[list[str], list[Line]]:
    """The header is the first row that names paths and labels, or failing that one of the two."""

    def names(cells: list[str], role: str) -> object:
        return _usual_places(cells, role) or {*map(_plain, cells)} & {*map(_plain, _chosen(role, resources))}

    for enough in (all, any):
        for separator in SEPARATORS:
            lines = rows_of(text, separator, path)
            for _, cells in islice(lines, _ROWS_THAT_TELL):
                has_columns = len(list(filter(None, cells))) > 1
                if has_columns and enough(names(cells, role) for role in ("path", "label")):
                    return cells, list(islice(lines, most))
    raise UserError(
        f"{path}: no header row names both 'path' and 'label'; add one, such as path,label,subject,split, "
        'or name its columns with SET="path_column=... label_column=..."'
    )


def _chosen(role: str, resources: Resources) -> list[str]:
    """Return the columns that the user's setting gives to `role`."""
    if role == "label" and resources.label_column:
        return [name.strip() for name in resources.label_column.split(",")]
    split = (resources.split_column or "").partition(":")[0]  # The test set's value may follow.
    setting = {"path": resources.path_column, "subject": resources.subject_column, "split": split}.get(role)
    return [setting] if setting else []


def _places(path: Path, header: list[str], role: str, resources: Resources) -> list[int]:
    names, chosen = [_plain(cell) for cell in header], _chosen(role, resources)
    if role in ("subject", "split") and list(map(folded, chosen)) == [NONE]:
        return []
    for name in chosen:
        if _plain(name) not in names:
            raise unknown("column", name, filter(None, header), f"{path}: {role}_column")
    places = [names.index(_plain(name)) for name in chosen]
    return places or _only_one(path, header, role, _usual_places(header, role))


def _only_one(path: Path, header: list[str], role: str, places: list[int]) -> list[int]:
    if len(places) > 1:
        first, second = header[places[0]], header[places[1]]
        raise UserError(
            f"{path}: two columns could be the {role}, '{first}' and '{second}'; "
            f'choose one, as with SET="{role}_column={first}"'
        )
    return places


def _split_places(path: Path, header: list[str], lines: list[Line], taken: dict[str, list[int]]) -> list[int]:
    """A column whose few values are the names of splits is the split, whatever it is called."""
    places = []
    for place, name in enumerate(header):
        values = Counter(cells[place] for _, cells in lines)
        if name and len(values) <= _MOST_SPLIT_VALUES and not any(place in some for some in taken.values()):
            splits = Counter(map(split_named, values.elements()))
            if splits["train"] and splits["validation"] + splits["test"] and splits[""] <= len(lines) / 10:
                places.append(place)
    return _only_one(path, header, "split", places)


def _usual_places(header: list[str], role: str) -> list[int]:
    for group in _USUAL_NAMES[role]:
        if places := [place for place, cell in enumerate(header) if _plain(cell) in group.split()]:
            return places
    return []


def _label_places(path: Path, header: list[str], lines: list[Line], others: list[int]) -> list[int]:
    """With no usual name, the labels are the one column that is left, or one column for each class."""
    if len(others) == 1:
        return others
    binary = [place for place in others if all(_mark(cells[place]) is not None for _, cells in lines)]
    marks_by_row = [sum(_mark(cells[place]) == 1 for place in binary) for _, cells in lines]
    if len(binary) > 1 and 2 * marks_by_row.count(1) > len(lines):
        return binary
    candidates = ", ".join(header[place] for place in others) or "none"
    raise UserError(
        f"{path}: no column is called label, and the others ({candidates}) are not one-hot; "
        'name the one to use, or those of the classes with commas between, with SET="label_column=..."'
    )


def _mark(cell: str) -> int | None:
    """Read a cell of a one-hot column: 1, 0, or None if it is neither."""
    number = {"true": 1, "false": 0, "": 0}.get(folded(cell), number_in(cell))
    return int(number) if number in (0, 1) and number is not None else None


def _whole_lines(path: Path, header: list[str], lines: list[Line]) -> list[Line]:
    """Return the lines filled up to the header's length, without repeats of the header."""
    width = max(place for place, cell in enumerate(header, 1) if cell)
    whole, problems = [], []
    for number, cells in lines:
        if any(cells[len(header) :]):
            problems.append(f"row {number}: more cells than the header has; quote any with a separator")
        elif any(_holds_rows(cell, width) for cell in cells):
            problems.append(f"row {number}: a quote is left open, and swallows the rows after it; close it")
        elif cells != header:
            whole.append((number, cells + [""] * (len(header) - len(cells))))
    raise_problems(path, problems)
    return whole


def _holds_rows(cell: str, width: int) -> bool:
    """Tell swallowed rows, which have their separators and a file's name, from a remark on two lines."""
    return any(
        re.search(r"\w\.[a-z]{3}", line, re.IGNORECASE) and max(map(line.count, SEPARATORS)) >= width - 1
        for line in cell.split("\n")[1:]
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", folded(name))
