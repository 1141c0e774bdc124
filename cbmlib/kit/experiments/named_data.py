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
    ours = [own for own in (results.resolve(), (path / "weights").resolve()) if path.resolve() in own.parents]
    filled = (folder for folder, files in walk(path, [], deepest=100) if any(map(_is_sample, files)))
    return any(not any(map(folder.resolve().is_relative_to, ours)) for folder in filled)


def _is_sample(file: Path) -> bool:
    return file.name.lower().endswith(_SAMPLES)


def is_folder_of(entry: Entry, path: Path) -> bool:
    """Say whether `path` is the very folder of a known data set. Its name alone does not make it so."""
    is_named = not entry.is_npz or path.resolve().name.lower() in entry.folders
    return is_named and _lies_in(entry, path) and present_folder(entry, path) == path


def _lies_in(entry: Entry, path: Path) -> bool:
    """Say whether `path` is or holds a folder with the set's name and its form."""
    if not (entry.archives or entry.kaggle) or not is_present(entry, path):
        return False
    folder = present_folder(entry, path)
    if folder is None or entry.is_npz:  # Its own file is there.
        return True
    top = unwrap(folder)
    train = [inner for inner in subfolders(top) if split_named(inner.name) == "train" and subfolders(inner)]
    classes = subfolders(train[0] if train else top)
    is_a_part = bool(train) and folder != path  # A class of the user's would have no splits inside.
    has_its_own_layout = bool(entry.archives) and not any(map(holds_images, classes))
    return is_a_part or has_its_own_layout or len(classes) == entry.size[0]
