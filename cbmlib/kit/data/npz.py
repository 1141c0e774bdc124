"""MedMNIST's layout: one .npz with `{train,val,test}_{images,labels}`, of pictures or of volumes."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from cbmlib.kit.data.classes import controls_first
from cbmlib.kit.data.images import MAX_PIXELS, from_array
from cbmlib.kit.data.inspection import Inspection, VolumeForm
from cbmlib.kit.data.names import split_named, words_in
from cbmlib.kit.data.source import MAX_CLASSES, Item, Listing, Source, stamp_of
from cbmlib.kit.data.volumes import MAX_VOXELS, standardise
from cbmlib.kit.support.errors import UserError

MAX_SAMPLES = 5_000_000
_CHANNELS = (1, 3, 4)
_LAYOUT = "save the arrays train_images, train_labels, test_images and test_labels, as MedMNIST does"
_SHAPES = "save pictures as (count, height, width) or (count, height, width, 3), volumes as (count, x, y, z)"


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
            if not split or len(words_in(start)) > 1 or part not in ("images", "labels"):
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


def npz_source(path: Path, side: int, form: VolumeForm, classes: Sequence[str] = ()) -> Source:
    """List the samples with the file's own splits. `classes` names the labels 0, 1 and so on."""
    arrays = headers(path)
    is_volume = len(arrays["train"]["images"].sample_shape) == 3
    size = form if is_volume else side

    def load(rows: _Rows, row: int, inspection: Inspection) -> Image.Image | np.ndarray:
        sample = rows.read(row)
        return standardise(sample, form, inspection) if is_volume else from_array(sample, inspection)

    def read() -> Listing:
        listing, labels = Listing(form=size, in_one_file=True, split_source="the file's arrays"), {}
        for split, parts in arrays.items():
            if len(parts) == 2:
                _check_images(path, parts["images"], is_volume)
                labels[split] = _labels(path, parts["labels"], parts["images"].shape[0])
            elif "images" in parts:
                listing.warnings.append(f"{parts['images'].member} has no labels and is ignored")
        names = controls_first(set().union(*labels.values()))
        listing.classes = list(classes) if len(classes) == len(names) else names
        label_of = {name: label for label, name in enumerate(names)}
        for split, some in labels.items():
            rows = _Rows(path, arrays[split]["images"])
            array = rows.header.member.removesuffix(".npy")
            for row, name in enumerate(some):
                listing.items.append(Item(f"{array}[{row}]", label_of[name], split, partial(load, rows, row)))
        listing.settle_splits()
        return listing

    return Source(f"{path.resolve()} {size} {list(classes)}", stamp_of([path], path.parent), read)


@dataclass
class _Rows:
    """Reads an array's rows in rising order, so that a compressed file larger than memory can be read."""

    path: Path
    header: Header

    def read(self, row: int) -> np.ndarray:
        _, (_, *sides), _, dtype = self.header
        with _whole(self.path):
            if isinstance(self._opened, np.ndarray):
                return np.ascontiguousarray(self._opened[row])
            (stream, start), size = self._opened, math.prod(sides) * dtype.itemsize
            stream.seek(start + row * size)
            return np.frombuffer(stream.read(size), dtype).reshape(sides)

    @cached_property
    def _opened(self) -> np.ndarray | tuple[IO[bytes], int]:
        with zipfile.ZipFile(self.path) as bundle:
            stream = bundle.open(self.header.member)
        if self.header.fortran:  # Its rows are scattered.
            return np.lib.format.read_array(stream)
        _read_header(stream, self.header.member)
        return stream, stream.tell()


def _check_images(path: Path, images: Header, is_volume: bool) -> None:
    sides = images.sample_shape
    dimensions, limit, unit = (3, MAX_VOXELS, "voxels") if is_volume else (2, MAX_PIXELS, "pixels")
    has_channels = is_volume and (sides[:1] in ((1,), (3,)) or math.prod(images.shape[4:]) > 1)
    if len(sides) != dimensions or 0 in sides or has_channels:
        raise UserError(f"{path}: {images.member} has the shape {images.shape}; {_SHAPES}")
    if images.shape[0] > MAX_SAMPLES or math.prod(sides) > limit:
        raise UserError(
            f"{path}: {images.member} is past the limit of {MAX_SAMPLES:,} samples of {limit:,} {unit}; "
            "save fewer or smaller ones"
        )


def _labels(path: Path, header: Header, count: int) -> list[str]:
    if header.shape[:1] != (count,) or len(header.shape) > 2 or math.prod(header.shape[1:]) > MAX_CLASSES:
        raise UserError(f"{path}: {header.member} is {header.shape}; give one label for each sample")
    with _whole(path), zipfile.ZipFile(path) as bundle, bundle.open(header.member) as stream:
        labels = np.lib.format.read_array(stream).reshape(count, math.prod(header.shape[1:]))
    if labels.shape[1] > 1:
        is_binary = labels.dtype.kind != "U" and np.isin(labels, (0, 1)).all()
        if not is_binary or (labels.sum(1) != 1).any():
            raise UserError(f"{path}: {header.member} has several labels for a sample; keep one")
        labels = labels.argmax(1)
    if labels.dtype.kind == "U":
        return [name.strip() for name in labels.ravel().tolist()]
    if not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise UserError(f"{path}: {header.member} holds fractions or NaN; number the classes")
    return [str(int(label)) for label in labels.ravel().tolist()]
