"""MedMNIST's layout: one .npz with `{train,val,test}_{images,labels}`, of pictures or of volumes."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from cbmlib.kit.data.classes import controls_first
from cbmlib.kit.data.geometry import VolumeForm
from cbmlib.kit.data.images import MAX_PIXELS, from_array, to_square
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.source import (
    MAX_CLASSES,
    Item,
    Listing,
    Source,
    check_class_count,
    split_named,
    stamp_of,
)
from cbmlib.kit.data.volumes import MAX_VOXELS, NO_SPACING, standardise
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
    if np.lib.format.read_magic(stream) == (1, 0):
        return Header(member, *np.lib.format.read_array_header_1_0(stream))
    return Header(member, *np.lib.format.read_array_header_2_0(stream))


def headers(path: Path) -> dict[str, dict[str, Header]]:
    """Return the headers of each split's "images" and "labels", without reading the arrays."""
    found: dict[str, dict[str, Header]] = {}
    with _whole(path), zipfile.ZipFile(path) as bundle:
        for member in bundle.namelist():
            start, _, part = member.removesuffix(".npy").lower().rpartition("_")
            split = split_named(start)
            if split is None or part not in ("images", "labels"):
                continue
            with bundle.open(member) as stream:
                header = _read_header(stream, member)
            are_class_names = part == "labels" and header.dtype.kind == "U"
            if header.dtype.kind not in "biuf" and not are_class_names:
                raise UserError(f"{path}: {member} holds {header.dtype} values; save plain numbers")
            if math.prod(header.shape) * header.dtype.itemsize > bundle.getinfo(member).file_size:
                raise EOFError(f"{member} is cut short")
            found.setdefault(split, {})[part] = header
    if set(found.get("train", ())) != {"images", "labels"}:
        raise UserError(f"{path}: it has no train_images and train_labels; {_LAYOUT}")
    images = found["train"]["images"]
    _check_images(path, images, len(images.sample_shape) == 3)
    return found


def sample_shape(path: Path) -> tuple[int, ...]:
    return headers(path)["train"]["images"].sample_shape


def npz_source(path: Path, side: int, form: VolumeForm, classes: Sequence[str] = ()) -> Source:
    """List the samples with the file's own splits. `classes` names the labels 0, 1 and so on."""
    arrays = headers(path)
    is_volume = len(arrays["train"]["images"].sample_shape) == 3
    if is_volume and form.spacing:
        raise UserError(f"{path}: {NO_SPACING}")

    def load(rows: _Rows, row: int, inspection: Inspection) -> np.ndarray:
        sample = rows.read(row)
        if is_volume:
            return standardise(sample.reshape(sample.shape[:3]), form.shape, form.fit)
        return to_square(from_array(sample, inspection), side)

    def read() -> Listing:
        listing = Listing([], [], volume_form=form if is_volume else None, in_one_file=True)
        labels = _labels_by_split(path, arrays, is_volume, listing.warnings)
        names = controls_first(set(labels["train"]))
        check_class_count(path, len(names))
        listing.classes = list(classes) if len(classes) == len(names) else names
        if len(names) < 2:
            listing.problems.append("fewer than two classes; train_labels needs at least two values")

        label_of = {name: label for label, name in enumerate(names)}
        for split, some in labels.items():
            for name in sorted(set(some) - set(names)):
                listing.problems.append(f"the {split} label '{name}' is unknown in training; correct it")
            rows = _Rows(path, arrays[split]["images"])
            array, used_as = rows.header.member.removesuffix(".npy"), _used_as(split, labels)
            listing.items += [
                Item(f"{array}[{row}]", label_of[name], used_as, partial(load, rows, row), inspects=True)
                for row, name in enumerate(some)
                if name in label_of
            ]
        return listing

    size = form if is_volume else side
    return Source(f"{path.resolve()} {size} {list(classes)}", stamp_of([path], path.parent), read)


def _labels_by_split(
    path: Path, arrays: dict[str, dict[str, Header]], is_volume: bool, warnings: list[str]
) -> dict[str, list[str]]:
    labels = {}
    for split, parts in arrays.items():
        if "images" not in parts:
            continue
        images = parts["images"]
        if "labels" in parts:
            _check_images(path, images, is_volume)
            labels[split] = _labels(path, parts["labels"], images.shape[0])
        else:
            warnings.append(
                f"the {images.shape[0]:,} samples of {images.member} have no labels and are ignored"
            )
    return labels


def _used_as(split: str, labels: dict[str, list[str]]) -> str:
    """Where there is no test split, validation serves as one. With neither, one is to be drawn."""
    if labels.get("test"):
        return split
    if labels.get("validation"):
        return "test" if split == "validation" else split
    return ""


class _Rows:
    """Reads an array's rows in rising order, so that a compressed file larger than memory can be read."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path, self.header, self._is_open = path, header, False

    def read(self, row: int) -> np.ndarray:
        with _whole(self.path):
            if not self._is_open:
                self._open()
            if self.header.fortran:
                return np.ascontiguousarray(self._all[row])
            size = math.prod(self.header.shape[1:]) * self.header.dtype.itemsize
            self._stream.seek(self._start + row * size)
            return np.frombuffer(self._stream.read(size), self.header.dtype).reshape(self.header.shape[1:])

    def _open(self) -> None:
        with zipfile.ZipFile(self.path) as bundle:
            self._stream = bundle.open(self.header.member)
        if self.header.fortran:  # Its rows are scattered.
            self._all = np.lib.format.read_array(self._stream)
        else:
            _read_header(self._stream, self.header.member)
            self._start = self._stream.tell()
        self._is_open = True


def _check_images(path: Path, images: Header, is_volume: bool) -> None:
    sides = images.sample_shape
    dimensions, limit, unit = (3, MAX_VOXELS, "voxels") if is_volume else (2, MAX_PIXELS, "pixels")
    is_wrong = len(sides) != dimensions or 0 in sides
    if is_volume and not is_wrong:
        has_channels_first = sides[0] in (1, 3)
        is_wrong = has_channels_first or math.prod(images.shape[4:]) > 1
    if is_wrong:
        raise UserError(f"{path}: {images.member} has the shape {images.shape}; {_SHAPES}")
    if images.shape[0] > MAX_SAMPLES or math.prod(sides) > limit:
        raise UserError(
            f"{path}: {images.member} is past the limit of {MAX_SAMPLES:,} samples of {limit:,} {unit}; "
            "save fewer or smaller ones"
        )


def _labels(path: Path, header: Header, count: int) -> list[str]:
    if header.shape[:1] != (count,) or len(header.shape) > 2 or math.prod(header.shape[1:]) > MAX_CLASSES:
        raise UserError(
            f"{path}: {header.member} has the shape {header.shape}; give one label for each sample"
        )
    with _whole(path), zipfile.ZipFile(path) as bundle, bundle.open(header.member) as stream:
        labels = np.lib.format.read_array(stream).reshape(count, math.prod(header.shape[1:]))
    if labels.shape[1] > 1:
        is_binary = labels.dtype.kind != "U" and np.isin(labels, (0, 1)).all()
        if not is_binary or (labels.sum(1) != 1).any():
            raise UserError(
                f"{path}: {header.member} has several labels for a sample; keep one class for each"
            )
        labels = labels.argmax(1)
    if labels.dtype.kind == "U":
        return [name.strip() for name in labels.ravel().tolist()]
    if not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise UserError(f"{path}: {header.member} holds fractions or NaN; number the classes")
    return [str(int(label)) for label in labels.ravel().tolist()]
