"""The layouts in which CIFAR, Tiny ImageNet and Food-101 are distributed."""

import codecs
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib.kit.data.finding import find_samples
from cbmlib.kit.data.folders import class_folders
from cbmlib.kit.data.images import IMAGE_SUFFIXES, from_array, open_image
from cbmlib.kit.data.source import Item, Listing, Source, stamp_of
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.text import read_text

_CIFAR_BYTES = 3 * 32 * 32
_DISTRIBUTED = "the distributed files"


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR's files are pickles. This one can build arrays and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("numpy.core.numeric", "_frombuffer"): np.empty(0).__reduce_ex__(5)[0],
            ("_codecs", "encode"): codecs.encode,
        }
        key = (module.replace("._core", ".core"), name)
        if key not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[key]


def cifar(root: Path, side: int, encoding: str | None = None) -> Source | None:
    """Read the Python or the binary version of CIFAR-10 or CIFAR-100."""
    suffix = ".bin" if any(root.glob("*.bin")) else ""
    fine = (root / f"train{suffix}").is_file()  # CIFAR-100, which has coarse and fine labels
    if not fine and not any(root.glob("data_batch_*")):
        return None
    stems = ["train", "test"] if fine else [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
    files = [root / f"{stem}{suffix}" for stem in stems]
    metas = ("meta", "fine_label_names.txt") if fine else ("batches.meta", "batches.meta.txt")
    meta, key = root / metas[bool(suffix)], "fine_label_names" if fine else "label_names"

    def read() -> Listing:
        path = meta
        try:
            classes = read_text(meta, encoding).split() if suffix else list(map(_text, _unpickle(meta)[key]))
            listing = Listing(classes, form=side, split_source=_DISTRIBUTED)
            for path in filter(Path.exists, files):
                split = "test" if path == files[-1] else "train"
                pixels, labels = _cifar_batch(path, fine)
                for row, (picture, label) in enumerate(zip(pixels, labels, strict=True)):
                    load = partial(from_array, picture.reshape(3, 32, 32).transpose(1, 2, 0))
                    listing.items.append(Item(f"{path.name}[{row}]", int(label), split, load))
        except (OSError, ValueError, KeyError, EOFError, pickle.UnpicklingError) as error:
            raise UserError(f"{path}: not a whole CIFAR file ({error}); unpack the archive again") from None
        listing.warnings += [f"{path.name} is missing" for path in files if not path.exists()]
        return listing

    return Source(f"{root.resolve()} {side}", [stamp_of([meta, *files], root), encoding], read)


def tiny_imagenet(root: Path, side: int, encoding: str | None = None) -> Source:
    """Read the distributed layout, whose `val` is the test set, or class folders."""
    annotations, words = root / "val" / "val_annotations.txt", root / "words.txt"
    if (root / "val" / "images").is_dir():
        training = find_samples(root / "train", IMAGE_SUFFIXES).samples
        files = [(path, path.relative_to(root).parts[1], "train") for path in training]
        for name, code, *_ in _rows(annotations, "\t", encoding):
            files.append((root / "val" / "images" / name, code, "test"))
        source = _listed_files(root, files, side)
    else:
        source = class_folders(root, side)

    def read() -> Listing:
        listing = source.read()
        rows = _rows(words, "\t", encoding) if words.is_file() else []
        names = {code: synonyms.split(",")[0] for code, synonyms, *_ in rows}
        listing.class_names = [names.get(code, code) for code in listing.classes]
        return listing

    return Source(source.location, [source.stamp, stamp_of([annotations, words], root), encoding], read)


def food101(root: Path, side: int, encoding: str | None = None) -> Source | None:
    if not (root / "meta").is_dir():
        return None
    rows = [(row, s) for s in ("train", "test") for row in _rows(root / "meta" / f"{s}.txt", "/", encoding)]
    files = [(root / "images" / dish / f"{number}.jpg", dish, split) for (dish, number, *_), split in rows]
    return _listed_files(root, files, side)


def _listed_files(root: Path, files: list[tuple[Path, str, str]], side: int) -> Source:
    """Make a source of (path, class, split) triples."""
    classes = sorted({name for _, name, _ in files})
    labels = {name: label for label, name in enumerate(classes)}
    items = [
        Item(path.relative_to(root).as_posix(), labels[name], split, partial(open_image, path))
        for path, name, split in files
    ]
    listing = Listing(classes, items, form=side, split_source=_DISTRIBUTED)
    return listing.source(root, (path for path, _, _ in files), root)


def _rows(path: Path, separator: str, encoding: str | None) -> list[list[str]]:
    if not path.is_file():
        raise UserError(f"{path} is missing; unpack the archive again")
    rows = [line.strip().split(separator) for line in read_text(path, encoding).splitlines() if line.strip()]
    for row in rows:
        if len(row) < 2:
            raise UserError(f"{path}: the line '{row[0]}' is cut short; unpack the archive again")
    return rows


def _cifar_batch(path: Path, fine: bool) -> tuple[np.ndarray, Any]:
    if path.suffix == ".bin":
        label_bytes = 2 if fine else 1  # The label that we want is the last.
        rows = np.fromfile(path, np.uint8).reshape(-1, label_bytes + _CIFAR_BYTES)
        return rows[:, label_bytes:], rows[:, label_bytes - 1]
    batch = _unpickle(path)
    return batch["data"], batch["fine_labels" if fine else "labels"]


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {_text(key): value for key, value in _ArrayUnpickler(file, encoding="bytes").load().items()}


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value
