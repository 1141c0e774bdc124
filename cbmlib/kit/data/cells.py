"""What the cells of a CSV's labels and subjects mean, and which of them cannot be trusted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

from cbmlib.kit.data.names import folded
from cbmlib.kit.support.spreadsheets import number_in

_MISSING_OR_A_NAME = ("na", "null", "-")
_SPREADSHEET_ERRORS = ("#n/a", "#name?", "#ref!", "#value!", "#div/0!", "#num!")
MISSING = frozenset(("", "?", "n/a", "nan", "<na>", *_MISSING_OR_A_NAME, *_SPREADSHEET_ERRORS))


def canonical(cell: str) -> str:
    """Fold letter case, the 1.0 or 1,0 that a spreadsheet makes of 1, and the '007 that keeps it text."""
    return re.sub(r"^'?(-?\d+)([.,]0+)?$", r"\1", " ".join(folded(cell).split()))


def missing_labels(training_labels: Iterable[str]) -> frozenset[str]:
    """Return what stands for no label. `NA` is a class where it is a name among names, and no rarity."""
    counts = Counter(map(folded, training_labels))
    others = {label: count for label, count in counts.items() if label not in MISSING}
    if all(number_in(label) is not None for label in others):
        return MISSING
    smallest_class = min(others.values())
    classes = {word for word in _MISSING_OR_A_NAME if counts[word] > 1 and 2 * counts[word] >= smallest_class}
    return MISSING - classes


def spelt_in_two_ways(labels: Mapping[int, str]) -> list[str]:
    """Name labels, given by row, that differ only in letter case: one class mistyped, or two classes?"""
    tidy = {row: " ".join(unicodedata.normalize("NFC", label).split()) for row, label in labels.items()}
    return _nearly_equal(tidy, str.casefold, "label", "letter case")


def not_one_class(labels: Mapping[int, str]) -> list[str]:
    """Name the first row of each label that is a list, a formula or a measurement, or has control codes."""
    counts = Counter(map(canonical, labels.values()))
    problems = []
    for label, number in _first_rows(labels).items():
        name = canonical(label)
        if re.search(r"[\x00-\x1f]", label) or _is_several(name, counts):
            problems.append(
                f"row {number}: {label!r} is not one plain label; a sample has one class, so keep one, "
                "or name the combination with _ between its parts"
            )
        elif re.fullmatch(r"-?\d*[.,]\d+", name) and counts[name] == 1:
            problems.append(f"row {number}: label '{label}' looks like a measurement; give each row a class")
    return problems


def _is_several(name: str, classes: Collection[str]) -> bool:
    if re.search(r"^[\[{=].|^\(.*,.*\)$|[|;]", name):
        return True
    parts = re.split(r"\s*[,/+&]\s*|\s+(?:and\s+|or\s+)?", name)
    if len(parts) == 1 or number_in(name) is not None:
        return False
    if "," in name:  # Unlike "tench, Tinca tinca".
        return any(part in classes for part in parts) or all(part.isdigit() for part in parts)
    return all(part in classes or part.isdigit() for part in parts)  # Unlike "sea lion".


def retyped(cells: Mapping[int, str], column: str) -> list[str]:
    """Name what a spreadsheet may have made of an identifier: 007 and 7 in one column, or 1.23E+11."""
    names = {row: canonical(cell) for row, cell in cells.items()}
    numbers = {row: name for row, name in names.items() if name.isdigit()}
    return _nearly_equal(numbers, lambda name: name.lstrip("0"), column, "leading zeros") + [
        f"row {row}: {column} '{cells[row]}' has lost digits in a spreadsheet; enter the column again as text"
        for name, row in _first_rows(names).items()
        if re.fullmatch(r"\d([.,]\d{1,5})?e\+\d\d", name)
    ]


def _nearly_equal(cells: Mapping[int, str], fold: Callable[[str], str], column: str, what: str) -> list[str]:
    first_rows, first_spelling = _first_rows(cells), dict[str, str]()
    return [
        f"row {row}: {column} '{name}' differs from '{other}' (row {first_rows[other]}) only in {what}; "
        "write them alike, or tell them apart by more"
        for name, row in first_rows.items()
        if (other := first_spelling.setdefault(fold(name), name)) != name
    ]


def _first_rows(cells: Mapping[int, str]) -> dict[str, int]:
    first_rows: dict[str, int] = {}
    for row, cell in cells.items():
        first_rows.setdefault(cell, row)
    return first_rows
