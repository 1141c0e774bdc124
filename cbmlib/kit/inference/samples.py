"""New samples for a kept model, from files, folders and arrays, as its data set's cache would hold them."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from cbmlib.kit.data.images import from_array, to_square
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.reading import is_sample, read_sample
from cbmlib.kit.data.volumes import standardise
from cbmlib.kit.data.walking import files_below
from cbmlib.kit.support.errors import UserError, raise_problems, unknown

Reading = Mapping[str, Any]  # a `Dataset.reading`


class Input(NamedTuple):
    file: Path
    array: str = ""  # the one array of an .npz that is wanted


def find_inputs(paths: Iterable[str | Path], reading: Reading) -> list[Input]:
    """A file is taken whatever its name; of a folder, the files of the model's kind."""
    found, problems = [], []
    for path in map(Path, paths):
        bundle, _, array = str(path).rpartition(":")
        if path.is_dir():
            fitting = [Input(file) for file in files_below(path) if is_sample(file, reading) or _is_npz(file)]
            found += fitting
            if not fitting:
                problems.append(f"{path}: no {reading['kind']} in it, which this model takes")
        elif path.exists():
            found.append(Input(path))
        elif _is_npz(Path(bundle)) and Path(bundle).is_file():
            found.append(Input(Path(bundle), array))
        else:
            problems.append(f"{path}: no such file or folder; check the path")
    raise_problems("nothing is predicted", problems if found or problems else ["name a file or a folder"])
    return found


def read_inputs(
    inputs: list[Input], reading: Reading, unreadable: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each sample under its name. What cannot be read is added to `unreadable`."""
    for file, array in inputs:
        try:
            if not _is_npz(file):
                yield str(file), read_sample(file, reading)
                continue
            for name, values in _rows(file, array, reading["kind"]):
                try:
                    yield name, from_values(values, reading)
                except ValueError as error:
                    unreadable.append(f"{name}: {error}")
        except UserError as error:
            unreadable.append(str(error))


def from_values(values: np.ndarray, reading: Reading) -> np.ndarray:
    """Return one picture or volume in memory as the cache would hold it."""
    if not _is_one(values.shape, reading["kind"]) or values.dtype.kind not in "biuf":
        raise UserError(
            f"this model takes {reading['kind']}, and got {values.dtype} values of shape {values.shape}"
        )
    if reading["kind"] == "volumes":
        return standardise(values.reshape(values.shape[:3]), tuple(reading["shape"]), reading["fit"])
    return to_square(from_array(values, Inspection(reading["levels"])), reading["side"])


def upright_values(image: Image.Image) -> np.ndarray:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _is_one(shape: tuple[int, ...], kind: str) -> bool:
    if kind == "volumes":
        return len(shape) >= 3 and shape[3:] in ((), (1,)) and shape[2] not in (1, 3, 4) and all(shape)
    return len(shape) >= 2 and shape[2:] in ((), (1,), (3,), (4,)) and all(shape)


def _rows(file: Path, wanted: str, kind: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the samples of the wanted array, or of all but the labels. Each array is read whole."""
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as bundle:
            if wanted and wanted not in bundle.files:
                raise unknown("array", wanted, bundle.files, str(file))
            names = [wanted] if wanted else [name for name in bundle.files if "label" not in name.lower()]
            if not names:
                raise UserError(f"{file}: it holds no {kind}")
            for name in names:
                values = np.asarray(bundle[name])
                if _is_one(values.shape[1:], kind) and not _is_one(values.shape, kind):
                    yield from ((f"{file}:{name}[{row}]", sample) for row, sample in enumerate(values))
                else:
                    yield f"{file}:{name}", values
    except UserError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{file}: not a whole .npz file of numbers that fits in memory ({error})") from None
