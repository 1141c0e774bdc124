"""Finding the samples that a user wants predicted, in files, folders and arrays."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbmlib.kit.data.finding import find_samples, ignored_note
from cbmlib.kit.data.images import IMAGE_SUFFIXES
from cbmlib.kit.data.reading import NewSample, Reading
from cbmlib.kit.data.volumes import VOLUME_SUFFIXES
from cbmlib.kit.support.errors import UserError, raise_problems, unknown

_CHANNEL_COUNTS = (1, 3, 4)


class Input(NamedTuple):
    file: Path
    array: str = ""  # the one array of an .npz that is wanted


def find_inputs(paths: Iterable[str | Path], reading: Reading) -> tuple[list[Input], list[str], list[str]]:
    """Return the files to read, warnings of what was passed over, and where that is much of a folder.

    A file that is named is taken whatever its suffix.
    """
    found: list[Input] = []
    warnings: list[str] = []
    unread: list[str] = []
    problems: list[str] = []
    kind = reading["kind"]
    suffixes, formats = (VOLUME_SUFFIXES, "NIfTI") if kind == "volumes" else (IMAGE_SUFFIXES, "JPEG or PNG")
    for path in map(Path, paths):
        bundle, _, array = str(path).rpartition(":")
        if path.is_dir():
            inside = find_samples(path, (*suffixes, ".npy", ".npz"))
            found += map(Input, inside.samples)
            passed_over = ignored_note(inside.strays(), path, f"in {path} cannot be read as {kind}")
            warnings += inside.notes + passed_over
            unread += inside.too_many_strays(path, formats)
            if not inside.samples:
                problems.append("; ".join([f"{path}: no {kind} in it, which this model takes", *passed_over]))
        elif path.exists():
            found.append(Input(path))
        elif bundle.lower().endswith(".npz") and Path(bundle).is_file():
            found.append(Input(Path(bundle), array))
        else:
            problems.append(f"{path}: no such file or folder; check the path")
    if not found and not problems:
        problems.append("name a file or a folder")
    raise_problems("nothing is predicted", problems)
    return found, warnings, unread


def samples_in(given: Input, reading: Reading) -> Iterator[tuple[str, NewSample]]:
    """Yield each sample of a file under its name, not yet decoded."""
    # An .npy file of a volume is left to the reader of scans, as in training.
    if given.file.suffix.lower() not in (".npz", ".npy" if reading["kind"] == "images" else ".npz"):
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
                if given.array and given.array not in bundle.files:
                    raise unknown("array", given.array, bundle.files, str(file))
                unlabelled = [name for name in bundle.files if "label" not in name.lower()]
                if not given.array and not unlabelled:
                    raise UserError(f"{file}: it holds no samples")
                for name in [given.array] if given.array else unlabelled:
                    yield f"{file}:{name}", np.asarray(bundle[name])
    except UserError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{file}: not a whole file of numbers that fits in memory ({error})") from None
