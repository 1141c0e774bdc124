"""MedMNIST's layout: one .npz with `{train,val,test}_{images,labels}`, of pictures or of volumes."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from cbmlib.kit.data.images import MAX_PIXELS, from_array, to_square
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.source import (
    MAX_CLASSES,
    Item,
    Listing,
    Source,
    check_class_count,
    controls_first,
    split_named,
    stamp_of,
)
from cbmlib.kit.data.volumes import MAX_VOXELS, standardise
from cbmlib.kit.support.errors import UserError

MAX_SAMPLES = 5_000_000
_CHANNELS = (1, 3, 4)
_LAYOUT = "save the arrays train_images, train_labels, test_images and test_labels, as MedMNIST does"
_SHAPES = (
    "save pictures as (count, height, width) or (count, height, width, 3), and volumes as (count, x, y, z)"
)


class Header(NamedTuple):
    member: str
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """Without channels: two sides for a picture, three for a volume."""
        sides = self.shape[1:]
        return sides[:-1] if len(sides) > 2 and sides[-1] in _CHANNELS else sides


@contextmanager
def _whole(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path}: not a whole .npz file ({error}); save or download it again") from None


def _read_header(stream: IO[bytes], member: str) -> Header:
    first = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    return Header(member, *read(stream))


def headers(path: Path) -> dict[str, dict[str, Header]]:
    """Return the headers of each split's "images" and "labels", without reading the arrays."""
    found: dict[str, dict[str, Header]] = {}
    with _whole(path), zipfile.ZipFile(path) as bundle:
        for member in bundle.namelist():
            start, _, part = member.removesuffix(".npy").lower().rpartition("_")
            if part in ("images", "labels") and (split := split_named(start)):
                with bundle.open(member) as stream:
                    header = found.setdefault(split, {})[part] = _read_header(stream, member)
                if header.dtype.kind not in "biuf" + "U" * (part == "labels"):
                    raise UserError(f"{path}: {member} holds {header.dtype} values; save plain numbers")
                if math.prod(header.shape) * header.dtype.itemsize > bundle.getinfo(member).file_size:
                    raise EOFError(f"{member} is cut short")
    if set(found.get("train", ())) != {"images", "labels"}:
        raise UserError(f"{path}: it has no train_images and train_labels; {_LAYOUT}")
    images = found["train"]["images"]
    _check_images(path, images, len(images.sample_shape) == 3)
    return found


def sample_shape(path: Path) -> tuple[int, ...]:
    return headers(path)["train"]["images"].sample_shape


def npz_source(
    path: Path, side: int, shape: tuple[int, int, int], fit: str, classes: Sequence[str] = ()
) -> Source:
    """List the samples with the file's own splits. `classes` names the labels 0, 1 and so on."""
    arrays = headers(path)
    is_volume = len(arrays["train"]["images"].sample_shape) == 3

    def load(rows: _Rows, row: int, inspection: Inspection) -> np.ndarray:
        sample = rows.read(row)
        if is_volume:
            return standardise(sample.reshape(sample.shape[:3]), shape, fit)
        return to_square(from_array(sample, inspection), side)

    def read() -> Listing:
        listing = Listing([], [], fit=fit)
        labels = {}
        for split, parts in arrays.items():
            if len(parts) == 2:
                _check_images(path, parts["images"], is_volume)
                labels[split] = _labels(path, parts["labels"], parts["images"].shape[0])
            elif "images" in parts:
                count, member = parts["images"].shape[0], parts["images"].member
                listing.warnings.append(f"the {count:,} samples of {member} have no labels and are ignored")
        held = [split for split in ("test", "validation") if labels.get(split)]
        renamed = {held[0]: "test"} if held else {"train": ""}
        check_class_count(path, len(names := set(labels["train"])))
        numbers = {name: number for number, name in enumerate(controls_first(list(names)))}
        listing.classes = list(classes if len(classes) == len(numbers) else numbers)
        if len(numbers) < 2:
            listing.problems.append("fewer than two classes; train_labels needs at least two values")
        for split, some in labels.items():
            rows = _Rows(path, arrays[split]["images"])
            listing.problems += [
                f"the {split} label '{name}' is unknown in training; correct it"
                for name in sorted(set(some) - names)
            ]
            listing.items += [
                Item(
                    f"{rows.header.member.removesuffix('.npy')}[{row}]",
                    numbers[name],
                    renamed.get(split, split),
                    partial(load, rows, row),
                    inspects=True,
                )
                for row, name in enumerate(some)
                if name in numbers
            ]
        return listing

    size = f"{shape} {fit}" if is_volume else side
    return Source(f"{path.resolve()} {size} {list(classes)}", stamp_of([path], path.parent), read)


class _Rows:
    """Reads an array's rows in rising order, so that a compressed file larger than memory can be read."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path, self.header, self._process = path, header, 0

    def read(self, row: int) -> np.ndarray:
        with _whole(self.path):
            if self._process != os.getpid():  # A forked worker must not share its parent's place in the file.
                self._open()
            if self.header.fortran:
                return np.ascontiguousarray(self._all[row])
            size = math.prod(self.header.shape[1:]) * self.header.dtype.itemsize
            self._stream.seek(self._start + row * size)
            return np.frombuffer(self._stream.read(size), self.header.dtype).reshape(self.header.shape[1:])

    def _open(self) -> None:
        with zipfile.ZipFile(self.path) as bundle:
            self._stream, self._process = bundle.open(self.header.member), os.getpid()
        if self.header.fortran:  # Its rows are scattered.
            self._all = np.lib.format.read_array(self._stream)
        else:
            _read_header(self._stream, self.header.member)
            self._start = self._stream.tell()


def _check_images(path: Path, images: Header, is_volume: bool) -> None:
    sides, limit = images.sample_shape, MAX_VOXELS if is_volume else MAX_PIXELS
    has_channels = is_volume and (sides[:1] in ((1,), (3,)) or images.shape[4:] > (1,))
    if len(sides) != 2 + is_volume or not all(sides) or has_channels:
        raise UserError(f"{path}: {images.member} has the shape {images.shape}; {_SHAPES}")
    if images.shape[0] > MAX_SAMPLES or math.prod(sides) > limit:
        raise UserError(
            f"{path}: {images.member} is past the limit of {MAX_SAMPLES:,} samples of {limit:,} "
            f"{'voxels' if is_volume else 'pixels'}; save fewer or smaller ones"
        )


def _labels(path: Path, header: Header, count: int) -> list[str]:
    if header.shape[:1] != (count,) or len(header.shape) > 2 or math.prod(header.shape[1:]) > MAX_CLASSES:
        raise UserError(
            f"{path}: {header.member} has the shape {header.shape}; give one label for each sample"
        )
    with _whole(path), zipfile.ZipFile(path) as bundle, bundle.open(header.member) as stream:
        labels = np.lib.format.read_array(stream).reshape(count, math.prod(header.shape[1:]))
    if labels.shape[1] > 1:
        if labels.dtype.kind == "U" or not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise UserError(
                f"{path}: {header.member} has several labels for a sample; keep one class for each"
            )
        labels = labels.argmax(1)
    if labels.dtype.kind == "U":
        return [name.strip() for name in labels.ravel().tolist()]
    if not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise UserError(f"{path}: {header.member} holds fractions or NaN; number the classes")
    return [str(int(label)) for label in labels.ravel().tolist()]
