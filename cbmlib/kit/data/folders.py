"""Folders of class folders, as people really have them.

A folder is known by its way from the top, such as ("train", "cat"). The part that names a split is taken out
of each way, and so are wrappers and sources. What then comes first is the class.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cbmlib.kit.data.finding import BROKEN_LINK, UNREADABLE_FORMATS, Found, find_samples, ignored_note, unwrap
from cbmlib.kit.data.images import IMAGE_SUFFIXES, open_image
from cbmlib.kit.data.names import NONE, folded, some_of, split_named, words_in
from cbmlib.kit.data.source import Item, Listing, Source
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.settings import Resources

TOP = "top"  # the value of label_column which says that the top folders are the classes
_BESIDE = "beside"  # in place of a split, for a folder that lies beside the splits
_HOLD_A_CLASS = {"image", "images", "img", "imgs"}  # As in cat/images and cat/masks.
_AS_CLASSES = f'SET="label_column={TOP}"'

Way = tuple[str, ...]


class Place(NamedTuple):
    split: str
    way: Way
    split_folder: str = ""


def class_folders(root: Path, side: int, resources: Resources | None = None, share: float = 0.2) -> Source:
    """List `root/[split/]class/**/image`. Problems are collected, but a question is raised at once."""
    found, top = find_samples(root, IMAGE_SUFFIXES), unwrap(root)
    listing = Listing(form=side, test_share=share, warnings=found.notes)
    links = [note for note in found.notes if note.endswith(BROKEN_LINK)]
    listing.dropped += [f"{link}; a class or a split may be missing, so mend it" for link in links]
    ways = {folder: folder.parts[len(top.parts) :] for folder in found.folders}
    places = _places(root, ways, {image.parent for image in found.samples}, resources or Resources())
    by_class: dict[Place, Found] = defaultdict(Found)
    found_in = {folder: by_class[place._replace(way=place.way[:1])] for folder, place in places.items()}
    for folder in found.folders:
        found_in[folder].folders.append(folder)
    for file in found.samples:
        found_in[file.parent].samples.append(file)
    for file in found.others:
        found_in[file.parent].others.append(file)
    _fill(listing, root, by_class)
    return listing.source(root, found.samples, root)


def _places(root: Path, ways: dict[Path, Way], filled: set[Path], resources: Resources) -> dict[Path, Place]:
    """Return each folder's split, and its way from the class on. `filled` are the folders with images."""
    chosen, top_are_classes = folded(resources.split_column or ""), resources.label_column == TOP
    names = {name for way in ways.values() for name in way}
    if chosen not in ("", NONE, *map(folded, names)):
        raise unknown("folder", resources.split_column, [*names, NONE], f"{root}: split_column")
    places = _by_split(ways, chosen)
    first = defaultdict(set)  # by split, the folders in it that lead to images; "" for the split's own
    for folder in filled:
        first[places[folder].split].add("".join(places[folder].way[:1]))
    is_scored, scored = (
        bool(first["validation"] | first["test"]),
        (first["validation"] | first["test"]) - {""},
    )
    training, unmarked = first["train"] - {""}, first[""] - {""}
    # Images right in `test` may be a class, or a split without labels. `train` beside `bus` is a class.
    splits = {place.split_folder for folder, place in places.items() if folder in filled and not place.way}
    is_doubtful = is_scored and (not unmarked or any(len(words_in(name)) == 1 for name in splits - {"train"}))

    if training and (is_scored or not unmarked or (chosen and not top_are_classes)):
        for folder, (split, way, _) in places.items():
            if way and not split:
                is_a_source = not is_scored and not training.isdisjoint(way[1:2])
                places[folder] = Place("train", way[1:]) if is_a_source else Place(_BESIDE, way)
    elif len(scored & unmarked) > 1 or (scored and chosen):  # As in cat, dog, test/cat and test/dog.
        places = {folder: place._replace(split=place.split or "train") for folder, place in places.items()}
    elif top_are_classes or (training | scored <= unmarked and not is_doubtful):
        places = {folder: Place("", way) for folder, way in ways.items()}
    elif training:
        raise _question(root, sorted(unmarked), training, "folders lie beside the training set of", False)
    else:
        folders = some_of(sorted({place.split_folder for place in places.values()} - {""}))
        raise UserError(
            f"{root}: {folders} may be splits, but there are no class folders in a training folder; give "
            f"each split a folder for each class, or a CSV of labels. If they are classes, {_AS_CLASSES}"
        )

    _unwrap_splits(places)
    if len({place.way[1] for place in places.values() if place.way[1:]}) == 1:  # As in site_a/images/cat.
        places = {folder: p._replace(way=p.way[:1] + p.way[2:]) for folder, p in places.items()}
    while not top_are_classes and (sources := _sources(places.values())):
        if not chosen:
            classes = set().union(*sources.values())
            raise _question(root, list(sources), classes, "these folders hold", is_scored)
        places |= {f: p._replace(way=p.way[1:]) for f, p in places.items() if p.way and p.way[0] in sources}
    return places


