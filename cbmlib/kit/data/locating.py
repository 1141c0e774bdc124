"""Finding the files that a CSV lists, also where it leaves out their folder or their extension."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cbmlib.kit.data.source import is_clutter, located, split_named
from cbmlib.kit.support.errors import UserError

_DEEPEST = 3  # folders below the CSV


def find_listed(
    csv: Path,
    typed: Mapping[int, str],
    splits: Mapping[int, str],
    suffixes: tuple[str, ...],
    image_folder: str | None,
) -> dict[int, Path]:
    """Return the file of each row. One that is nowhere is returned as typed, to be named as missing."""
    base = located(csv.parent, image_folder) if image_folder else csv.parent
    if not base.is_dir():
        raise UserError(f"{base}: no such folder; image_folder starts where {csv.name} lies")
    files = {number: located(base, text) for number, text in typed.items()}
    absent = {number: file for number, file in files.items() if not os.path.isfile(file)}
    if not absent:
        return files

    in_place = files_by_name({file.parent for file in absent.values()}, suffixes)
    matches = {
        number: [other for other in in_place[file.name] if other.parent == file.parent]
        for number, file in absent.items()
    }
    not_found = [number for number in absent if not matches[number]]
    if 2 * len(not_found) > len(files):
        nearby = files_by_name(folders_near(base), suffixes)
        for number in not_found:
            inner = Path(typed[number].replace("\\", "/")).parent.parts
            matches[number] = [file for file in nearby[files[number].name] if _lies_in(file, inner)]
        if not image_folder and not any(matches.values()) and len(absent) == len(files):
            raise UserError(
                f"{csv}: none of its files, such as '{next(iter(typed.values()))}', is beside it or "
                'below, with or without an extension; name their folder with SET="image_folder=..."'
            )

    if any(len(some) > 1 for some in matches.values()):  # As with train_images/0.jpg and test_images/0.jpg.
        for number, some in matches.items():
            split = splits[number] or split_named(csv.stem) or "train"
            matches[number] = _of_split(some, split, base)
    for number, some in matches.items():
        if len(some) > 1:
            first, second = (os.path.relpath(file, csv.parent) for file in some[:2])
            raise UserError(
                f"{csv}, row {number}: '{typed[number]}' could be {first} or {second}; "
                'name the folder with SET="image_folder=...", or write the whole path'
            )
        if some:
            files[number] = some[0]
    return files


def folders_near(base: Path) -> Iterator[Path]:
    """Yield `base` and the folders not far below it."""
    for parent, folders, _ in os.walk(base, followlinks=True):
        yield Path(parent)
        is_deepest = len(Path(parent).relative_to(base).parts) == _DEEPEST
        folders[:] = [] if is_deepest else sorted(name for name in folders if not is_clutter(name))


def files_by_name(folders: Iterable[Path], suffixes: tuple[str, ...]) -> dict[str, list[Path]]:
    """Index the files of `folders` that have one of `suffixes`, by their name with it and without it."""
    index = defaultdict(list)
    for folder in folders:
        for file in sorted(folder.glob("*")):
            suffix = next(filter(file.name.lower().endswith, suffixes), "")
            if suffix and not is_clutter(file.name):
                index[file.name].append(file)
                index[file.name[: -len(suffix)]].append(file)
    return index


def _lies_in(file: Path, folders: tuple[str, ...]) -> bool:
    return not folders or file.parent.parts[-len(folders) :] == folders


def _of_split(files: list[Path], split: str, base: Path) -> list[Path]:
    """Drop the files whose folders are named after another split. Validation often lies with training."""
    fitting = {None, split, "train"} if split == "validation" else {None, split}
    return [
        file
        for file in files
        if all(split_named(folder) in fitting for folder in Path(os.path.relpath(file.parent, base)).parts)
    ]
