"""`cbm predict`: a kept model's answers for files and folders, as CSV."""

import csv
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch

from cbmlib.kit.data.inspection import Inspection, counted_notes
from cbmlib.kit.data.reading import NewSample, Reading, read_picture, read_sample
from cbmlib.kit.inference.model_file import read_description
from cbmlib.kit.inference.samples import Input, find_inputs, samples_in
from cbmlib.kit.inference.saved import SavedModel, load_model
from cbmlib.kit.support.errors import UserError, raise_problems
from cbmlib.kit.training.precision import autocast

Paths = Iterable[str | Path]
Row = Sequence[str | float]
Reader = Callable[[NewSample, Reading, list[str]], Any]
Named = Iterator[tuple[str, Any]]  # decoded samples, each with its name

_COLUMNS = ("path", "label", "probability")
_BOX_COLUMNS = (*_COLUMNS, "left", "top", "right", "bottom")


def write_predictions(model_path: str | Path, paths: Paths, output: TextIO, regime_files: Paths = ()) -> None:
    """Write `path,label,probability` for each sample, as it is scored; for a detector, a row a box.

    Files that cannot be read are named in one error, after all the others have been written.
    Warnings go to the standard error stream.
    """
    reading = read_description(Path(model_path)).preprocessing
    inputs, warnings, unread = find_inputs(paths, reading)
    model = load_model(model_path, regime_files, "cuda" if torch.cuda.is_available() else "cpu")
    inspections: dict[str, Inspection] = {}
    samples = _decoded(inputs, read_picture if model.detects else read_sample, reading, inspections, unread)
    output.write(_csv_line(_BOX_COLUMNS if model.detects else _COLUMNS))
    for row in _detections(model, samples) if model.detects else _classifications(model, samples):
        output.write(_csv_line(row))
    output.flush()
    for warning in warnings + counted_notes(inspections):
        print(f"warning: {warning}", file=sys.stderr)
    raise_problems("not predicted", unread)


def _decoded(
    inputs: list[Input], read: Reader, reading: Reading, inspections: dict[str, Inspection], unread: list[str]
) -> Named:
    """Decode the inputs as training would. Go on past those that fail, and add them to `unread`."""
    for given in inputs:
        try:
            for name, sample in samples_in(given, reading):
                inspections[name] = Inspection()
                try:
                    yield name, read(sample, reading, inspections[name].notes)
                except UserError as error:  # A file's error names it already.
                    unread.append(str(error) if isinstance(sample, Path) else f"{name}: {error}")
        except UserError as error:
            unread.append(str(error))


def _classifications(model: SavedModel, samples: Named) -> Iterator[Row]:
    while batch := list(islice(samples, model.description.recipe.batch_size)):
        names, stored = zip(*batch, strict=True)
        logits = _forward(model, model.normalise(np.stack(stored)))
        for name, scores in zip(names, logits.float().log_softmax(1).cpu(), strict=True):
            yield name, model.classes[int(scores.argmax())], float(scores.max().exp())


def _detections(model: SavedModel, samples: Named) -> Iterator[Row]:
    from cbmlib.kit.models.detectors import boxes, letterbox

    side = model.description.recipe.side
    for name, picture in samples:
        found = boxes(_forward(model, letterbox(picture, side)[None]), side, picture).tolist()
        for *corners, confidence, label in found:
            yield name, model.classes[int(label)], confidence, *(round(corner, 1) for corner in corners)
        if not found:
            yield name, "", "", "", "", "", ""


@torch.no_grad()
def _forward(model: SavedModel, samples: torch.Tensor) -> Any:
    """Compute as the run was scored: in its precision where this is its kind of device, and never in TF32."""
    device = next(model.parameters()).device
    trained = model.description
    precision = trained.precision if trained.device == device.type and not model.detects else "fp32"
    with autocast(device, precision), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return model(samples.to(device))


def _csv_line(row: Row) -> str:
    # The writer quotes a carriage return only while its own line ending has one.
    line = io.StringIO()
    csv.writer(line).writerow(_as_text(cell) if isinstance(cell, str) else f"{cell:.6g}" for cell in row)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, and a name that is not Unicode from failing."""
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
