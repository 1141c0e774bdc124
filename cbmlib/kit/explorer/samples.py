"""What the explorer can show, read at the size and with the functions of training."""

import io
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cbmlib.kit.data import catalog
from cbmlib.kit.data.images import is_image, open_image, to_square
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.offline import sample_photographs
from cbmlib.kit.data.scale import common_levels
from cbmlib.kit.data.source import Listing, is_clutter
from cbmlib.kit.data.volumes import VOLUME_SUFFIXES, read_volume
from cbmlib.kit.experiments.params import load_recipes, merged
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise

MAX_FILES = 300_000
SIDES = (32, 64, 128, 224)  # those of the recipes
_SMALLEST_SIDE = 16  # the finest grid needs it
_LISTING_SUFFIXES = (".csv", ".tsv", ".npz")

Picture = TypeVar("Picture")
Size = Recipe | None  # None is an image's own size, within the recipes' range


class Sample(NamedTuple):
    images: Tensor  # a normalised batch of one, as the masker gets it
    recipe: Recipe  # the settings that give this size
    origin: str = ""  # how the file differs from it


class Page(NamedTuple):
    """One sample of an album, not yet read."""

    name: str
    class_name: str  # empty if it has none
    read: Callable[[Size], Sample]


@dataclass
class Album:
    label: str
    sizes: dict[str, Size]  # the first is shown first
    pages: list[Page]
    options: dict[str, str]  # of the command that trains on it
    place: Path | None = None  # of the user's own data


def photographs() -> Album:
    pages = [Page(name, "", partial(read_image, path)) for name, path in sample_photographs().items()]
    return Album("Photographs", _photograph_sizes(), pages, {"data": "your/folder"})


def known_sets(data: Path) -> list[catalog.Entry]:
    """Return the classification sets that need no download."""
    entries = catalog.CATALOG.values()
    return [entry for entry in entries if entry.kind != "detection" and catalog.is_present(entry, data)]


def open_album(typed: str | Path, data: Path) -> Album:
    """Open a folder, an image, a scan, a CSV or .npz file, or a known set. Nothing is downloaded."""
    text = str(typed).strip().strip("\"'")
    path = project_folder() / os.path.expanduser(text)
    if not os.path.exists(path):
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
    return _own_album(path, data)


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
    options = {"datasets": entry.name}
    if data != project_folder() / "data":
        options["data"] = _short(data)
    return _listed_album(entry, data, options)


def read_image(file: Path | bytes, size: Size) -> Sample:
    image = _at_own_scale(partial(open_image, io.BytesIO(file) if isinstance(file, bytes) else file))
    own_side = max(image.width, image.height, _SMALLEST_SIDE)
    recipe = size or Recipe(side=min(own_side, SIDES[-1]))
    origin = ""
    if image.size != (recipe.side, recipe.side):
        change = "resized" if image.width == image.height else "stretched"
        origin = f"{change} from {image.width} × {image.height}"
    return _sample(to_square(image, recipe.side), recipe, origin)


def _at_own_scale(load: Callable[[Inspection], Picture]) -> Picture:
    """Scale a picture of over 8 bits as training scales a set of such pictures."""
    survey = Inspection(lenient=True)  # What training refuses can still be looked at.
    picture = load(survey)
    if survey.span is None:
        return picture
    return load(Inspection(common_levels([survey.span]), lenient=True))


def _read_scan(path: Path, size: Size) -> Sample:
    assert size is not None
    return _sample(read_volume(path, size.volume_shape, size.volume_fit), size)


def _sample(pixels: np.ndarray, recipe: Recipe, origin: str = "") -> Sample:
    if pixels.ndim == 3 and len(pixels) != recipe.side:
        origin = f"resized from {pixels.shape[1]} × {pixels.shape[0]}"
    return Sample(normalise(torch.tensor(pixels).movedim(-1, 0)[None], recipe.side), recipe, origin)


