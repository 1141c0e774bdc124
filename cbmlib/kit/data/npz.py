"""MedMNIST's layout: one .npz with `{train,val,test}_{images,labels}`, of pictures or of volumes."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from cbmlib.kit.data.source import split_named
from cbmlib.kit.support.errors import UserError

_CHANNELS = (1, 3, 4)
_LAYOUT = "save the arrays train_images, train_labels, test_images and test_labels, as MedMNIST does"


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
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as bundle:
            yield bundle
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path}: not a whole .npz file ({error}); save or download it again") from None


def read_header(stream: IO[bytes], member: str) -> Header:
    first = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    return Header(member, *read(stream))


def headers(path: Path) -> dict[str, dict[str, Header]]:
    """Return the headers of each split's "images" and "labels", without reading the arrays."""
    found: dict[str, dict[str, Header]] = {}
    with opened(path) as bundle:
        for member in bundle.namelist():
            start, _, part = member.removesuffix(".npy").lower().rpartition("_")
            if part in ("images", "labels") and (split := split_named(start)):
                with bundle.open(member) as stream:
                    header = found.setdefault(split, {})[part] = read_header(stream, member)
                if header.dtype.kind not in "biuf" + "U" * (part == "labels"):
                    raise UserError(f"{path}: {member} holds {header.dtype} values; save plain numbers")
                if math.prod(header.shape) * header.dtype.itemsize > bundle.getinfo(member).file_size:
                    raise EOFError(f"{member} is cut short")
    if set(found.get("train", ())) != {"images", "labels"}:
        raise UserError(f"{path}: it has no train_images and train_labels; {_LAYOUT}")
    images = found["train"]["images"]
    if len(images.sample_shape) not in (2, 3) or not all(images.shape):
        raise UserError(
            f"{path}: {images.member} has the shape {images.shape}; save pictures as (count, height, width) "
            "or (count, height, width, 3), and volumes as (count, x, y, z)"
        )
    return found


def sample_shape(path: Path) -> tuple[int, ...]:
    return headers(path)["train"]["images"].sample_shape
