"""Showing and saving a notebook's tables and plots, and wording its advice."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.remedies import cbm_program, short_path
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.support.errors import in_notebook_words
from cbmlib.kit.support.project import is_run_by_hand

_THIS_COMMAND = re.compile(
    r"(`(make|cbm run) [^`]+`( with the same options)?|the same command)(?= goes on| makes)"
)
_LISTING_COMMAND = re.compile(r"`(make|cbm) runs [^`]+` and (`[^`]+`) list ")


def show(*items: Table | Plot, terminal: bool = False) -> None:
    """Display `items`. With `terminal`, a table is also printed when `cbm run` drives the notebook."""
    from IPython.display import Image, display  # A command that shows nothing does not wait for it.

    headless = os.environ.get("CBM_HEADLESS")
    for item in items:
        if isinstance(item, Table) and terminal and headless:
            print(item.text(), flush=True)
        elif isinstance(item, Table):
            display(
                replace(item, description=reworded(item.description), provenance=reworded(item.provenance))
            )
        elif item.saved_as and headless:  # A command does not render it twice.
            display(Image(item.saved_as[-1].read_bytes(), width=round(140 * item.figure.get_figwidth())))
        else:
            display(item)


def advise(text: str) -> None:
    print(reworded(text), flush=True)


def reworded(text: str) -> str:
    """Word advice for someone who runs the notebook by hand. For a command it stays as it is."""
    if not is_run_by_hand():
        return text
    text = _THIS_COMMAND.sub("running the notebook again", text)
    text = _LISTING_COMMAND.sub(r"\2 lists ", text)
    text = text.replace(f"    {cbm_program()} ", f"    !{cbm_program()} ")
    # What stands between backticks is a command to type, and keeps its variables.
    parts = re.split(r"(`[^`]+`)", text)
    return "".join(part if part.startswith("`") else in_notebook_words(part) for part in parts)


def export(folder: Path, *items: Table | Plot) -> None:
    for item in items:
        item.save(folder)
    announce(folder, items)


def announce(folder: Path, items: Iterable[Table | Plot], *files: str) -> None:
    names = [item.name + (".{csv,md,tex}" if isinstance(item, Table) else ".{png,pdf}") for item in items]
    print(f"\nWrote in {short_path(folder)}: {', '.join([*names, *files])}", flush=True)
