"""Keeping what is scored apart from what is learnt from: copies, masks, and splits drawn by content."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cbmlib.kit.data.copies import SMALLEST_SIDE, copy_groups
from cbmlib.kit.data.decoding import Sample, grouped, kept
from cbmlib.kit.support.bars import progress_bar

_SPLIT_SEED = 0


def find_copies(samples: list[Sample], sketches: np.ndarray) -> list[str]:
    """Give each sample its `original`, and return warnings.

    Equal pixels are copies anywhere. A likeness counts only within a class: between two, the small
    difference may be the very thing to learn.
    """
    from scipy.cluster.hierarchy import DisjointSet

    samples = sorted(samples, key=lambda sample: sample.content)  # So that names change nothing.
    versions, warnings = DisjointSet(sample.content for sample in samples), []
    with progress_bar(len(samples), "Looking for copies", "files") as bar:
        for of_class in grouped(samples, lambda sample: sample.label):
            pictures = list({s.content: s for s in of_class if min(s.size) >= SMALLEST_SIDE}.values())
            numbers = dict(zip(pictures, copy_groups(sketches[[s.row for s in pictures]]), strict=True))
            scans = grouped([s for s in of_class if s.inspection.unturned], lambda s: s.inspection.unturned)
            for first, *copies in scans + grouped(pictures, numbers.get):
                if len(copies) >= 5 and len(copies) + 1 >= 0.8 * len(pictures) > 0:  # As from a fixed camera.
                    warnings.append(f"{first.item.name} is like most of its class, so none is a copy")
                else:
                    for copy in copies:
                        versions.merge(first.content, copy.content)
            bar.update(len(of_class))
    for sample in samples:
        sample.original = versions[sample.content]
    return warnings


def name_groups(samples: list[Sample], as_distributed: bool) -> None:
    """A group is a subject, or else the copies of one picture. It is named by content, and not by file."""
    if as_distributed or kept(samples, "validation"):  # As the keys of their stored runs have it.
        for sample in samples:
            sample.lot = sample.digest
    for group in grouped(samples, lambda s: s.digest if as_distributed else s.subject or s.original):
        name = min(sample.lot for sample in group)
        for sample in group:
            sample.group = name


def held_out(labels: Sequence[int], groups: Sequence[str], purpose: str, share: float = 0.2) -> np.ndarray:
    """Mark about `share` of each class's groups. A group is a subject, or copies of one picture."""
    label_of: dict[str, int] = {}
    for label, group in zip(labels, groups, strict=True):
        label_of[group] = min(label, label_of.get(group, label))
    by_class = defaultdict(list)
    for group, label in label_of.items():
        by_class[label].append(group)
    chosen: set[str] = set()
    for members in by_class.values():
        members.sort(key=lambda group: hashlib.sha256(f"{_SPLIT_SEED} {purpose} {group}".encode()).digest())
        count = max(1, round(share * len(members)))
        chosen.update(members[: min(count, len(members) - 1)])  # One group always stays for training.
    return np.array([group in chosen for group in groups], dtype=bool)


def also_in_training(samples: list[Sample], split: str) -> list[Sample]:
    in_training = {sample.original for sample in kept(samples, "train")}
    return [sample for sample in kept(samples, split) if sample.original in in_training]


def leave_out_copies(samples: list[Sample], noun: str) -> list[str]:
    """Keep each picture in one split. The test set stays whole, and validation gives way to training.

    Return a problem if that takes most of the training pictures.
    """
    training, validation = kept(samples, "train"), kept(samples, "validation")
    in_test = {sample.original for sample in kept(samples, "test")}
    for sample in also_in_training(samples, "validation"):
        sample.left_out_as = f"validation copies of training {noun}"
    for sample in training + validation:
        if sample.original in in_test:
            sample.left_out_as = f"{sample.split.replace('train', 'training')} copies of test {noun}"
    if {s.label for s in kept(validation)} != {s.label for s in validation}:
        for sample in kept(validation):
            sample.left_out_as = f"other validation {noun}, too few to choose on"
    if not kept(validation):  # It is held out of training by group, so a picture may stay in one group only.
        group_of: dict[str, str] = {}
        for sample in sorted(kept(training), key=lambda sample: sample.group):
            if group_of.setdefault(sample.original, sample.group) != sample.group:
                sample.left_out_as = f"training copies of another subject's {noun}"
    copies = [sample for sample in training if sample.original in in_test]
    if len({sample.original for sample in copies}) <= len(training) - len(copies):
        return []
    return [
        f"{len(copies):,} of the {len(training):,} training samples are copies of test {noun}, such as "
        f"{copies[0].item.name}, and too little remains without them; give a test set of other samples"
    ]


def leave_out_masks(samples: list[Sample]) -> None:
    """A mask is plain, and has the size and the name or number of a picture of its class that is not."""
    plain, classes_of = [sample for sample in samples if sample.is_plain], dict[object, set[object]]()
    for sample in samples if plain else ():
        if not sample.is_plain:
            for name in _names(sample)[:2]:
                classes_of.setdefault((sample.split, sample.size, name), set()).add(sample.label)
    masks = []
    for sample in plain:
        keys = [(sample.split, sample.size, name) for name in _names(sample) if name]
        classes = set().union(*(classes_of.get(key, ()) for key in keys))
        if sample.label in classes or (classes and "mask" in sample.item.path.lower()):
            masks.append(sample)
    if len(masks) >= max(2, len(plain) / 2):  # Among many drawings, a few names are alike by chance.
        for sample in masks:
            sample.left_out_as = "masks of other pictures"


def _names(sample: Sample) -> list[object]:
    """Return its file's name, the numbers in that, and its starts: `scan 7` is a start of `scan 7_mask`."""
    stem = Path(sample.item.path).stem.lower()
    return [
        stem,
        tuple(re.findall(r"\d+", stem)),
        *(stem[: gap.start()] for gap in re.finditer(r"[-_ .]", stem)),
    ]


def repeats(samples: list[Sample]) -> list[str]:
    """Return warnings of pictures and subjects that have two labels, and of pictures that repeat."""
    torn, again, mixed = [], [], []
    for equal in grouped(samples, lambda sample: sample.digest):
        if len(ways := grouped(equal, lambda s: (s.item.label, frozenset(s.inspection.boxes)))) > 1:
            torn.append(f"{ways[0][0].item.name} and {ways[1][0].item.name}")
        again += [sample.item.name for some in grouped(equal, lambda s: s.split) for sample in some[1:]]
    for some in grouped(samples, lambda sample: sample.subject):
        if some[0].subject and len({sample.item.label for sample in some}) > 1:
            mixed.append(f"'{some[0].subject}'")
    told = {
        "picture(s) have copies with other labels": torn,
        "picture(s) repeat another of their split": again,
        "subject(s) have more than one label": mixed,
    }
    return [f"{len(names):,} {what}, such as {names[0]}" for what, names in told.items() if names]
