"""Showing and saving a notebook's tables and plots."""

import os
from pathlib import Path

from IPython.display import display

from cbmlib.kit.reporting.formats import Table
from cbmlib.kit.reporting.style import Plot


def show(*items: Table | Plot, terminal: bool = False) -> None:
    """Display `items`. With `terminal`, a table is also printed when `cbm run` drives the notebook."""
    for item in items:
        if terminal and isinstance(item, Table) and os.environ.get("CBM_HEADLESS"):
            print(item.text(), flush=True)
        else:
            display(item)


def export(folder: Path, *items: Table | Plot) -> None:
    for item in items:
        item.save(folder)
    names = [f"{item.name}.{{{'csv,md,tex' if isinstance(item, Table) else 'png,pdf'}}}" for item in items]
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    print(f"\nWrote in {shown}: {', '.join(names)}", flush=True)
