"""The script behind `make results`: it rewrites the summary, and each notebook's output that shows it."""

import json
import re
from pathlib import Path

import nbformat

from cbmlib.kit.reporting.committed import SUMMARY, Output
from cbmlib.kit.reporting.summary import summary
from cbmlib.kit.support.files import write_text
from cbmlib.kit.support.project import SHIPPED

_CALL = re.compile(r'kit\.committed\("(\w+)"\)')


def refresh_notebook(path: Path, outputs: dict[str, list[Output]]) -> None:
    """Store in each cell that calls `kit.committed` what it shows."""
    notebook = nbformat.read(path, nbformat.NO_CONVERT)
    is_changed = False
    for cell in notebook.cells:
        call = _CALL.search(cell.source)
        if call and cell.cell_type == "code":
            cell.outputs = [nbformat.v4.new_output("display_data", output) for output in outputs[call[1]]]
            cell.execution_count = 1  # nbval compares nothing in a cell that has none.
            is_changed = True
    if is_changed:
        write_text(path, nbformat.writes(notebook) + "\n")


def main() -> None:
    outputs = summary(SUMMARY.parent)
    write_text(SUMMARY, json.dumps(outputs, indent=1, ensure_ascii=False) + "\n")
    for path in SHIPPED.glob("notebooks/*.ipynb"):
        refresh_notebook(path, outputs)


if __name__ == "__main__":
    main()
