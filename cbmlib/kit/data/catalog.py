"""The data sets known by name, and the way from a name to a decoded set."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cbmlib.kit.data import layouts, npz, offline
from cbmlib.kit.data.checking import Check
from cbmlib.kit.data.dataset import Checked, Dataset
from cbmlib.kit.data.download import Archive, fetch, install
from cbmlib.kit.data.finding import contents, subfolders, unwrap
from cbmlib.kit.data.folders import class_folders
from cbmlib.kit.data.images import IMAGE_SUFFIXES
from cbmlib.kit.data.inspection import VolumeForm
from cbmlib.kit.data.manifest import csv_source, lists_scans
from cbmlib.kit.data.names import split_named
from cbmlib.kit.data.source import MissingInput, Source
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.settings import Recipe, Resources

Kind = Literal["images", "volumes", "detection"]


@dataclass(frozen=True)
class Entry:
    name: str
    label: str
    kind: Kind = "images"
    size: tuple[int, int, int] = (0, 0, 0)  # classes, training and test samples; 0 if not fixed
    native_side: int | None = None
    folders: tuple[str, ...] = ()  # other names of its folder; the archive's own comes first
    archives: tuple[Archive, ...] = ()
    layout: Callable[..., Source | None] | None = None  # given its folder, the side and the encoding
    kaggle: str = ""
    test_share: float = 0.2
    path: Path | None = None  # of a user's own data
    native_shape: tuple[int, int, int] | None = None  # of volumes that all have one shape
    fingerprint: str = ""  # of the complete set at its native size
    classes: tuple[str, ...] = ()  # where its file only numbers them

    @property
    def is_npz(self) -> bool:
        files = [self.path] if self.path else [archive.path_in(Path()) for archive in self.archives]
        return any(file.suffix.lower() == ".npz" for file in files)

    def stored_side(self, side: int) -> int:
        """Small images are stored as they are, and enlarged by batch."""
        return min(side, self.native_side or side)


_TORONTO, _OXFORD = "https://www.cs.toronto.edu/~kriz", "https://thor.robots.ox.ac.uk/pascal/VOC"
_VOC07, _VOC12 = f"{_OXFORD}/voc2007", f"{_OXFORD}/voc2012"
_STANFORD, _ZURICH = "http://cs231n.stanford.edu", "http://data.vision.ee.ethz.ch/cvl"
_ZENODO = "https://zenodo.org/records/10519652/files"
_VESSELS = Archive(f"{_ZENODO}/vesselmnist3d.npz?download=1", "b41fd4f7e7e2feedddb201585ecafa1b", 0.4)
_ENTRIES = [
    Entry(
        "cifar10",
        "CIFAR-10",
        size=(10, 50_000, 10_000),
        native_side=32,
        folders=("cifar-10-batches-py", "cifar-10-batches-bin"),
        archives=(Archive(f"{_TORONTO}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a", 170),),
        layout=layouts.cifar,
        fingerprint="6be351ba5ec370f17604",
    ),
    Entry(
        "cifar100",
        "CIFAR-100",
        size=(100, 50_000, 10_000),
        native_side=32,
        folders=("cifar-100-python", "cifar-100-binary"),
        archives=(Archive(f"{_TORONTO}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", 169),),
        layout=layouts.cifar,
    ),
    Entry(
        "tiny_imagenet",
        "Tiny ImageNet",
        size=(200, 100_000, 10_000),
        native_side=64,
        folders=("tiny-imagenet-200",),
        archives=(Archive(f"{_STANFORD}/tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de", 248),),
        layout=layouts.tiny_imagenet,
    ),
    Entry(
        "food101",
        "Food-101",
        size=(101, 75_750, 25_250),
        folders=("food-101",),
        archives=(Archive(f"{_ZURICH}/food-101.tar.gz", "85eeb15f3717b99a5da872d97d918f87", 4_996),),
        layout=layouts.food101,
    ),
    Entry(
        "architectural_heritage",
        "Architectural Heritage",
        size=(10, 0, 0),
        kaggle="ikobzev/architectural-heritage-elements-image64-dataset",
    ),
    Entry(
        "sea_animals",
        "Sea Animals",
        size=(23, 0, 0),
        kaggle="vencerlanz09/sea-animals-image-dataste",
        test_share=0.1,
    ),
    Entry(
        "sport_balls",
        "Sport Balls",
        size=(15, 0, 0),
        folders=("sports-balls",),
        kaggle="samuelcortinhas/sports-balls-multiclass-image-classification",
    ),
    Entry("digits", "Digits", size=(10, 1_438, 359)),
    Entry(
        "vessels",
        "Brain vessels",
        "volumes",
        size=(2, 1_526, 382),
        folders=("vessels", "vesselmnist3d", "medmnist"),
        archives=(_VESSELS,),
        native_shape=(28, 28, 28),
        classes=("healthy", "aneurysm"),
    ),
    Entry("synthetic_volumes", "Synthetic volumes", "volumes", size=(2, 192, 48)),
    Entry(
        "voc",
        "PASCAL VOC",
        "detection",
        size=(20, 16_551, 4_952),
        folders=("VOCdevkit",),
        archives=(
            Archive(f"{_VOC07}/VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64", 460),
            Archive(f"{_VOC07}/VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f", 451),
            Archive(f"{_VOC12}/VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd", 2_000),
        ),
    ),
    Entry("synthetic_shapes", "Synthetic shapes", "detection", size=(3, 128, 32)),
]
CATALOG = {entry.name: entry for entry in _ENTRIES}


def own_data(path: Path) -> Entry:
    """Describe a user's folder of images, CSV of images or scans, .npz or ultralytics data YAML."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder; set DATA to your data")
    label = path.resolve().name if path.is_dir() else path.stem
    suffix = path.suffix.lower()
    # Never a catalog name, whose recipes and published figures are not this data's.
    entry = Entry(f"{label} (own)" if label.lower() in CATALOG else label, label, path=path)
    if path.is_dir():
        return entry
    if suffix in (".csv", ".tsv"):
        return replace(entry, kind="volumes") if lists_scans(path) else entry
    if suffix in (".yaml", ".yml"):
        return replace(entry, kind="detection")
    if suffix != ".npz":
        raise UserError(f"{path}: give a folder of class folders (unpacked), a CSV, an .npz or a data YAML")
    shape = npz.headers(path)["train"]["images"].sample_shape
    if len(shape) == 2:
        return replace(entry, native_side=max(shape))
    return replace(entry, kind="volumes", native_shape=(shape[0], shape[1], shape[2]))


