"""`cbm predict`: a kept model's answers for files and folders, as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch

from cbmlib.kit.data.images import open_image
from cbmlib.kit.inference.model_file import read_description
from cbmlib.kit.inference.samples import Input, find_inputs, read_inputs
from cbmlib.kit.inference.saved import SavedModel, load_model
from cbmlib.kit.support.errors import raise_problems

Paths = Iterable[str | Path]
Row = tuple[str | float, ...]


def predict_csv(model_path: str | Path, paths: Paths, regime_files: Paths = ()) -> str:
    """Return what `write_predictions` writes."""
    text = io.StringIO()
    write_predictions(model_path, paths, text, regime_files)
    return text.getvalue()


def write_predictions(model_path: str | Path, paths: Paths, output: TextIO, regime_files: Paths = ()) -> None:
    """Write `path,label,probability` for each sample, as it is scored; for a detector, a row a box.

    Files that cannot be read are named in one error, after all the others have been written.
    """
    inputs = find_inputs(paths, read_description(Path(model_path)).preprocessing)
    model = load_model(model_path, regime_files, "cuda" if torch.cuda.is_available() else "cpu")
    writer, unreadable = csv.writer(output, lineterminator="\n"), list[str]()
    writer.writerow(["path", "label", "probability", *["left", "top", "right", "bottom"] * model.detects])
    for row in (_detections if model.detects else _classifications)(model, inputs, unreadable):
        writer.writerow(
            [_as_text(condition) if isinstance(condition, str) else f"{condition:.6g}" for condition in row]
        )
    output.flush()
    raise_problems("not predicted", unreadable)


def _classifications(model: SavedModel, inputs: list[Input], unreadable: list[str]) -> Iterator[Row]:
    samples = read_inputs(inputs, model.description.preprocessing, unreadable)
    while batch := list(islice(samples, model.description.recipe.batch_size)):
        names, stored = zip(*batch, strict=True)
        scores = _forward(model, model.normalise(np.stack(stored))).float().log_softmax(1).cpu()
        for name, label, best in zip(
            names, scores.argmax(1).tolist(), scores.amax(1).exp().tolist(), strict=True
        ):
            yield name, model.classes[label], best


def _detections(model: SavedModel, inputs: list[Input], unreadable: list[str]) -> Iterator[Row]:
    from cbmlib.kit.models.detectors import boxes

    for file, _ in inputs:
        try:
            image = open_image(file)
        except (ValueError, OSError) as error:
            unreadable.append(f"{file}: {getattr(error, 'strerror', None) or error}")
            continue
        found = boxes(_forward(model, model.preprocess(image)[None]), model.description.recipe.side, image)
        for *corners, confidence, label in found.tolist():
            yield str(file), model.classes[int(label)], confidence, *(round(corner, 1) for corner in corners)
        if not len(found):
            yield str(file), *[""] * 6


@torch.no_grad()
def _forward(model: SavedModel, samples: torch.Tensor) -> Any:
    """Compute as the run was scored: in its precision where this is its kind of device, and never in TF32."""
    device, trained = next(model.parameters()).device, model.description
    half = trained.precision == "bf16" and trained.device == device.type and not model.detects
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=half),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        return model(samples.to(device))


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, and a name that is not Unicode from failing."""
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
