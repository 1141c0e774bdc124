"""Errors that are the user's to mend, shown as a message and never as a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_MAKE_VARIABLE = re.compile(
    r"(?<![\w/.'-])(?P<name>PROFILE|DATASETS|DATA|RESULTS|MODELS|REGIMES|SEEDS|PARAMS|SET|JOBS|EXECUTOR|FORCE"
    r"|SEARCH|SWEEP|BASELINE|HOURS|UNTIL_EPOCH|KEEP_MODELS|DRY_RUN|SKIP_UNREADABLE)"
    r'(?![\w/])(?:=(?P<value>\w+|"[^"]*"))?(?: \(--[\w-]+\))?'
)
_SWITCHES = ("force", "search", "keep_models", "dry_run", "skip_unreadable")
_PARAMETERS = ("profile", "data", "models", "datasets", "seeds", "settings")  # The rest go into `options`.
_SETTING = re.compile(r"\b(set|with) ([a-z_.]+=[\w.]*\w)")


class UserError(ValueError):
    """A bad setting or file. The message names it and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """Return what a notebook shows in place of the traceback."""
        return [in_notebook_words(str(self))]


def in_notebook_words(text: str) -> str:
    """Reword advice about Make's variables, such as PROFILE=cpu, for a notebook's parameters."""
    text = _MAKE_VARIABLE.sub(_as_notebook_parameter, text)
    return _SETTING.sub(r'\1 `settings = "\2"`', text)


def _as_notebook_parameter(variable: re.Match[str]) -> str:
    name = "settings" if variable["name"] == "SET" else variable["name"].lower()
    value = variable["value"]
    if value is None:
        return f"`{name}`" if name in _PARAMETERS else f'`options["{name}"]`'
    if name in _SWITCHES:
        value = "True"
    elif not value.isdigit() and not value.startswith('"'):
        value = f'"{value}"'
    return f"`{name} = {value}`" if name in _PARAMETERS else f'`options = {{"{name}": {value}}}`'


def unknown(kind: str, name: object, valid: Iterable[str], where: str = "") -> UserError:
    """Return the error for an unknown name, with the nearest valid one."""
    names, typed = sorted(valid), str(name).lower()[:100]
    spellings = {valid_name.lower(): valid_name for valid_name in names}
    too_many_to_list = len(names) >= 30
    close = get_close_matches(typed, spellings, cutoff=0 if too_many_to_list else 0.6)
    with_letters_swapped = [match for match in close if sorted(match) == sorted(typed)]
    if close:
        remedy = f"did you mean '{spellings[(with_letters_swapped or close)[0]]}'?"
    else:
        remedy = f"choose from {', '.join(names)}"
    place = f"{where}: " if where else ""
    return UserError(f"{place}unknown {kind} '{name}'; {remedy}")


def raise_problems(subject: object, problems: list[str]) -> None:
    """Raise one error that lists every problem, if there is any."""
    if problems:
        count = "1 problem" if len(problems) == 1 else f"{len(problems)} problems"
        raise UserError("\n  ".join([f"{subject}: {count}", *problems]))
