"""Finding which samples are of one person, so that nobody is both learnt from and scored."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Resources

NO_SUBJECTS = "none"  # the value of subject_column which says that every sample stands alone

_SUBJECT_IN_PATH = re.compile(
    r"""
      (?<![a-z0-9]) sub-[a-z]*\d[a-z0-9]* (?=[/_.]|$)                           # BIDS: sub-001
    | (?<![^/]) (sub-[a-z]+) (?=/(?:.*/)?\1_)                                   # BIDS: sub-ann/sub-ann_T1w
    | (?<![^/]) (?:subject|patient|participant) [-_ ]? [a-z]? \d+ (?=[/_-])     # patient12/, patient12_left
    | (?<!\d) \d{3}_s_\d{4} (?!\d)                                              # ADNI: 002_S_0295
    """,
    re.VERBOSE,
)
_IDENTIFYING_WORDS = "no nr num number code key patient subject person participant donor speaker animal"
_DESCRIBING_WORDS = (
    "age sex gender weight site siteid centre center hospital scanner camera source protocol modality "
    "sequence view visit viscode session ses run date time year month day fold slice frame index "
    "width height size shape resolution class label category type stage grade score version"
)
_DATE_OR_FRACTION = re.compile(r"-?\d*[.,]\d+|\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}\b.*")
_CODE = re.compile(r"0\d+|(?=.*\d)(?=.*[a-z])\S+")


def finds_subjects_in_paths(resources: Resources) -> bool:
    """Say whether to look for subjects in data that has no columns."""
    column = resources.subject_column
    if column and column.strip().lower() != NO_SUBJECTS:
        raise UserError(f"subject_column={column} names a column, but the data is no CSV; remove the setting")
    return not column


def subjects_in_paths(paths: Sequence[str]) -> list[str]:
    """Return the subject that each path names, as BIDS and ADNI do; "" where it names none."""
    subjects = []
    for path in paths:
        matches = list(_SUBJECT_IN_PATH.finditer(path.replace("\\", "/").lower()))
        subjects.append(matches[-1][0] if matches else "")
    if len(set(subjects)) == 1:  # Then it is the name of a folder above them all.
        return [""] * len(subjects)
    return subjects


def subjects_in_two_splits(
    subjects: Sequence[str], splits: Sequence[str], names: Sequence[str], from_paths: bool
) -> list[str]:
    """Return a problem for each subject that is on two sides of the given split."""
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for subject, split, name in zip(subjects, splits, names, strict=True):
        if subject:
            examples[subject].setdefault(split, name)
    remedy = "keep a subject in one split"
    if from_paths:
        remedy += f', or say with SET="subject_column={NO_SUBJECTS}" that these names are not subjects'
    problems = []
    for subject, name_by_split in examples.items():
        if len(name_by_split) > 1:
            where = " and ".join(f"{split} ({name})" for split, name in name_by_split.items())
            problems.append(f"subject '{subject}' is in {where}; {remedy}")
    return problems


def repeats_like_an_identifier(column: str, values: Sequence[str], labels: Sequence[str]) -> bool:
    """Say whether a column may name subjects. Its name or its values must suggest so."""
    distinct = set(values)
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)]
    restates_the_label = len(set(zip(values, labels, strict=True))) == len(set(labels))
    if len(distinct) < 3 or len(distinct) == len(values) or restates_the_label:
        return False
    if any(word in _DESCRIBING_WORDS.split() for word in words):
        return False
    if any(word.endswith("id") or word in _IDENTIFYING_WORDS.split() for word in words):
        return True
    if len(distinct) < 5 or any(map(_DATE_OR_FRACTION.fullmatch, distinct)):
        return False
    are_codes = all(map(_CODE.fullmatch, distinct))
    stand_in_blocks = len(list(groupby(values))) == len(distinct) and len(values) >= 2 * len(distinct)
    return are_codes or stand_in_blocks or _tell_the_label(values, labels)


def _tell_the_label(values: Sequence[str], labels: Sequence[str]) -> bool:
    """Say whether rows of one value share their label far more often than chance would have it."""
    first_label: dict[str, str] = {}
    disagreeing = 0
    for value, label in zip(values, labels, strict=True):
        if first_label.setdefault(value, label) != label:
            disagreeing += 1
    repeats = len(values) - len(first_label)
    agree_by_chance = sum((count / len(labels)) ** 2 for count in Counter(labels).values())
    expected = repeats * (1 - agree_by_chance)
    return expected >= 5 and disagreeing <= expected / 4
