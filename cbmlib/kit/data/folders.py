"""Folders of class folders, as people really have them."""

import os
import unicodedata
from functools import partial
from pathlib import Path

from cbmlib.kit.data.images import EXTENSIONS, read_square
from cbmlib.kit.data.source import Item, Listing, Source, folded, is_clutter, split_named, stamp_of
from cbmlib.kit.support.errors import UserError


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(e.path) for e in entries if e.is_dir() and not is_clutter(e.name))


def files_below(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        base = Path(parent)
        found += [base / name for name in sorted(names) if not is_clutter(name)]
    return found


def is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS


def unwrap(folder: Path) -> Path:
    """Step through the lone folders that archives wrap their content in."""
    while len(inner := subfolders(folder)) == 1 and subfolders(inner[0]):
        folder = inner[0]
    return folder


def class_folders(root: Path, side: int, test_share: float = 0.2) -> Source:
    """List `root/[split/]class/**/image`. Problems are collected, not raised."""
    if not root.is_dir():
        raise UserError(f"{root}: no such folder; set DATA to a folder of class folders")
    listing = Listing([], [], test_share=test_share)
    splits = _split_folders(unwrap(root), listing)
    known = subfolders(splits.get("train") or splits[""])
    names = {folded(folder.name): unicodedata.normalize("NFC", folder.name).strip() for folder in known}
    labels = {name: label for label, name in enumerate(sorted(names))}
    listing.classes = [names[name] for name in labels]
    if len(names) < len(known):
        listing.problems.append("two class folders differ only in letter case or spaces; merge them")
    if len(names) < 2:
        found = f"a single class, '{known[0].name}'" if known else "no class folders"
        listing.problems.append(f"{found}; classification needs a folder for each of at least two classes")

    paths: list[Path] = []
    ignored: list[Path] = []
    for split, parent in splits.items():
        ignored += [path for path in parent.iterdir() if is_image(path) and not is_clutter(path.name)]
        before = len(paths)
        for folder in subfolders(parent):
            files, shown = files_below(folder), folder.relative_to(root).as_posix()
            images = [path for path in files if is_image(path)]
            ignored += [path for path in files if not is_image(path)]
            if not images and split in ("train", ""):
                listing.problems.append(f"{shown}: an empty class; add images or remove the folder")
            elif images and folded(folder.name) not in labels:
                listing.problems.append(f"{shown}: a {split} class unknown in training; rename or remove it")
            elif images:
                label, skip = labels[folded(folder.name)], len(folder.parts)
                paths += images
                listing.items += [
                    Item(
                        "/".join([shown, *path.parts[skip:]]), label, split, partial(read_square, path, side)
                    )
                    for path in images
                ]
        if len(paths) == before and split not in ("train", ""):
            listing.problems.append(f"{parent.name}: no images of the training classes; fill or remove it")
    if ignored:
        listing.warnings.append(
            f"{len(ignored)} files are not images in a class folder and are ignored, "
            f"such as {ignored[0].relative_to(root)}"
        )
    stamp = [stamp_of(paths, root), listing.classes, listing.problems, listing.warnings, test_share]
    return Source(f"{root.resolve()} {side}", stamp, lambda: listing)


def _split_folders(top: Path, listing: Listing) -> dict[str, Path]:
    """Return the folder of each split; "" where there is no test set and we are to draw one."""
    found: dict[str, Path] = {}
    others = []
    for folder in subfolders(top):
        split = split_named(folder.name)
        if split is None:
            others.append(folder.name)
        elif split in found:
            listing.problems.append(
                f"{found[split].name} and {folder.name} are both {split} folders; keep one"
            )
        else:
            inner = subfolders(folder)
            found[split] = inner[0] if len(inner) == 1 and split_named(inner[0].name) == split else folder
    # Beside car and bus, a folder of images called train is a class.
    if "train" not in found or (others and not subfolders(found["train"])):
        for folder in found.values():
            if subfolders(folder):
                listing.problems.append(f"{folder.name}: a split with no train folder beside it; add one")
        return {"": top}
    if others:
        listing.warnings.append(f"folders beside the splits are ignored: {', '.join(others)}")
    for split in ("test", "validation"):
        if split in found and not subfolders(found[split]):
            listing.warnings.append(f"{found.pop(split).name} has no class folders and is ignored")
    if "test" not in found and "validation" in found:
        found["test"] = found.pop("validation")
    return found if "test" in found else {"": found["train"]}
