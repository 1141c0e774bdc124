"""What the explorer can show, read at the size and with the functions of training."""

import io
import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cbmlib.kit.data import catalog
from cbmlib.kit.data.folders import is_image
from cbmlib.kit.data.images import open_image, to_square
from cbmlib.kit.data.inspection import Inspection, common_levels
from cbmlib.kit.data.offline import sample_photographs
from cbmlib.kit.data.source import Listing, is_clutter
from cbmlib.kit.data.volumes import read_volume
from cbmlib.kit.experiments.params import load_recipes, merged
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise

MAX_FILES = 300_000
SIDES = (32, 64, 128, 224)  # those of the recipes
_SMALLEST_SIDE = 16  # the finest grid needs it
_SCAN_ENDINGS = (".nii", ".nii.gz", ".npy")
_LISTING_SUFFIXES = (".csv", ".tsv", ".npz")

Picture = TypeVar("Picture")
Size = Recipe | None  # None is an image's own size, within the recipes' range


class Sample(NamedTuple):
    images: Tensor  # a normalised batch of one, as the masker gets it
    recipe: Recipe  # the settings that give this size
    origin: str = ""  # how the file differs from it


@dataclass
class Album:
    label: str
    sizes: dict[str, Size]  # the first is shown first
    samples: dict[str, Callable[[Size], Sample]] = field(default_factory=dict)
    variables: str = "DATA=your/folder"  # with which Make trains on it


def photographs() -> Album:
    album = Album("Photographs", {"Own, up to 224 px": None} | _image_sizes(SIDES))
    album.samples = {name: partial(read_image, path) for name, path in sample_photographs().items()}
    return album


def known_sets(data: Path) -> list[catalog.Entry]:
    """Return the classification sets that need no download."""
    entries = catalog.CATALOG.values()
    return [entry for entry in entries if entry.kind != "detection" and catalog.is_present(entry, data)]


def open_album(typed: str | Path, data: Path) -> Album:
    """Open a folder, an image, a scan, a listing of scans or a known set. Nothing is downloaded."""
    text = str(typed).strip().strip("\"'")
    path = project_folder() / os.path.expanduser(text)
    found = next((place for place in (path, data / text) if os.path.exists(place)), None)
    if found != path:
        try:
            entry = catalog.find_entry(text, data)
        except (UserError, OSError):
            raise UserError(
                f"{text}: no such folder, file or data set. A relative path starts in {project_folder()}; "
                f"the data sets at hand are {', '.join(entry.name for entry in known_sets(data))}."
            ) from None
        if not entry.path:
            return known_album(entry, data)
        path = entry.path
    if path.is_file() and path.suffix.lower() in _LISTING_SUFFIXES:
        return _listed_album(catalog.own_data(path), data, f"DATA={_quoted(path)}")
    return _files_album(path)


def known_album(entry: catalog.Entry, data: Path) -> Album:
    if entry.kind == "detection":
        raise UserError(
            f"{entry.label} is for detection, where masks fall on the trainer's mosaics; "
            "open its folder to see the images one by one."
        )
    if not catalog.is_present(entry, data):
        raise UserError(
            f"{entry.label} is not under {data}, and the explorer downloads nothing; "
            "put it there, or type the path of its folder."
        )
    elsewhere = "" if data == project_folder() / "data" else f"DATA={_quoted(data)} "
    return _listed_album(entry, data, f"{elsewhere}DATASETS={entry.name}")


def read_image(file: Path | bytes, size: Size) -> Sample:
    image = _at_own_scale(partial(open_image, io.BytesIO(file) if isinstance(file, bytes) else file))
    recipe = size or Recipe(side=min(max(*image.size, _SMALLEST_SIDE), SIDES[-1]))
    change = "stretched" if image.width != image.height else "resized"
    origin = f"{change} from {image.width} × {image.height}" if {*image.size} != {recipe.side} else ""
    return _sample(to_square(image, recipe.side), recipe, origin)