def _own_album(path: Path, data: Path) -> Album:
    """Any folder will do here: class folders matter only to training."""
    place = path.resolve()
    label = f"{place.parent.name}/{place.name}"  # Many folders are called train.
    if path.is_file() and path.suffix.lower() in _LISTING_SUFFIXES:
        album = _listed_album(catalog.own_data(path), data, {"data": _short(path)})
        return replace(album, label=label, place=place)

    files = list(islice(_walk(path), MAX_FILES + 1)) if path.is_dir() else [path]
    if len(files) > MAX_FILES:
        raise UserError(f"{path}: more than {MAX_FILES:,} files; open one of its folders.")
    root = path if path.is_dir() else path.parent
    if images := [file for file in files if is_image(file)]:
        options = {"data": _short(path) if path.is_dir() else "your/folder"}
        return Album(label, _photograph_sizes(), _pages(images, root, read_image), options, place)
    if scans := [file for file in files if file.name.lower().endswith(VOLUME_SUFFIXES)]:
        return Album(
            label, _volume_sizes(), _pages(scans, root, _read_scan), {"data": "your/scans.csv"}, place
        )

    listings = [file for file in files if file.suffix.lower() in _LISTING_SUFFIXES]
    if len(listings) == 1:
        return _own_album(listings[0], data)
    if listings:
        raise UserError(
            f"{path} holds {len(listings):,} .npz or CSV files, each a data set; "
            f"open one of them, such as {listings[0]}."
        )
    raise UserError(
        f"{path}: no image or scan found. The explorer opens JPEG, PNG, WebP, BMP and TIFF images, "
        "NIfTI and .npy scans, folders of them, a CSV that lists them and a MedMNIST .npz file."
    )


def _pages(files: list[Path], root: Path, read: Callable[[Path, Size], Sample]) -> list[Page]:
    """A file's class is the folder that holds it."""
    names = [file.relative_to(root).as_posix() for file in files]
    return [
        Page(name, name.rpartition("/")[0], partial(read, file))
        for name, file in zip(names, files, strict=True)
    ]


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from (Path(parent, name) for name in sorted(names) if not is_clutter(name))


def _listed_album(entry: catalog.Entry, data: Path, options: dict[str, str]) -> Album:
    @lru_cache(maxsize=1)
    def listing(size: Recipe) -> Listing:
        return catalog.source_of(entry, size, data).read()

    def read(position: int, size: Size) -> Sample:
        assert size is not None
        item = listing(size).items[position]
        return _sample(_at_own_scale(item.load) if item.inspects else item.load(), size)

    sizes = _sizes_of(entry)
    found = listing(next(iter(sizes.values())))
    if not found.items:
        reason = found.problems[0] if found.problems else "it lists no samples"
        raise UserError(f"{entry.path or entry.label}: {reason}")
    classes = found.class_names or found.classes
    pages = [
        Page(f"{classes[item.label]}: {item.name}", classes[item.label], partial(read, position))
        for position, item in enumerate(found.items)
    ]
    return Album(entry.label, sizes, pages, options)


def _sizes_of(entry: catalog.Entry) -> dict[str, Size]:
    """The first is the size at which the set is usually trained on."""
    if entry.kind == "volumes":
        return _volume_sizes(entry.native_shape)
    if entry.path and entry.native_side:
        return _image_sizes((max(entry.native_side, _SMALLEST_SIDE), *SIDES))
    settings = merged(
        rule.set for rule in load_recipes() if rule.matches(["resnet18"], [entry.kind, entry.name])
    )
    return _image_sizes((settings.get("side", SIDES[0]), *SIDES))


def _photograph_sizes() -> dict[str, Size]:
    return {f"Own, up to {SIDES[-1]} px": None} | _image_sizes(SIDES)


def _image_sizes(sides: tuple[int, ...]) -> dict[str, Size]:
    return {f"{side} px": Recipe(side=side) for side in sides}


def _volume_sizes(native: tuple[int, int, int] | None = None) -> dict[str, Size]:
    full = Recipe().volume_shape
    half = (full[0] // 2, full[1] // 2, full[2] // 2)
    recipes = [
        Recipe(volume_shape=native or half, volume_fit="resize"),
        Recipe(volume_shape=full, volume_fit="resize"),
        Recipe(volume_shape=full, volume_fit="pad"),
    ]
    return {f"{' × '.join(map(str, recipe.volume_shape))}, {recipe.volume_fit}": recipe for recipe in recipes}


def _short(path: Path) -> str:
    inside = path.is_relative_to(project_folder())
    return str(path.relative_to(project_folder()) if inside else path)
