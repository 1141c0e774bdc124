"""Errors that are the user's to mend, shown as a message and never as a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A bad setting or file. The message names it and the remedy."""


def unknown(kind: str, name: object, valid: Iterable[str], where: str = "") -> UserError:
    """Return the error for an unknown name, with the nearest valid one."""
    names = sorted(valid)
    by_lower = {valid_name.lower(): valid_name for valid_name in names}
    nearest = difflib.get_close_matches(
        str(name).lower(), by_lower, n=1, cutoff=0.6 if len(names) < 30 else 0
    )
    remedy = f"did you mean '{by_lower[nearest[0]]}'?" if nearest else f"choose from {', '.join(names)}"
    return UserError(f"{where + ': ' if where else ''}unknown {kind} '{name}'; {remedy}")


def raise_problems(subject: object, problems: list[str]) -> None:
    """Raise one error that lists every problem, if there is any."""
    if problems:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        raise UserError("\n  ".join([f"{subject}: {count}", *problems]))
