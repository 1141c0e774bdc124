"""Finding which samples are of one person, so that nobody is both learnt from and scored."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import filterfalse, groupby
from typing import NamedTuple

from cbmlib.kit.data.cells import MISSING, canonical
from cbmlib.kit.data.decoding import Sample
from cbmlib.kit.data.names import NONE, folded, some_of, split_named, words_in
from cbmlib.kit.data.source import Listing
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Resources

# Conventions that leave no doubt, and are followed without a question.
_CONVENTIONS = re.compile(
    r"""
      (?<![a-z0-9]) sub-[a-z]*\d[a-z0-9]* (?=[/_.]|$)                           # BIDS: sub-001
    | (?<![^/]) (sub-[a-z]+) (?=/(?:.*/)?\1_)                                   # BIDS: sub-ann/sub-ann_T1w
    | (?<![^/]) (?:subject|patient|participant) [-_ ]? [a-z]? \d+ (?=[/_-])     # patient12/, patient12_left
    | (?<!\d) \d{3}_s_\d{4} (?!\d)                                              # ADNI: 002_S_0295
    """,
    re.VERBOSE,
)
_FOLDERS = ("(?:.*/)?(.+)/", "(?:.*/)?(.+)/.+/")  # the file's folder, and the one above
_DATE = re.compile(r"(19|20)\d\d([-_./]?)[01]\d\2[0-3]\d(?!\d)|\d\d?[-./]\w{1,3}[-./](19|20)\d\d")
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_FEWEST_SUBJECTS = 6


class _Candidate(NamedTuple):
    values: list[str]
    units: Sequence[object]  # Samples that agree in this count as one.
    column: str = ""
    pattern: str = ""  # It has this or a column.


def name_subjects(listing: Listing, resources: Resources) -> None:
    """Give the items the subjects that a column, `subject_pattern` or a convention names."""
    column, pattern = resources.subject_column, resources.subject_pattern
    paths = [item.path.replace("\\", "/") for item in listing.items]
    subjects, remedy = [item.subject for item in listing.items], "keep a subject in one split"
    if column and folded(column) != NONE and not any(subjects):
        raise UserError(f"subject_column={column} needs a CSV; for folders, set subject_pattern")
    if pattern and folded(pattern) != NONE:
        subjects, listing.subject_source = _matches(pattern, paths), f"subject_pattern={pattern}"
        if paths and not any(subjects):
            raise UserError(f"subject_pattern={pattern} matches no path, such as '{paths[0]}'; correct it")
    elif not (column or pattern or any(subjects)):
        found = [[match[0] for match in _CONVENTIONS.finditer(path.lower())] for path in paths]
        named = [some[-1] if some else "" for some in found]
        if len(set(named)) > 1:  # One name alone is that of a folder above them all.
            subjects, listing.subject_source = named, "the paths"
            remedy += f', or say with SET="subject_pattern={NONE}" that these names are not subjects'

    listing.items = [item._replace(subject=s) for item, s in zip(listing.items, subjects, strict=True)]
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for item in listing.items:
        examples[item.subject].setdefault(item.split, item.name)
    for subject, name_by_split in examples.items():
        if subject and len(name_by_split) > 1:
            where = " and ".join(f"{split} ({name})" for split, name in name_by_split.items())
            listing.problems.append(f"subject '{subject}' is in {where}; {remedy}")


def ask_about_subjects(listing: Listing, samples: list[Sample], resources: Resources) -> list[str]:
    """Return a question if a column or a part of the paths repeats as the names of subjects do.

    Where the given splits already keep its values apart, both readings agree, and it is followed.
    """
    samples = [sample for sample in samples if not sample.subject]
    if resources.subject_column or resources.subject_pattern or not samples:
        return []
    questions, followed = [], None
    for candidate in _candidates(listing, samples):
        if not _repeats_like_subjects(candidate, samples):
            continue
        placed = {(value, s.split) for value, s in zip(candidate.values, samples, strict=True) if value}
        values = sorted({value for value, _ in placed})
        setting = "subject_column" if candidate.column else "subject_pattern"
        where = f"the column '{candidate.column}'" if candidate.column else "a part of the paths"
        if samples[0].split and len(placed) == len(values):
            followed = followed or (where, candidate.values)
            continue
        risk = "some are in two splits" if samples[0].split else "a drawn split would divide them"
        questions.append(
            f"{where} has {len(values):,} values that repeat ({some_of(values, 3)}), and {risk}. "
            f'If they are subjects, as people are, SET="{setting}={candidate.column or candidate.pattern}" '
            f'holds each to one split. If every sample stands alone, SET="{setting}={NONE}"'
        )
    if followed and not questions:
        listing.subject_source = followed[0]
        for sample, value in zip(samples, followed[1], strict=True):
            sample.subject = value
    return questions[:1]


def _matches(pattern: str, paths: Sequence[str]) -> list[str]:
    """Return what `pattern` or its first group finds in each file's name, or failing that in its path."""
    try:
        search = re.compile(pattern, re.IGNORECASE).search
    except re.error as error:
        raise UserError(f"subject_pattern={pattern} is no regular expression ({error}); correct it") from None
    matches = (search(path.rpartition("/")[2]) or search(path) for path in paths)
    return [folded(match[1 if match.lastindex else 0] or "") if match else "" for match in matches]


