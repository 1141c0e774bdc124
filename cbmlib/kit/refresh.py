"""`make results`: write the committed tables and the report anew, and store each notebook's outputs."""

import base64
import io
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

from cbmlib.kit.notebooks import code_cells
from cbmlib.kit.report import run_cells
from cbmlib.kit.support.project import SHIPPED

_COLOURS = 64  # of a stored picture, which keeps it to a few kilobytes


def store_outputs(path: Path) -> None:
    """Run a notebook untouched, and keep what its cells give."""
    notebook = nbformat.read(path, as_version=4)
    beside_it = {"metadata": {"path": path.parent}}
    NotebookClient(notebook, record_timing=False, coalesce_streams=True, resources=beside_it).execute()
    notebook.metadata.language_info = {"name": "python"}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if picture := output.get("data", {}).get("image/png"):
            small = io.BytesIO()
            Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB").quantize(_COLOURS).save(
                small, "png"
            )
            output.data["image/png"] = base64.b64encode(small.getvalue()).decode()
    nbformat.write(notebook, path)


def main() -> None:
    results = SHIPPED / "results"
    # A table is otherwise replaced only by one that has all its rows and runs.
    for table in [*results.glob("cpu/*.csv"), *results.glob("paper/table2.csv")]:
        if (SHIPPED / f"notebooks/{table.stem}.ipynb").is_file() and table.stem != "compare":
            table.unlink()
    run_cells(SHIPPED / "notebooks/report.ipynb", {"profile": "cpu", "results": results})
    run_cells(SHIPPED / "notebooks/table2.ipynb", {"profile": "paper", "results": results, "train": False})
    for path in sorted(SHIPPED.glob("notebooks/*.ipynb")):
        if code_cells(path, "parameters") and path.stem != "colab":
            print(path.name, flush=True)
            store_outputs(path)


if __name__ == "__main__":
    main()