def _by_split(ways: dict[Path, Way], chosen: str) -> dict[Path, Place]:
    """Take the first name of a split out of each way. Beside `test`, `test_old` is not one."""
    fewest_words: dict[tuple[Way, str], int] = {}
    for way in sorted(filter(None, ways.values()), key=lambda way: len(words_in(way[-1]))):
        fewest_words.setdefault((way[:-1], split_named(way[-1])), len(words_in(way[-1])))
    places = {}
    for folder, way in ways.items():
        places[folder] = Place("", way)
        for depth, name in enumerate(way):
            split = split_named(name)
            if folded(name) == chosen != NONE:
                split = "test"
            elif not split or len(words_in(name)) > fewest_words[way[:depth], split]:
                continue
            places[folder] = Place(split, way[:depth] + way[depth + 1 :], name)
            break
    return places


def _unwrap_splits(places: dict[Path, Place]) -> None:
    """Step through each split's lone folder, as in train/images/cat and test/test/cat."""
    classes: set[str] = set()
    for split in ("train", "validation", "test"):
        while inner := {folder: p for folder, p in places.items() if p.split == split and p.way}:
            firsts = {folded(place.way[0]) for place in inner.values()}
            if len(firsts) > 1 or firsts <= classes or not any(place.way[1:] for place in inner.values()):
                classes = classes or firsts
                break
            places |= {folder: place._replace(way=place.way[1:]) for folder, place in inner.items()}


def _sources(places: Iterable[Place]) -> dict[str, set[str]]:
    """Return the top folders that repeat each other's subfolders, or hold the other top folders."""
    inner: dict[str, set[str]] = defaultdict(set)
    for split, way, _ in places:
        if way and split in ("train", ""):
            inner[way[0]].update(map(folded, way[1:2]))
    counts = Counter([*map(folded, inner), *(name for names in inner.values() for name in names)])
    shared = {folder: {name for name in names if counts[name] > 1} for folder, names in inner.items()}
    if not any(len(shared[f]) >= max(2, len(inner[f]) / 2) and not shared[f] & _HOLD_A_CLASS for f in inner):
        return {}
    return {folder: names for folder, names in shared.items() if names and counts[folded(folder)] == 1}


def _question(root: Path, folders: list[str], classes: set[str], how: str, is_scored: bool) -> UserError:
    readings = [
        f'the inner folders are the classes, and this is the test set: SET="split_column={folders[-1]}"',
        f'the inner folders are the classes, and the outer ones are no splits: SET="split_column={NONE}"',
        f"the outer folders are the classes: {_AS_CLASSES}",
    ]
    problem = f"{root}: {how} {some_of(sorted(classes))}: {some_of(folders)}. Say which reading is right:"
    return UserError("\n  ".join([problem, *readings[is_scored:]]))


def _fill(listing: Listing, root: Path, by_class: dict[Place, Found]) -> None:
    """Make items of the images in class folders, and count all else."""

    def name_of(path: Path) -> str:
        return "/".join(path.parts[len(root.parts) :])

    spellings = {place.way[0] for place in by_class if place.way and place.split in ("train", "")}
    trained = {folded(name): unicodedata.normalize("NFC", name).strip() for name in sorted(spellings)}
    if len(trained) < len(spellings):
        listing.problems.append("two class folders differ only in letter case or spaces; merge them")
    labels = {name: label for label, name in enumerate(sorted(trained))}
    reasons = {_BESIDE: "images in folders beside the splits"}
    for split in ("validation", "test"):  # As a competition hands it out: test/*.png, or test/unknown/*.png.
        names = {folded(place.way[0]) for place in by_class if place.way and place.split == split}
        if len(names) < 2 and names.isdisjoint(trained):
            reasons[split] = f"{split} images without labels"

    loose, others, split_folders = [], [], set()
    for (split, way, split_folder), found in by_class.items():
        if split in reasons:
            listing.left_out |= dict.fromkeys(map(name_of, found.samples), reasons[split])
        elif not way:
            loose += found.samples
        elif found.samples:
            label = labels.setdefault(folded(way[0]), len(labels))  # A new one is refused by the check.
            for file, name in zip(found.samples, map(name_of, found.samples), strict=True):
                listing.items.append(Item(name, label, split, partial(open_image, file), name))
            listing.dropped += found.too_many_strays(name_of(found.folders[0]))
            listing.left_out |= dict.fromkeys(map(name_of, found.strays()), UNREADABLE_FORMATS)
            others += found.others
            split_folders.add(split_folder)
        elif split in ("train", ""):
            listing.problems.append(f"{name_of(found.folders[0])}: an empty class; fill or remove it")

    listing.classes = [trained.get(name, name) for name in labels]
    listing.split_source = f"the folders {some_of(sorted(split_folders - {''}))}"
    listing.split_source += " and the rest" if "" in split_folders else ""
    listing.settle_splits()
    listing.left_out |= dict.fromkeys(map(name_of, loose), "images in no class folder")
    listing.warnings += ignored_note(loose + others, root, "are not images in a class folder")
    if 0 < len(listing.items) < len(loose):
        listing.dropped.append(f"most images lie in no class folder, as {name_of(loose[0])} does; move them")
