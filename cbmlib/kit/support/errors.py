"""Errors that are the user's to mend, shown as a message and never as a traceback."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_MAKE_VARIABLE = re.compile(
    r"(?<![\w/.'-])(?P<name>PROFILE|DATASETS|DATA|RESULTS|MODELS|REGIMES|SEEDS|PARAMS|SET|JOBS|EXECUTOR|FORCE"
    r"|SEARCH|SWEEP|BASELINE|HOURS|UNTIL_EPOCH|KEEP_MODELS)(?![\w/])(?:=(?P<value>\w+))?(?: \(--[\w-]+\))?"
)


class UserError(ValueError):
    """A bad setting or file. The message names it and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """Return what a notebook shows in place of the traceback."""
        return [_MAKE_VARIABLE.sub(_as_notebook_parameter, str(self))]


def _as_notebook_parameter(variable: re.Match[str]) -> str:
    name, value = "settings" if variable["name"] == "SET" else variable["name"].lower(), variable["value"]
    if value is None:
        return f"`{name}`"
    if name in ("force", "search", "keep_models"):
        return f"`{name} = True`"
    return f"`{name} = {value}`" if value.isdigit() else f'`{name} = "{value}"`'


def unknown(kind: str, name: object, valid: Iterable[str], where: str = "") -> UserError:
    """Return the error for an unknown name, with the nearest valid one."""
    names = sorted(valid)

    def likeness(candidate: str) -> float:
        matcher = SequenceMatcher(None, candidate.lower(), str(name).lower()[:100])
        # The second ignores order, and so finds swapped letters.
        return 0.8 * matcher.ratio() + 0.2 * matcher.quick_ratio()

    nearest = max(names, key=likeness, default="")
    close = len(names) >= 30 or likeness(nearest) >= 0.6
    remedy = f"did you mean '{nearest}'?" if close else f"choose from {', '.join(names)}"
    return UserError(f"{where + ': ' if where else ''}unknown {kind} '{name}'; {remedy}")


def raise_problems(subject: object, problems: list[str]) -> None:
    """Raise one error that lists every problem, if there is any."""
    if problems:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        raise UserError("\n  ".join([f"{subject}: {count}", *problems]))