def _at_own_scale(load: Callable[[Inspection], Picture]) -> Picture:
    """Scale a picture of over 8 bits as training scales a set of such pictures."""
    picture = load(survey := Inspection())
    return load(Inspection(common_levels([survey.span]))) if survey.span else picture


def _read_scan(path: Path, size: Size) -> Sample:
    assert size is not None
    return _sample(read_volume(path, size.volume_shape, size.volume_fit), size)


def _sample(pixels: np.ndarray, recipe: Recipe, origin: str = "") -> Sample:
    if pixels.ndim == 3 and len(pixels) != recipe.side:
        origin = f"resized from {pixels.shape[1]} × {pixels.shape[0]}"
    return Sample(normalise(torch.tensor(pixels).movedim(-1, 0)[None], recipe.side), recipe, origin)


def _files_album(path: Path) -> Album:
    """Any folder will do here: class folders matter only to training."""
    album = Album(path.resolve().name or str(path), photographs().sizes)
    root, files = path.parent, [path]
    if path.is_dir():
        root, files = path, list(islice(_walk(path), MAX_FILES + 1))
        album.variables = f"DATA={_quoted(path)}"
    if len(files) > MAX_FILES:
        raise UserError(f"{path}: more than {MAX_FILES:,} files; open one of its folders.")
    read: Callable[[Path, Size], Sample] = read_image
    chosen = [file for file in files if is_image(file)]
    if not chosen:
        chosen = [file for file in files if file.name.lower().endswith(_SCAN_ENDINGS)]
        read, album.sizes, album.variables = _read_scan, _volume_sizes(), "DATA=your/scans.csv"
    if not chosen:
        raise UserError(
            f"{path}: no image or scan found. The explorer opens JPEG, PNG, WebP, BMP and TIFF images, "
            "NIfTI and .npy scans, folders of them, a CSV that lists them and a MedMNIST .npz file."
        )
    album.samples = {file.relative_to(root).as_posix(): partial(read, file) for file in chosen}
    return album


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from (Path(parent, name) for name in sorted(names) if not is_clutter(name))


def _listed_album(entry: catalog.Entry, data: Path, variables: str) -> Album:
    @lru_cache(maxsize=1)
    def listing(size: Recipe) -> Listing:
        return catalog.source_of(entry, size, data).read()

    def read(position: int, size: Size) -> Sample:
        assert size is not None
        item = listing(size).items[position]
        return _sample(_at_own_scale(item.load) if item.inspects else item.load(), size)

    if entry.kind == "volumes":
        sizes = _volume_sizes(entry.native_shape)
    elif entry.path and entry.native_side:
        sizes = _image_sizes((max(entry.native_side, _SMALLEST_SIDE), *SIDES))
    else:
        rules = (rule for rule in load_recipes() if rule.matches(["resnet18"], [entry.kind, entry.name]))
        sizes = _image_sizes((merged(rule.set for rule in rules).get("side", SIDES[0]), *SIDES))
    found = listing(next(iter(sizes.values())))
    if not found.items:
        raise UserError(f"{entry.path or entry.label}: {(found.problems or ['it lists no samples'])[0]}")
    classes = found.class_names or found.classes
    samples: dict[str, Callable[[Size], Sample]] = {
        f"{classes[item.label]}: {item.name}": partial(read, position)
        for position, item in enumerate(found.items)
    }
    return Album(entry.label, sizes, samples, variables)


def _image_sizes(sides: tuple[int, ...]) -> dict[str, Size]:
    return {f"{side} px": Recipe(side=side) for side in sides}


def _volume_sizes(native: tuple[int, int, int] | None = None) -> dict[str, Size]:
    full = Recipe().volume_shape
    half = (full[0] // 2, full[1] // 2, full[2] // 2)
    recipes = [Recipe(volume_shape=shape, volume_fit="resize") for shape in (native or half, full)]
    return {
        f"{' × '.join(map(str, recipe.volume_shape))}, {recipe.volume_fit}": recipe
        for recipe in (*recipes, Recipe())
    }


def _quoted(path: Path) -> str:
    inside = path.is_relative_to(project_folder())
    return shlex.quote(str(path.relative_to(project_folder()) if inside else path))
