"""How alike the classes are, for LSCL's first targets."""

import unicodedata
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from cbmlib.kit.models.checkpoints import refuse_unless_whole
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.spreadsheets import SEPARATORS, number_in, rows_of
from cbmlib.kit.support.text import read_text

Table = dict[int, list[str]]  # the cells of each row, by its line in the file


def cosines(vectors: np.ndarray) -> np.ndarray:
    unit = F.normalize(torch.from_numpy(vectors).double().flatten(1))
    return (unit @ unit.T).fill_diagonal_(1).numpy()


def of_class_means(means: np.ndarray) -> np.ndarray:
    """Return the cosines of the centred mean images of the classes."""
    return cosines(means - means.mean(0))


def of_names(names: list[str], encoder: Path) -> np.ndarray:
    """Return the cosines of the names' sentence embeddings (the mean over their tokens)."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network, report = transformers.AutoModel.from_pretrained(
            encoder, local_files_only=True, output_loading_info=True
        )
    except Exception as error:
        raise UserError(f"{encoder}: cannot load the text encoder ({error}); download it again") from error
    lacking = sorted(name for name in report["missing_keys"] if not name.startswith("pooler"))
    refuse_unless_whole(encoder, "the text encoder", list(network.state_dict()), lacking, unused=[])
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, local_files_only=True)
    tokens = tokenizer([name.replace("_", " ") for name in names], padding=True, return_tensors="pt")
    with torch.no_grad():
        states = network(**tokens).last_hidden_state
    return cosines((states * tokens["attention_mask"][..., None]).sum(1).numpy())


def from_file(path: Path, classes: int, encoding: str | None = None, names: Sequence[str] = ()) -> np.ndarray:
    """Read a square matrix from .npy or a CSV: in class order, or with the classes' `names` on its edges."""
    where = f"similarity_file {path}"
    if path.suffix.lower() == ".npy":
        try:
            matrix = np.load(path, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"{where}: {error}; save an array of numbers") from None
    else:
        matrix = _from_table(read_text(path, encoding), classes, names, where)
    if matrix.shape != (classes, classes):
        raise UserError(f"{where}: needs {classes}x{classes} numbers, got shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all() or (matrix.diagonal() <= 0).any():
        raise UserError(f"{where}: needs finite numbers with a positive diagonal; correct it")
    return np.array(matrix, dtype=float)


def _from_table(text: str, classes: int, names: Sequence[str], where: str) -> np.ndarray:
    """Try each separator until one gives a matrix. Commas come last, since they may be decimal commas."""
    tables = []
    for separator in [*SEPARATORS.replace(",", ""), " ", ","]:
        table = {line: [cell for cell in cells if cell] for line, cells in rows_of(text, separator, where)}
        matrix = _matrix_in(list(table.values()), classes, names, where)
        if matrix is not None:
            return matrix
        tables.append(table)
    flaw = _flaw_of(max(tables, key=_count_numbers), classes)
    raise UserError(f"{where}: needs {classes}x{classes} numbers, a row for each class, but has {flaw}")


def _matrix_in(rows: list[list[str]], classes: int, names: Sequence[str], where: str) -> np.ndarray | None:
    """Return the numbers in the table's lower right corner, in class order; None if they are no matrix."""
    above = rows[:-classes]
    body = rows[-classes:]
    widths = {len(cells) for cells in body}
    if len(body) < classes or widths not in ({classes}, {classes + 1}):
        return None
    values = [list(map(number_in, cells[-classes:])) for cells in body]
    # Titles may stand above the header, but no further rows of numbers.
    if any(None in row for row in values) or any(map(_are_numbers, above[:-1])):
        return None

    # Classes that are named along one edge only stand in that order along both.
    row_order = column_order = list(range(classes))
    header = above[-1] if above else []
    has_header = len(header) in (classes, classes + 1) or _are_numbers(header)
    if has_header:
        row_order = column_order = _places(header[-classes:], classes, names, where)
    if widths == {classes + 1}:
        row_order = _places([cells[0] for cells in body], classes, names, where)
        if not has_header:
            column_order = row_order
    return np.array(values, dtype=float)[np.ix_(row_order, column_order)]


def _count_numbers(table: Table) -> int:
    return sum(number_in(cell) is not None for cell in chain.from_iterable(table.values()))


def _flaw_of(table: Table, classes: int) -> str:
    for line, cells in list(table.items())[-classes:]:
        for cell in cells[-classes:]:
            if number_in(cell) is None:
                return f"'{cell}' in row {line}"
    widths = sorted({len(cells) for cells in table.values()})
    return f"{len(table)} rows of {' or '.join(map(str, widths)) or 'no'} cells"


def _are_numbers(cells: list[str]) -> bool:
    return len(cells) > 1 and all(number_in(cell) is not None for cell in cells[1:])


def _places(edge: list[str], classes: int, names: Sequence[str], where: str) -> list[int]:
    """Return where each class stands along an edge that holds their names or their numbers."""
    places = {_comparable(cell): place for place, cell in enumerate(edge)}
    for wanted in ([_comparable(name) for name in names], [str(number) for number in range(classes)]):
        if len(wanted) == classes and set(wanted) == places.keys():
            return [places[name] for name in wanted]
    known = f" ({', '.join(names[:5])})" if names else ""
    raise UserError(
        f"{where}: needs {classes}x{classes} numbers, and '{', '.join(edge[:5])}' beside them "
        f"are not the classes{known}; correct or remove them"
    )


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
