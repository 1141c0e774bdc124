"""Folders of class folders, as people really have them."""

import unicodedata
from functools import partial
from pathlib import Path

from cbmlib.kit.data.images import is_image, read_square
from cbmlib.kit.data.source import Item, Listing, Source, check_class_count, folded, split_named
from cbmlib.kit.data.strays import ignored_note, strays, too_many_strays
from cbmlib.kit.data.subjects import subjects_in_paths, subjects_in_two_splits
from cbmlib.kit.data.walking import BROKEN_LINK, files_below, files_in, subfolders
from cbmlib.kit.support.errors import UserError


def unwrap(folder: Path) -> Path:
    """Step through the lone folders that archives wrap their content in."""
    inner = subfolders(folder)
    if len(inner) == 1 and subfolders(inner[0]):
        return unwrap(inner[0])
    return folder


def class_folders(root: Path, side: int, test_share: float = 0.2, by_subject: bool = False) -> Source:
    """List `root/[split/]class/**/image`. Problems are collected, not raised.

    With `by_subject`, the images whose paths name one subject stay in one split.
    """
    if not root.is_dir():
        raise UserError(f"{root}: no such folder; set DATA to a folder of class folders")
    listing = Listing([], [], test_share=test_share)
    splits = _split_folders(unwrap(root), listing)
    labels = _classes(root, subfolders(splits.get("train") or splits[""]), listing)

    images: list[Path] = []
    other_files: list[Path] = []
    for split, parent in splits.items():
        count_before = len(images)
        for folder in subfolders(parent, listing.warnings):
            shown = folder.relative_to(root).as_posix()
            files = files_below(folder, listing.warnings)
            found = [file for file in files if is_image(file)]
            others = [file for file in files if not is_image(file)]
            listing.dropped += too_many_strays(shown, others, found)
            other_files += others
            if not found and split in ("train", ""):
                listing.problems.append(f"{shown}: an empty class; add images or remove the folder")
            elif found and folded(folder.name) not in labels:
                listing.problems.append(f"{shown}: a {split} class unknown in training; rename or remove it")
            elif found:
                images += found
                for file in found:
                    name = "/".join([shown, *file.parts[len(folder.parts) :]])
                    load = partial(read_square, file, side)
                    listing.items.append(Item(name, labels[folded(folder.name)], split, load, inspects=True))
        if len(images) == count_before and split not in ("train", ""):
            listing.problems.append(f"{parent.name}: no images of the training classes; fill or remove it")

    _count_what_is_ignored(root, _loose_images(root, splits), other_files, images, listing)
    if by_subject:
        _add_subjects(listing)
    return Source(f"{root.resolve()} {side}", listing.stamp(images, root), lambda: listing)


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


def _loose_images(root: Path, splits: dict[str, Path]) -> list[Path]:
    """Return the images that lie beside the class folders or above them."""
    around = set(splits.values())
    for folder in splits.values():
        around.update(above for above in folder.parents if above.is_relative_to(root))
    return [file for folder in sorted(around) for file in files_in(folder) if is_image(file)]


def _count_what_is_ignored(
    root: Path, loose: list[Path], other_files: list[Path], images: list[Path], listing: Listing
) -> None:
    broken_links = [warning for warning in listing.warnings if warning.endswith(BROKEN_LINK)]
    listing.dropped += [f"{link}; a class or a split may be missing, so mend it" for link in broken_links]
    listing.warnings += ignored_note(loose + other_files, root, "are not images in a class folder")
    if loose:
        listing.left_out["images in no class folder"] = len(loose)
    if images and len(loose) > len(images):
        listing.dropped.append(
            f"most images lie in no class folder, such as {loose[0].relative_to(root)}; "
            "move each into its class's folder, or list them in a CSV"
        )
    if other_files and (unread := strays(other_files, images)):
        listing.left_out["files in formats that cannot be read"] = len(unread)


def _add_subjects(listing: Listing) -> None:
    names = [item.name for item in listing.items]
    subjects = subjects_in_paths(names)
    if not any(subjects):
        return
    splits = [item.split for item in listing.items]
    listing.problems += subjects_in_two_splits(subjects, splits, names, from_paths=True)
    listing.differences.append("files whose paths name one subject stay in one split")
    listing.items = [
        item._replace(subject=subject) for item, subject in zip(listing.items, subjects, strict=True)
    ]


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
            is_doubled = len(inner) == 1 and split_named(inner[0].name) == split  # As in train/train/.
            found[split] = inner[0] if is_doubled else folder
    # Beside car and bus, a folder of images called train is a class.
    if "train" not in found or (others and not subfolders(found["train"])):
        for folder in found.values():
            if subfolders(folder):
                listing.problems.append(f"{folder.name}: a split with no train folder beside it; add one")
        return {"": top}
    if others:
        counts = {folder.name: _image_count(folder) for folder in others}
        named = ", ".join(f"{name} ({count:,} images)" for name, count in counts.items())
        listing.warnings.append(f"folders beside the splits are ignored: {named}")
        if any(counts.values()):
            listing.left_out["images in folders beside the splits"] = sum(counts.values())
    return _labelled_splits(top, found, listing)


def _labelled_splits(top: Path, found: dict[str, Path], listing: Listing) -> dict[str, Path]:
    """Step down to each split's class folders, and drop a split that has none."""
    if _class_names(found["train"]) in ({"images"}, {"data"}):  # As in train/images/<class>.
        found["train"] = unwrap(found["train"])
    classes = _class_names(found["train"])
    unlabelled = []
    for split in ("test", "validation"):
        if split not in found:
            continue
        inner = subfolders(found[split])
        if len(inner) > 1 or classes & _class_names(found[split]):
            continue
        if inner and classes & _class_names(inner[0]):
            found[split] = inner[0]
        else:
            unlabelled.append(found.pop(split))
    if "test" not in found and "validation" in found:
        found["test"] = found.pop("validation")

    scored = found["test"].relative_to(top).parts[0] if "test" in found else "a part of the training set"
    for folder in unlabelled:
        listing.warnings.append(
            f"{folder.relative_to(top).parts[0]} has no labels ({_image_count(folder):,} images in no class "
            f"folder) and is ignored; runs are scored on {scored}"
        )
    return found if "test" in found else {"": found["train"]}


def _class_names(split: Path) -> set[str]:
    return {folded(folder.name) for folder in subfolders(split)}


def _image_count(folder: Path) -> int:
    return sum(map(is_image, files_below(folder)))