def holds_class_folders(folder: Path) -> bool:
    """Say whether `folder` is itself somebody's data set, rather than a place where data sets are kept."""
    inner = subfolders(folder) if folder.is_dir() else []
    return any(split_named(path.name) == "train" for path in inner) or sum(map(holds_images, inner)) >= 2


def holds_images(folder: Path) -> bool:
    return any(file.name.lower().endswith(IMAGE_SUFFIXES) for file in contents(folder, [])[1])


def check_outside(entry: Entry, folder: Path) -> None:
    """Refuse to write into `folder` if it lies among the user's class folders."""
    if entry.path and entry.path.is_dir() and folder.resolve().is_relative_to(entry.path.resolve()):
        raise UserError(
            f"{folder} lies inside your data, {entry.path}, into which nothing is written; "
            "set RESULTS, and CBM_CACHE if you use it, to a folder outside"
        )


def find_entry(name: str, data: Path) -> Entry:
    """Resolve an item of DATASETS: a known name, or a folder or file under DATA."""
    for entry in CATALOG.values():
        if _comparable_name(name) == _comparable_name(entry.name):
            return entry
    for path in (data / name, data / f"{name}.csv", data / f"{name}.yaml", data / f"{name}.npz"):
        if path.exists():
            return own_data(path)
    raise unknown("data set", name, CATALOG, "DATASETS")


def is_present(entry: Entry, data: Path) -> bool:
    """Say whether the set can be prepared without a download. Nothing is read or checked."""
    if not entry.archives and not entry.kaggle:
        return entry.path is None or entry.path.exists()
    packed = bool(entry.archives) and all(archive.path_in(data).is_file() for archive in entry.archives)
    return packed or present_folder(entry, data) is not None


