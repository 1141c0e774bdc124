"""What the names of the classes tell: their order, and which of two is the finding."""

import re
from collections.abc import Iterable, Sequence

from cbmlib.kit.data.names import folded

# The order of the classes is part of every key, so this list cannot grow.
_SORTED_FIRST = ("cn", "nc", "hc", "control", "controls", "healthy", "normal", "negative")
_CONTROL_WORDS = {*_SORTED_FIRST, "benign", "neg", "ctrl", "false", "absent", "none", "good", "ok"}
_NEGATION = re.compile(r"(without|non|not|no|un)[\W_]*(.*)")


def controls_first(names: Iterable[str]) -> list[str]:
    """Order classes by name or number, with a name such as `healthy` before the others."""

    def place(name: str) -> tuple[bool, str]:
        is_control = folded(name) in _SORTED_FIRST
        return not is_control, name.zfill(20) if name.isdigit() else name

    return sorted(names, key=place)


def positive_class(classes: Sequence[str]) -> int:
    """Return the label of the class, of two, whose recall is the sensitivity.

    It is the one that is not the control, as `healthy`, `benign` and `no_tumour` are. Where the names do
    not tell, it is the second.
    """
    first, second = (folded(name) for name in classes)
    if _is_control(second, first) and not _is_control(first, second):
        return 0
    return 1


def _is_control(name: str, other: str) -> bool:
    words = re.split(r"[\W_]+", name)
    names_a_control = not _CONTROL_WORDS.isdisjoint(words)
    if words[0] in ("no", "non", "not", "without"):
        return not names_a_control  # `not_healthy` is the finding.
    negation = _NEGATION.fullmatch(name)
    if negation and negation[2] == other:  # As in `notumor` or `uninfected`.
        return other not in _CONTROL_WORDS
    return names_a_control
