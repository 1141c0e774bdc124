"""Showing and saving a notebook's tables and plots."""

import os
from collections.abc import Iterable
from pathlib import Path

from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.remedies import short_path
from cbmlib.kit.reporting.text_table import Table


def show(*items: Table | Plot, terminal: bool = False) -> None:
    """Display `items`. With `terminal`, a table is also printed when `cbm run` drives the notebook."""
    from IPython.display import Image, display  # A command that shows nothing does not wait for it.

    headless = os.environ.get("CBM_HEADLESS")
    for item in items:
        if terminal and isinstance(item, Table) and headless:
            print(item.text(), flush=True)
        elif isinstance(item, Plot) and item.saved_as and headless:  # A command does not render it twice.
            display(Image(item.saved_as[-1].read_bytes(), width=round(140 * item.figure.get_figwidth())))
        else:
            display(item)


def export(folder: Path, *items: Table | Plot) -> None:
    for item in items:
        item.save(folder)
    announce(folder, items)


def announce(folder: Path, items: Iterable[Table | Plot], *files: str) -> None:
    names = [f"{item.name}.{{{'csv,md,tex' if isinstance(item, Table) else 'png,pdf'}}}" for item in items]
    print(f"\nWrote in {short_path(folder)}: {', '.join([*names, *files])}", flush=True)
