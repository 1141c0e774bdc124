"""Fixed splits and subsets. They follow from content, never from file names or order."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

SPLIT_SEED = 0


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
        chosen.update(members[: min(len(members) - 1, max(1, round(share * len(members))))])
    return np.array([group in chosen for group in groups], dtype=bool)


def stratified_subset(labels: np.ndarray, count: int | None) -> np.ndarray:
    """Return `count` positions that keep the shares of the classes. `labels` is sorted."""
    if count is None or count >= len(labels):
        return np.arange(len(labels))
    rank = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return np.sort(np.argsort(rank / np.bincount(labels)[labels], kind="stable")[:count])