def _candidates(listing: Listing, samples: list[Sample]) -> Iterator[_Candidate]:
    """Yield each column, the last two folders, and the starts, fields and numbers of the file names."""
    rows = range(len(samples))
    for column, cells in listing.columns.items():
        values = [canonical(cells[sample.row]) for sample in samples]
        values = ["" if value in MISSING or _FRACTION.fullmatch(value) else value for value in values]
        yield _Candidate(values, rows, column)

    paths = [sample.item.path.replace("\\", "/") for sample in samples]
    names = [path.rpartition("/")[2] for path in paths]
    for pattern in _FOLDERS:
        yield _Candidate(_matches(pattern, paths), rows, pattern=pattern)
    # train/cat_1.png and test/cat_1.png share a name only because each folder is numbered from 1.
    fields = [re.split(r"[-_ .]", name)[: -1 if "." in name else None] for name in names]
    stems = [(s.label, *filterfalse(split_named, some)) for s, some in zip(samples, fields, strict=True)]
    gaps = "".join(gap for gap in "-_ " if any(gap in name for name in names)) + "."
    field, gap = f"[^{gaps}/]+", f"[{gaps}]+"
    patterns = ["^" + gap.join([field] * count) for count in range(1, 5)]
    patterns += ["^[^0-9/]*[0-9]+", *(f"^(?:{field}{gap}){{{count}}}({field})" for count in range(1, 5))]
    numbered = Counter(word for name in names for word in re.findall(r"([a-z]+)[-_ ]?[0-9]", name.lower()))
    for pattern in patterns + [f"{word}[-_ ]?[0-9]+" for word, _ in numbered.most_common(6)]:
        yield _Candidate(_matches(pattern, names), stems, pattern=pattern)


def _repeats_like_subjects(candidate: _Candidate, samples: list[Sample]) -> bool:
    """Say whether many values repeat, and each keeps to about one label."""
    labels_of, seen = defaultdict(list), set[object]()
    for value, unit, sample in zip(candidate.values, candidate.units, samples, strict=True):
        if value and (value, unit) not in seen and sample.original not in seen:  # Copies are no repeats.
            labels_of[value].append(sample.label)
            seen.update([(value, unit), sample.original])
    repeated = {value: labels for value, labels in labels_of.items() if len(labels) > 1}
    shares = [count / len(samples) for count in Counter(sample.label for sample in samples).values()]
    count = sum(map(len, repeated.values()))
    says_id = bool({"id", "patient", "subject"}.intersection(words_in(candidate.column)))
    are_words = all(map(str.isalpha, repeated))  # A few words are more often kinds than people.
    if len(repeated) < max(_FEWEST_SUBJECTS, 0 if says_id else (3 if are_words else 2) * len(shares) + 1):
        return False
    if not candidate.column and (count < len(samples) / 5 or all(map(split_named, repeated))):
        return False
    if 2 * sum(bool(_DATE.search(value)) for value in repeated) > len(repeated):
        return False

    disagreeing = sum(label != labels[0] for labels in repeated.values() for label in labels)
    by_chance = (count - len(repeated)) * (1 - sum(share**2 for share in shares))
    if by_chance >= 4 and disagreeing <= by_chance / 3:
        return len(repeated) > len(shares) and (says_id or not _is_a_measurement(candidate, labels_of))
    # One person may have both labels, as with a left and a right eye. Then many folders tell, or many codes.
    if not candidate.column:
        return candidate.pattern in _FOLDERS and len(repeated) >= 10
    are_codes = all(re.fullmatch(r"0\d+|[a-z]+[-_]?\d+\w*", value) for value in repeated)
    is_named_id = words_in(candidate.column)[-1:] == ["id"]
    return (is_named_id or are_codes) and 10 <= len(repeated) >= count / 6


def _is_a_measurement(candidate: _Candidate, labels_of: dict[str, list[object]]) -> bool:
    """A score or an age also keeps to one label. But it rises with the label, and its rows are scattered."""
    if not candidate.column or not all(value.isdecimal() for value in labels_of):
        return False
    rising = [Counter(labels_of[value]).most_common(1)[0][0] for value in sorted(labels_of, key=int)]
    is_scattered = len(list(groupby(candidate.values))) > 1.5 * len(labels_of)
    sizes = {len(labels) for labels in labels_of.values()}
    return is_scattered and len(sizes) > 1 and len(list(groupby(rising))) <= len(set(rising)) + 2
