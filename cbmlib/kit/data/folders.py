"""Folders of class folders, as people really have them."""

import unicodedata
from collections import Counter
from functools import partial
from pathlib import Path

from cbmlib.kit.data.images import EXTENSIONS, read_square
from cbmlib.kit.data.source import Item, Listing, Source, check_class_count, folded, split_named, stamp_of
from cbmlib.kit.data.walking import files_below, files_in, subfolders
from cbmlib.kit.support.errors import UserError


def is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS


def unwrap(folder: Path) -> Path:
    """Step through the lone folders that archives wrap their content in."""
    while len(inner := subfolders(folder)) == 1 and subfolders(inner[0]):
        folder = inner[0]
    return folder


def ignored_note(paths: list[Path], root: Path, reason: str) -> list[str]:
    """Return a warning that counts `paths` by their format, if there are any."""
    if not paths:
        return []
    formats = Counter(path.suffix.lower() or "without suffix" for path in paths).most_common(5)
    counts = ", ".join(f"{count:,} {suffix}" for suffix, count in formats)
    example = paths[0].relative_to(root) if paths[0].is_relative_to(root) else paths[0]
    return [f"{len(paths):,} files {reason} and are ignored ({counts}), such as {example}"]


def class_folders(root: Path, side: int, test_share: float = 0.2) -> Source:
    """List `root/[split/]class/**/image`. Problems are collected, not raised."""
    if not root.is_dir():
        raise UserError(f"{root}: no such folder; set DATA to a folder of class folders")
    listing = Listing([], [], test_share=test_share)
    splits = _split_folders(unwrap(root), listing)
    labels = _classes(root, subfolders(splits.get("train") or splits[""]), listing)

    paths: list[Path] = []
    around = {above for parent in splits.values() for above in (parent, *parent.parents)}
    loose = [path for above in sorted(around) if above.is_relative_to(root) for path in files_in(above)]
    ignored = list(filter(is_image, loose))
    for split, parent in splits.items():
        before = len(paths)
        for folder in subfolders(parent, listing.warnings):
            shown = folder.relative_to(root).as_posix()
            images: list[Path] = []
            for path in files_below(folder, listing.warnings):
                (images if is_image(path) else ignored).append(path)
            if not images and split in ("train", ""):
                listing.problems.append(f"{shown}: an empty class; add images or remove the folder")
            elif images and folded(folder.name) not in labels:
                listing.problems.append(f"{shown}: a {split} class unknown in training; rename or remove it")
            elif images:
                label, skip = labels[folded(folder.name)], len(folder.parts)
                paths += images
                for path in images:
                    name, load = "/".join([shown, *path.parts[skip:]]), partial(read_square, path, side)
                    listing.items.append(Item(name, label, split, load, inspects=True))
        if len(paths) == before and split not in ("train", ""):
            listing.problems.append(f"{parent.name}: no images of the training classes; fill or remove it")
    listing.warnings += ignored_note(ignored, root, "are not images in a class folder")
    stamp = [stamp_of(paths, root), listing.classes, listing.problems, listing.warnings, test_share]
    return Source(f"{root.resolve()} {side}", stamp, lambda: listing)


def _classes(root: Path, folders: list[Path], listing: Listing) -> dict[str, int]:
    """Name the listing's classes, and return their labels by folded name."""
    check_class_count(root, len(folders))
    names = {folded(folder.name): unicodedata.normalize("NFC", folder.name).strip() for folder in folders}
    listing.classes = [names[name] for name in sorted(names)]
    if len(names) < len(folders):
        listing.problems.append("two class folders differ only in letter case or spaces; merge them")
    if len(names) < 2:
        found = f"a single class, '{folders[0].name}'" if folders else "no class folders"
        listing.problems.append(
            f"{found}; classification needs a folder for each of at least two classes, or a CSV of labels"
        )
    return {name: label for label, name in enumerate(sorted(names))}


def _split_folders(top: Path, listing: Listing) -> dict[str, Path]:
    """Return the folder of each split; "" where there is no test set and we are to draw one."""
    found: dict[str, Path] = {}
    others = []
    for folder in subfolders(top, listing.warnings):
        split = split_named(folder.name)
        if split is None:
            others.append(folder)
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
        counts = ", ".join(f"{folder.name} ({_image_count(folder)})" for folder in others)
        listing.warnings.append(f"folders beside the splits are ignored: {counts}")

    found["train"] = unwrap(found["train"]) if _wraps_classes(found["train"]) else found["train"]
    classes = {folded(folder.name) for folder in subfolders(found["train"])}
    unlabelled = []
    for split in [split for split in ("test", "validation") if split in found]:
        if len(inner := subfolders(found[split])) > 1 or (inner and folded(inner[0].name) in classes):
            continue
        if inner and classes & {folded(folder.name) for folder in subfolders(inner[0])}:
            found[split] = inner[0]
        else:
            unlabelled.append(found.pop(split))
    if "test" not in found and "validation" in found:
        found["test"] = found.pop("validation")
    scored = found["test"].relative_to(top).parts[0] if "test" in found else "a part of the training set"
    listing.warnings += [
        f"{folder.relative_to(top).parts[0]} has no labels ({_image_count(folder)} in no class folder) "
        f"and is ignored; runs are scored on {scored}"
        for folder in unlabelled
    ]
    return found if "test" in found else {"": found["train"]}


def _wraps_classes(split: Path) -> bool:
    """As in train/images/<class>."""
    return [folded(folder.name) for folder in subfolders(split)] in (["images"], ["data"])


def _image_count(folder: Path) -> str:
    return f"{sum(map(is_image, files_below(folder))):,} images"
