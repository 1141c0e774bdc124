"""`cbm predict`: a kept model's answers for files and folders, as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch

from cbmlib.kit.data.folders import files_below, is_image
from cbmlib.kit.data.images import open_image, read_square
from cbmlib.kit.data.volumes import read_volume
from cbmlib.kit.support.errors import raise_problems
from cbmlib.kit.training.saved import SavedModel, load_model, read_description

Paths = Iterable[str | Path]
Row = tuple[str | float, ...]

_VOLUME_ENDINGS = (".nii", ".nii.gz", ".npy")


def predict_csv(model_path: str | Path, paths: Paths, regime_files: Paths = ()) -> str:
    """Return what `write_predictions` writes."""
    text = io.StringIO()
    write_predictions(model_path, paths, text, regime_files)
    return text.getvalue()


def write_predictions(model_path: str | Path, paths: Paths, output: TextIO, regime_files: Paths = ()) -> None:
    """Write `path,label,probability` for each sample, as it is scored; for a detector, a row a box.

    Files that cannot be read are named in one error, after all the others have been written.
    """
    description = read_description(Path(model_path))
    files = _files([Path(path) for path in paths], volumes=len(description.preprocessing.shape) == 3)
    model = load_model(model_path, regime_files, "cuda" if torch.cuda.is_available() else "cpu")
    writer, unreadable = csv.writer(output, lineterminator="\n"), list[str]()
    writer.writerow(["path", "label", "probability", *["left", "top", "right", "bottom"] * model.detects])
    for row in (_detections if model.detects else _classifications)(model, files, unreadable):
        writer.writerow([_as_text(cell) if isinstance(cell, str) else f"{cell:.6g}" for cell in row])
    output.flush()
    raise_problems("not predicted", unreadable)


def _files(paths: Sequence[Path], volumes: bool) -> list[Path]:
    """A file is taken whatever its name; of a folder, the files of the model's kind."""
    found, problems = [], []
    for path in paths:
        if path.is_dir():
            fitting = [
                file
                for file in files_below(path)
                if (file.name.lower().endswith(_VOLUME_ENDINGS) if volumes else is_image(file))
            ]
            found += fitting
            if not fitting:
                problems.append(
                    f"{path}: no {'volumes' if volumes else 'images'} in it, which this model takes"
                )
        elif path.exists():
            found.append(path)
        else:
            problems.append(f"{path}: no such file or folder; check the path")
    raise_problems("nothing is predicted", problems if paths else ["name a file or a folder"])
    return found


def _samples(model: SavedModel, files: list[Path], unreadable: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    reading = model.description.preprocessing
    for file in files:
        try:
            if len(reading.shape) == 3:
                yield str(file), read_volume(file, reading.stored, reading.fit)  # type: ignore[arg-type]
            else:
                yield str(file), read_square(file, reading.stored[0])
        except (ValueError, OSError) as error:
            unreadable.append(_reason(file, error))


def _classifications(model: SavedModel, files: list[Path], unreadable: list[str]) -> Iterator[Row]:
    samples = _samples(model, files, unreadable)
    while batch := list(islice(samples, model.description.recipe.batch_size)):
        names, stored = zip(*batch, strict=True)
        scores = _forward(model, model.normalise(np.stack(stored))).float().log_softmax(1).cpu()
        for name, label, best in zip(
            names, scores.argmax(1).tolist(), scores.amax(1).exp().tolist(), strict=True
        ):
            yield name, model.classes[label], best


def _detections(model: SavedModel, files: list[Path], unreadable: list[str]) -> Iterator[Row]:
    from cbmlib.kit.models.detectors import boxes

    for file in files:
        try:
            image = open_image(file)
        except (ValueError, OSError) as error:
            unreadable.append(_reason(file, error))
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


def _reason(name: object, error: Exception) -> str:
    return f"{name}: {getattr(error, 'strerror', None) or error}"


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, and a name that is not Unicode from failing."""
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
