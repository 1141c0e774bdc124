"""Fixed splits and subsets. They follow from content, never from file names or order."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

SPLIT_SEED = 0
VALIDATION_SHARE = 0.2


def held_out(labels: Sequence[int], groups: Sequence[str], share: float, purpose: str) -> np.ndarray:
    """Mark about `share` of each class's groups. A group is a subject, or copies of one picture."""
    label_of: dict[str, int] = {}
    for label, group in zip(labels, groups, strict=True):
        label_of[group] = min(label, label_of.get(group, label))
    by_class = defaultdict(list)
    for group, label in label_of.items():
        by_class[label].append(group)
    chosen: set[str] = set()
    for members in by_class.values():
        members.sort(key=lambda group: hashlib.sha256(f"{SPLIT_SEED} {purpose} {group}".encode()).digest())
        count = max(1, round(share * len(members)))
        chosen.update(members[: min(count, len(members) - 1)])  # One group always stays for training.
    return np.array([group in chosen for group in groups], dtype=bool)


def held_for_validation(labels: Sequence[int], groups: Sequence[str]) -> np.ndarray:
    """Mark the training samples that serve for validation where a set has no such split."""
    return held_out(labels, groups, VALIDATION_SHARE, "validation")
