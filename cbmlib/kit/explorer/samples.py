"""What the explorer can show, read at the size and with the functions of training."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from cbmlib.kit.data import catalog
from cbmlib.kit.data.finding import find_samples
from cbmlib.kit.data.images import BLANK, IMAGE_SUFFIXES, open_image, to_square
from cbmlib.kit.data.inspection import Inspection, VolumeForm
from cbmlib.kit.data.names import NONE
from cbmlib.kit.data.offline import sample_photographs
from cbmlib.kit.data.scale import common_levels
from cbmlib.kit.data.source import Listing, Loader
from cbmlib.kit.data.volumes import VOLUME_SUFFIXES, read_volume
from cbmlib.kit.experiments.params import load_recipes, merged
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.training.augment import normalise

MAX_FILES = 300_000
SIDES = (32, 64, 128, 224)  # those of the recipes
_SMALLEST_SIDE = 16  # the finest grid needs it
_LISTING_SUFFIXES = (".csv", ".tsv", ".npz")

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
    return _read(partial(open_image, io.BytesIO(file) if isinstance(file, bytes) else file), size)


def _read_scan(path: Path, size: Size) -> Sample:
    assert size is not None
    return _read(partial(read_volume, path, VolumeForm(size.volume_shape, size.volume_fit)), size)


def _read(load: Loader, size: Size, stored: object = None) -> Sample:
    """`stored` is the side at which training would keep a small picture, to enlarge it by batch."""
    loaded = load(inspection := Inspection(lenient=True))  # What training refuses can still be looked at.
    if inspection.span:  # A picture of over 8 bits is scaled as a set of such pictures is.
        loaded = load(Inspection(common_levels([inspection.span]), lenient=True))
    remarks = []
    if isinstance(loaded, Image.Image):
        width, height = loaded.size
        size = size or Recipe(side=min(max(width, height, _SMALLEST_SIDE), SIDES[-1]))
        if loaded.size != (size.side, size.side):
            remarks.append(f"{'resized' if width == height else 'stretched'} from {width} × {height}")
        if BLANK in inspection.notes:
            remarks.append("blank, as it is white on a transparent ground")
        loaded = to_square(loaded, stored if isinstance(stored, int) else size.side)
    assert size is not None
    return Sample(normalise(torch.tensor(loaded).movedim(-1, 0)[None], size.side), size, ", ".join(remarks))


def _own_album(path: Path, data: Path) -> Album:
    """Any folder will do here: class folders matter only to training."""
    place = path.resolve()
    label = f"{place.parent.name}/{place.name}"  # Many folders are called train.
    if path.is_file() and path.suffix.lower() in _LISTING_SUFFIXES:
        album = _listed_album(catalog.own_data(path), data, {"data": _short(path)})
        return replace(album, label=label, place=place)

    found = find_samples(path, IMAGE_SUFFIXES, MAX_FILES)
    root = path if path.is_dir() else path.parent
    scans = [file for file in found.others if file.name.lower().endswith(VOLUME_SUFFIXES)]
    if len(found.samples) > len(scans):  # A scan may have a preview beside it.
        options = {"data": _short(path) if path.is_dir() else "your/folder"}
        return Album(label, _photograph_sizes(), _pages(found.samples, root, read_image), options, place)
    if scans:
        options = {"data": "your/scans.csv"}
        return Album(label, _volume_sizes(), _pages(scans, root, _read_scan), options, place)

    listings = [file for file in found.others if file.suffix.lower() in _LISTING_SUFFIXES]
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
    names = {file: file.relative_to(root).as_posix() for file in files}
    return [Page(name, name.rpartition("/")[0], partial(read, file)) for file, name in names.items()]


def _listed_album(entry: catalog.Entry, data: Path, options: dict[str, str]) -> Album:
    @lru_cache(maxsize=1)
    def listing(size: Recipe) -> Listing:
        resources = Resources(split_column=NONE if entry.path else None)  # To look needs no split.
        return catalog.source_of(entry, size, data, resources).read()

    def read(position: int, size: Size) -> Sample:
        assert size is not None
        return _read(listing(size).items[position].load, size, listing(size).form)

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
