"""Cells and numbers as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator

from cbmlib.kit.support.errors import UserError

SEPARATORS = ",;\t|"


def rows_of(text: str, separator: str, where: object) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for typed in reader:
            cells = [_plain(cell) for cell in typed]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{where}, row {line}: {error}; check its quotes") from None


def number_in(cell: str) -> float | None:
    """Read a number with a decimal point or a decimal comma."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _plain(cell: str) -> str:
    cell = cell.strip()
    # ="007" is how an export stops a spreadsheet from making 7 of it.
    return re.sub(r'^="(.*)"$', r"\1", cell) if cell.startswith("=") else cell
