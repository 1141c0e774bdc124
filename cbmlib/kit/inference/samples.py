"""Finding the samples that a user wants predicted, in files, folders and arrays."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbmlib.kit.data.reading import NewSample, Reading, is_sample
from cbmlib.kit.data.strays import ignored_note, strays
from cbmlib.kit.data.walking import files_below
from cbmlib.kit.support.errors import UserError, raise_problems, unknown

_CHANNEL_COUNTS = (1, 3, 4)


class Input(NamedTuple):
    file: Path
    array: str = ""  # the one array of an .npz that is wanted


def find_inputs(paths: Iterable[str | Path], reading: Reading) -> tuple[list[Input], list[str]]:
    """Return the files to read, and warnings that count what was passed over in folders.

    A file that is named is taken whatever its suffix.
    """
    found: list[Input] = []
    warnings: list[str] = []
    problems: list[str] = []
    for path in map(Path, paths):
        bundle, _, array = str(path).rpartition(":")
        if path.is_dir():
            files = files_below(path, warnings)
            fitting = [file for file in files if is_sample(file, reading) or _holds_arrays(file, reading)]
            found += map(Input, fitting)
            passed_over = ignored_note(
                strays(files, fitting), path, f"in {path} cannot be read as {reading['kind']}"
            )
            warnings += passed_over
            if not fitting:
                lack = f"{path}: no {reading['kind']} in it, which this model takes"
                problems.append("; ".join([lack, *passed_over]))
        elif path.exists():
            found.append(Input(path))
        elif bundle.lower().endswith(".npz") and Path(bundle).is_file():
            found.append(Input(Path(bundle), array))
        else:
            problems.append(f"{path}: no such file or folder; check the path")
    if not found and not problems:
        problems.append("name a file or a folder")
    raise_problems("nothing is predicted", problems)
    return found, warnings


def samples_in(given: Input, reading: Reading) -> Iterator[tuple[str, NewSample]]:
    """Yield each sample of a file under its name, not yet decoded."""
    if not _holds_arrays(given.file, reading):
        yield str(given.file), given.file
        return
    for name, values in _arrays(given):
        if _is_stack(name, values.shape, reading["kind"]):
            for row, sample in enumerate(values):
                yield f"{name}[{row}]", channels_last(sample, reading["kind"])
        else:
            yield name, channels_last(values, reading["kind"])


def channels_last(values: np.ndarray, kind: str) -> np.ndarray:
    """Move the channels of a sample in torch's layout, such as (3, height, width), to the end."""
    axes_with_channels = 4 if kind == "volumes" else 3
    if values.ndim == axes_with_channels and values.shape[0] in (1, 3) and values.shape[-1] > 4:
        return np.moveaxis(values, 0, -1)
    return values


def _holds_arrays(file: Path, reading: Reading) -> bool:
    """An .npy file of a volume is left to the reader of scans, as in training."""
    suffixes = (".npz",) if reading["kind"] == "volumes" else (".npz", ".npy")
    return file.suffix.lower() in suffixes


def _is_stack(name: str, shape: tuple[int, ...], kind: str) -> bool:
    """Say whether an array's first axis counts samples."""
    if kind == "volumes":
        return len(shape) > 3 and shape[3:] != (1,)
    if len(shape) != 3:
        return len(shape) > 3
    # As in a training file, `test_images` of (3, height, width) is three grey pictures.
    if name.lower().endswith("_images"):
        return True
    return shape[-1] not in _CHANNEL_COUNTS and shape[0] != 3


def _arrays(given: Input) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the wanted array, or all but the labels. Each is read whole."""
    file = given.file
    try:
        with file.open("rb") as stream:
            if file.suffix.lower() == ".npy":
                yield str(file), np.lib.format.read_array(stream, allow_pickle=False)
                return
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as bundle:
                for name in _wanted_names(given, bundle.files):
                    yield f"{file}:{name}", np.asarray(bundle[name])
    except UserError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{file}: not a whole {file.suffix} file of numbers that fits in memory ({error})"
        ) from None


def _wanted_names(given: Input, present: list[str]) -> list[str]:
    if given.array:
        if given.array not in present:
            raise unknown("array", given.array, present, str(given.file))
        return [given.array]
    names = [name for name in present if "label" not in name.lower()]
    if not names:
        raise UserError(f"{given.file}: it holds no samples")
    return names
