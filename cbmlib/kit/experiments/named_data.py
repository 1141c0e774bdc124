"""What DATA names: one data set, or a folder in which data sets are looked for and downloaded."""

from pathlib import Path

from cbmlib.kit.data.catalog import CATALOG, Entry, holds_images, is_present, present_folder
from cbmlib.kit.data.finding import subfolders, unwrap, walk
from cbmlib.kit.data.images import IMAGE_SUFFIXES
from cbmlib.kit.data.names import split_named

_LISTINGS = (".csv", ".tsv", ".yaml", ".yml", ".npz")
# Also formats that the kit cannot read: a folder of them is the user's data, and gets the error for it.
_SAMPLES = (*IMAGE_SUFFIXES, ".nii", ".nii.gz", ".npy", ".dcm", ".heic")


def is_a_data_set(path: Path, results: Path) -> bool:
    """Say whether `path` is itself data to train on."""
    if not path.is_dir():
        return path.is_file() or path.suffix.lower() in _LISTINGS
    if present := [entry for entry in CATALOG.values() if _lies_in(entry, path)]:
        return any(is_folder_of(entry, path) for entry in present)
    passed_over = [folder.resolve() for folder in (results, path / "weights") if folder != path]
    return any(
        file.name.lower().endswith(_SAMPLES)
        for folder, files in walk(path, [])
        if not any(
            up.is_relative_to(path.resolve()) and folder.resolve().is_relative_to(up) for up in passed_over
        )
        for file in files
    )


def is_folder_of(entry: Entry, path: Path) -> bool:
    """Say whether `path` is the very folder of a known data set. Its name alone does not make it so."""
    is_named = not entry.is_npz or path.resolve().name.lower() in entry.folders
    return is_named and _lies_in(entry, path) and present_folder(entry, path) == path


def _lies_in(entry: Entry, path: Path) -> bool:
    if not (entry.archives or entry.kaggle) or not is_present(entry, path):
        return False
    folder = present_folder(entry, path)
    if folder is None or entry.is_npz:  # Its own file is there.
        return True
    top = unwrap(folder)
    train = [inner for inner in subfolders(top) if split_named(inner.name) == "train" and subfolders(inner)]
    classes = subfolders(train[0] if train else top)
    is_a_part = bool(train) and folder != path  # A class of the user's would have no splits inside.
    return is_a_part or len(classes) == entry.size[0] or not any(map(holds_images, classes))