def present_folder(entry: Entry, data: Path) -> Path | None:
    """Return the folder that has the set's name or its file. A mere class of pictures is not it."""
    if not data.is_dir():
        return None
    if entry.is_npz:
        folders = (data / name for name in (*entry.folders, ""))
        return next((folder for folder in folders if entry.archives[0].path_in(folder).is_file()), None)
    kaggle_name = entry.kaggle.split("/")[-1]
    names = {_comparable_name(name) for name in (entry.name, *entry.folders, kaggle_name) if name}
    for folder in [*subfolders(data), data]:
        has_the_name = _comparable_name(folder.resolve().name) in names
        if has_the_name and any(folder.iterdir()) and (subfolders(folder) or not holds_images(folder)):
            return folder
    return None


def find_folder(entry: Entry, data: Path) -> Path:
    """Return the folder of a known set under `data`, downloading it where its source allows."""
    if folder := present_folder(entry, data):
        return folder
    if holds_class_folders(data):
        raise UserError(
            f"{data} holds a data set of your own, so {entry.label} is not put there; "
            "set DATA to another folder, or leave DATASETS out to train on yours"
        )
    if not entry.archives:
        raise MissingInput(
            f"{entry.label} is not under {data}; download https://www.kaggle.com/datasets/{entry.kaggle} "
            f"by hand and unpack it into {data / entry.name}"
        )
    folder = data / entry.folders[0]
    if entry.is_npz:
        fetch(entry.archives[0], folder)
    else:
        install(entry.archives, folder)
    return folder


def prepare(entry: Entry, recipe: Recipe, resources: Resources, data: Path, cache: Path) -> Dataset:
    """Find, check and decode a classification set."""
    check_outside(entry, cache)
    check = Check(str(entry.path or entry.label), resources, as_distributed=not entry.path)
    dataset = Dataset(check.folder(source_of(entry, recipe, data, resources), cache, Dataset.describe))
    check_complete(entry, dataset, resources)
    return dataset


def count_samples(entry: Entry, recipe: Recipe, resources: Resources, data: Path) -> tuple[int, int]:
    """Return about how many training and test samples a present set has. Nothing is decoded or written."""
    listing = source_of(entry, recipe, data, resources).read()
    splits = [item.split for item in listing.items]
    drawn = round(listing.test_share * splits.count(""))
    return splits.count("train") + splits.count("") - drawn, splits.count("test") + drawn


def check_complete(entry: Entry, dataset: Checked, resources: Resources) -> None:
    """Warn of how a known set falls short; where complete data is required, refuse it."""
    found = len(dataset.classes), dataset.count("train") + dataset.count("validation"), dataset.count("test")
    parts = zip(("classes", "training samples", "test samples"), found, entry.size, strict=True)
    gaps = ", ".join(f"{has:,} of {needs:,} {what}" for what, has, needs in parts if needs and has != needs)
    if gaps and resources.complete_data:
        raise MissingInput(
            f"{entry.label} is incomplete ({gaps}); put the whole set under DATA, or use PROFILE=cpu"
        )
    if gaps:
        dataset.warnings.append(f"incomplete: {gaps}")


def source_of(entry: Entry, recipe: Recipe, data: Path, resources: Resources | None = None) -> Source:
    """List a classification set without decoding it."""
    resources = resources or Resources()
    side = entry.stored_side(recipe.side)
    form = VolumeForm(recipe.volume_shape, recipe.volume_fit, recipe.volume_spacing)
    if entry.is_npz:
        file = entry.path or entry.archives[0].path_in(find_folder(entry, data))
        return npz.npz_source(file, side, form, entry.classes)
    if entry.path and entry.path.is_file():
        return csv_source(entry.path, form if entry.kind == "volumes" else side, resources)
    if entry.path:
        return class_folders(entry.path, side, resources)
    if entry.name == "digits":
        return offline.digits()
    if entry.name == "synthetic_volumes":
        return offline.synthetic_volumes(form.shape)

    root = find_folder(entry, data)
    if entry.layout:
        inner = [folder for folder in subfolders(root) if folder.name in entry.folders]
        for folder in (root, *inner):
            if source := entry.layout(unwrap(folder), side, resources.encoding):
                return source
    return class_folders(root, side, share=entry.test_share)


def _comparable_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())
