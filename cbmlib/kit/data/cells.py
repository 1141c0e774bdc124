"""What the cells of a CSV's labels and subjects mean, and which of them cannot be trusted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from cbmlib.kit.data.source import folded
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
    first_row: dict[str, int] = {}
    for number, label in labels.items():
        first_row.setdefault(" ".join(unicodedata.normalize("NFC", label).split()), number)
    problems = []
    first_spelling: dict[str, str] = {}
    for label, number in first_row.items():
        other = first_spelling.setdefault(label.casefold(), label)
        if other != label:
            problems.append(
                f"row {number}: label '{label}' differs from '{other}' (row {first_row[other]}) only in "
                "letter case; write them alike, or tell them apart by more"
            )
    return problems


def not_one_class(labels: Mapping[int, str]) -> list[str]:
    """Name the first row of each label that is a list, a formula or a measurement, or has control codes."""
    counts = Counter(map(canonical, labels.values()))
    problems, told = [], set()
    for number, label in labels.items():
        name = canonical(label)
        if name in told:
            continue
        told.add(name)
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
    first_row: dict[str, int] = {}
    for number, cell in cells.items():
        first_row.setdefault(canonical(cell), number)
    problems = []
    first_spelling: dict[str, str] = {}
    for name, number in first_row.items():
        if re.fullmatch(r"\d([.,]\d{1,5})?e\+\d\d", name):
            problems.append(
                f"row {number}: {column} '{cells[number]}' has lost digits in a spreadsheet; "
                "enter the column again as text"
            )
        elif name.isdigit():
            other = first_spelling.setdefault(name.lstrip("0"), name)
            if other != name:
                problems.append(
                    f"row {number}: {column} '{name}' differs from '{other}' (row {first_row[other]}) "
                    "only in leading zeros; write them alike, or tell them apart by a letter"
                )
    return problems
