"""What DATA names: one data set, or a folder in which data sets are looked for and downloaded."""

import os
import re
from pathlib import Path

from cbmlib.kit.data.catalog import CATALOG, Entry, is_present
from cbmlib.kit.data.images import EXTENSIONS
from cbmlib.kit.data.source import is_clutter

_LISTINGS = (".csv", ".tsv", ".yaml", ".yml", ".npz")
# Also formats that the kit cannot read: a folder of them is the user's data, and gets the error for it.
_SAMPLES = (*EXTENSIONS, ".nii", ".nii.gz", ".npy", ".dcm", ".heic")


def is_a_data_set(path: Path, results: Path) -> bool:
    """Say whether `path` is itself data to train on."""
    if not path.is_dir():
        return path.is_file() or path.suffix.lower() in _LISTINGS
    stored_sets = [entry for entry in CATALOG.values() if entry.archives or entry.kaggle]
    present = [entry for entry in stored_sets if is_present(entry, path)]
    if present:
        return any(is_folder_of(entry, path) for entry in present)
    return _holds_samples(path, passing_over=(results, path / "weights"))


def is_folder_of(entry: Entry, path: Path) -> bool:
    """Say whether `path` is the very folder of a known data set."""
    names = [entry.name, *entry.folders, entry.kaggle.rpartition("/")[2]]
    return path.is_dir() and _letters(path.resolve().name) in [_letters(name) for name in names if name]


def _holds_samples(folder: Path, passing_over: tuple[Path, ...]) -> bool:
    seen = {path.resolve() for path in passing_over if path != folder}
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        if any(name.lower().endswith(_SAMPLES) and not is_clutter(name) for name in files):
            return True
        folders[:] = [name for name in folders if not is_clutter(name)]
    return False


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
