"""The layouts in which CIFAR, Tiny ImageNet and Food-101 are distributed."""

import codecs
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbmlib.kit.data.folders import class_folders
from cbmlib.kit.data.images import is_image, read_square, to_square
from cbmlib.kit.data.source import Item, Listing, Source, stamp_of
from cbmlib.kit.data.walking import files_below, subfolders
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.text import read_text

_CIFAR_BYTES = 3 * 32 * 32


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
    if fine:
        meta = root / ("fine_label_names.txt" if suffix else "meta")
    else:
        meta = root / ("batches.meta.txt" if suffix else "batches.meta")

    def read() -> Listing:
        path = meta
        try:
            if suffix:
                classes = read_text(meta, encoding).split()
            else:
                classes = [
                    _text(name) for name in _unpickle(meta)["fine_label_names" if fine else "label_names"]
                ]
            listing = Listing(classes, [])
            for path in filter(Path.exists, files):
                split = "test" if path == files[-1] else "train"
                pixels, labels = _cifar_batch(path, fine)
                for row, (picture, label) in enumerate(zip(pixels, labels, strict=True)):
                    load = partial(_cifar_image, picture, side)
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
        files = []
        for folder in subfolders(root / "train"):
            files += [(path, folder.name, "train") for path in files_below(folder) if is_image(path)]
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
    files = []
    for split in ("train", "test"):
        for dish, number, *_ in _rows(root / "meta" / f"{split}.txt", "/", encoding):
            files.append((root / "images" / dish / f"{number}.jpg", dish, split))
    return _listed_files(root, files, side)


def _listed_files(root: Path, files: list[tuple[Path, str, str]], side: int) -> Source:
    """Make a source of (path, class, split) triples."""
    classes = sorted({name for _, name, split in files if split == "train"})
    labels = {name: label for label, name in enumerate(classes)}
    listing = Listing(classes, [])
    for path, name, split in files:
        shown = path.relative_to(root).as_posix()
        if name in labels:
            listing.items.append(
                Item(shown, labels[name], split, partial(read_square, path, side), inspects=True)
            )
        else:
            listing.problems.append(
                f"{shown}: its class '{name}' is unknown in training; unpack the archive again"
            )
    stamp = listing.stamp((path for path, _, _ in files), root)
    return Source(f"{root.resolve()} {side}", stamp, lambda: listing)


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


def _cifar_image(pixels: np.ndarray, side: int) -> np.ndarray:
    return to_square(Image.fromarray(pixels.reshape(3, 32, 32).transpose(1, 2, 0)), side)


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {_text(key): value for key, value in _ArrayUnpickler(file, encoding="bytes").load().items()}


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value
