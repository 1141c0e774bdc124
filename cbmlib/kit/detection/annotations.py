"""Finding a detection set's images and annotations: the VOCdevkit layout, and ultralytics' data YAML."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from cbmlib.kit.data import finding
from cbmlib.kit.data.finding import Found, find_listed, find_samples, ignored_note, located, unwrap
from cbmlib.kit.data.images import IMAGE_SUFFIXES, open_image
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.names import folded, split_named
from cbmlib.kit.data.source import Item, Listing, Source, check_class_count
from cbmlib.kit.detection.boxes import VOC_CLASSES, Box, read_voc_boxes, read_yolo_boxes
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.text import read_text, read_yaml

_UNSET = ("", "~", "null", "none")
BoxReader = Callable[[Path, int, int, Inspection], list[Box]]  # given the picture's width and height


@dataclass(kw_only=True)
class Annotations(Listing):
    root: str
    protocol: str = ""  # how the split departs from the usual one
    keypoints: int = 0  # the numbers after the box in each label row
    files: list[str] = field(default_factory=list)  # the images and their annotations

    def add(self, image: Path, annotation: Path, split: str, read_boxes: BoxReader, fault: str = "") -> None:
        """`fault` says why its labels cannot be trusted."""

        def load(inspection: Inspection) -> Image.Image:
            picture = open_image(image, inspection)
            try:
                inspection.boxes = read_boxes(annotation, *picture.size, inspection)
            except (ValueError, OSError) as error:
                reason = getattr(error, "strerror", None) or str(error).removeprefix(f"{annotation}: ")
                raise ValueError(f"{os.path.relpath(annotation, self.root)}: {reason}") from None
            if fault:
                raise ValueError(fault)
            return picture

        name = os.path.relpath(image, self.root)
        self.items.append(Item(name, 0, split, load, name))
        self.files += [str(image), str(annotation)]

    def as_source(self, yaml: Path | None) -> Source:
        files = self.otherwise.files if isinstance(self.otherwise, Annotations) else []
        return self.source(yaml or Path(self.root), map(Path, self.files + files), Path(self.root))


def voc_annotations(root: Path, encoding: str | None = None) -> Annotations:
    """List trainval of 2007 and 2012 with test of 2007; without that test set, train with val."""
    if not any(root.glob("VOC20*")):
        root = next(root.glob("*/VOC20*"), unwrap(root)).parent

    def lists(name: str, years: tuple[int, ...] = (2007, 2012)) -> list[Path]:
        paths = [root / f"VOC{year}/ImageSets/Main/{name}.txt" for year in years]
        return [path for path in paths if path.is_file()]

    found = Annotations(VOC_CLASSES, root=str(root), split_source="the lists in ImageSets/Main")
    splits = {"train": lists("trainval"), "test": lists("test", years=(2007,))}
    if not splits["test"]:
        splits = {"train": lists("train"), "test": lists("val")}
        found.protocol = "VOC 2007 test is absent, so the train lists are trained on and the val lists scored"
    if not all(splits.values()):
        raise UserError(f"{root}: no lists in VOC2007 or VOC2012/ImageSets/Main; unpack the archives there")
    for split, paths in splits.items():
        for path in paths:
            year = path.parents[2]
            for name in read_text(path, encoding, found.warnings).split():
                image, annotation = year / f"JPEGImages/{name}.jpg", year / f"Annotations/{name}.xml"
                found.add(image, annotation, split, partial(read_voc_boxes, encoding=encoding))
    return found


def yaml_annotations(path: Path, encoding: str | None = None) -> Annotations:
    """List a data YAML's train and val images. Its `download` entry is never looked at."""
    notes: list[str] = []
    typed = read_yaml(path, encoding, notes, as_typed=True)
    values = {key: value for key, value in typed.items() if value and folded(str(value)) not in _UNSET}
    classes = _class_names(path, values.get("names"), values.get("nc"))
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        notes.append(f"{len(repeated)} name(s) stand for more than one class, such as '{repeated[0]}'")
    base = str(values.get("path", "."))
    # A path of another machine stands for the folder of its name beside the YAML, or for the YAML's own.
    last = re.split(r"[/\\]", base)[-1] or base
    places = [located(path.parent, base), located(Path(), base), located(path.parent, last)]
    root = next(filter(os.path.isdir, places), path.parent)

    found = Annotations(classes, root=str(root.resolve()), warnings=notes)
    found.keypoints = _keypoint_values(path, values.get("kpt_shape"))
    _add_split(found, path, "train", values.get("train"), encoding)
    with_test = deepcopy(found) if "test" in values else None
    _add_split(found, path, "val", values.get("val") or values.get("validation"), encoding)
    if with_test:
        found.warnings.append("the YAML's test images are not used: runs are scored on val")
        with suppress(UserError):  # Exports often name a test folder that they do not hold.
            _add_split(with_test, path, "test", values["test"], encoding)
            with_test.protocol = "the YAML's val images are training images, so runs are scored on test"
            found.otherwise = with_test
    return found


def _add_split(found: Annotations, yaml: Path, key: str, entries: Any, encoding: str | None) -> None:
    """Add the images of the YAML's `key`."""
    if not entries:
        raise UserError(f"{yaml}: '{key}' is missing; name a folder of images or a .txt list")
    root, listed = Path(found.root), Found()
    for entry in entries if isinstance(entries, list) else [entries]:
        _add_files(listed, yaml, root, str(entry), encoding)
    if repeated := [image for image, count in Counter(listed.samples).items() if count > 1]:
        listed.notes.append(
            f"{len(repeated):,} images are listed twice in a split and used once, such as {repeated[0].name}"
        )
    labels_of = {image: _label_file(image) for image in listed.samples}
    # classes.txt and .cache files are the labelling tools' and ultralytics' own.
    unused = set(listed.others) - set(labels_of.values())
    listed.others = sorted(path for path in unused if path.name != "classes.txt" and path.suffix != ".cache")
    found.warnings += listed.notes + ignored_note(listed.others, root, "are no image, nor labels in use")
    found.dropped += listed.too_many_strays(key)
    found.left_out |= {os.path.relpath(file, root): finding.UNREADABLE_FORMATS for file in listed.strays()}

    faults = _label_faults(labels_of, listed.others, found.warnings)
    read = partial(read_yolo_boxes, classes=len(found.classes), encoding=encoding, keypoints=found.keypoints)
    for image, labels in labels_of.items():
        found.add(image, labels, "train" if key == "train" else "test", read, faults.get(image, ""))
    found.split_source = f"the YAML's train and {key}"


def _label_faults(labels_of: dict[Path, Path], unused: list[Path], warnings: list[str]) -> dict[Path, str]:
    """Find the images whose labels cannot be trusted. One with no label file is otherwise background."""
    faults = {}
    users = Counter(labels for labels in labels_of.values() if os.path.exists(labels))
    unlabelled = [image for image, labels in labels_of.items() if not users[labels]]
    for image, labels in labels_of.items():
        if users[labels] > 1:
            faults[image] = f"it shares {labels.name} with another image; rename one of them"

    unmatched = [path for path in unused if path.suffix.lower() == ".txt"]
    remedy = (
        "put its labels in a .txt of its name, beside it or under labels/ in place of images/, "
        "and leave that file empty for background"
    )
    if min(len(unlabelled), len(unmatched)) > finding.MOST_DROPPED * len(labels_of):
        reason = f"it has no label file, while {len(unmatched):,} match no image, such as {unmatched[0].name}"
        faults |= dict.fromkeys(unlabelled, f"{reason}; {remedy}")
    elif 2 * len(unlabelled) > len(labels_of):
        faults |= dict.fromkeys(unlabelled, f"like most images of its split, it has no label file; {remedy}")
    for image in unlabelled:
        for place in _label_places(image):
            misnamed = place.with_name(f"{image.name}{place.suffix}")
            if os.path.exists(misnamed):
                faults[image] = f"its label file {misnamed.name} matches no image; rename it {place.name}"

    if background := [image for image in unlabelled if image not in faults]:
        warnings.append(
            f"{len(background):,} images have no label file and are background, such as {background[0].name}"
        )
    return faults


def _class_names(path: Path, names: Any, count: Any) -> list[str]:
    stated = None if count is None else _whole_number(count)
    check_class_count(path, stated or 0)
    if isinstance(names, dict) and set(map(_whole_number, names)) == set(range(len(names))):
        names = [names[key] for key in sorted(names, key=lambda key: _whole_number(key) or 0)]
    elif names is None and stated:
        names = [f"class {index}" for index in range(stated)]
    if not isinstance(names, list) or (count is not None and stated != len(names)):
        raise UserError(f"{path}: 'names' should list the classes, numbered from 0, and agree with 'nc'")
    for index, name in enumerate(names):
        if not isinstance(name, str) or not name.strip():
            raise UserError(f"{path}: class {index} of 'names' is empty or not plain text; put it in quotes")
    return names


def _keypoint_values(path: Path, shape: Any) -> int:
    if shape is None:
        return 0
    sizes = [_whole_number(size) or 0 for size in shape] if isinstance(shape, list) else []
    if len(sizes) != 2 or not sizes[0] or sizes[1] not in (2, 3):
        raise UserError(f"{path}: 'kpt_shape' should read [keypoints, 2] or [keypoints, 3]")
    return math.prod(sizes)


def _whole_number(value: object) -> int | None:
    digits = re.fullmatch(r"\+?(\d{1,100})(\.0*)?", str(value).strip().replace("_", ""))
    return int(digits[1]) if digits else None


def _add_files(listed: Found, yaml: Path, root: Path, entry: str, encoding: str | None) -> None:
    """Add the images of a folder or a list. A folder's other files and its labels are added as others."""
    # Roboflow exports ../train/images for a folder beside the YAML, and Colab /content/data/train/images.
    parts = re.split(r"[/\\]", entry.rstrip("/\\"))
    fewest_kept = 1 if split_named(parts[-1]) or len(parts) == 2 else 2  # `images` alone could be any split.
    most_lost = max(0, len(parts) - fewest_kept) if re.match(r"[/\\]|\.\.|\w:", entry) else 0
    places = [located(root, "/".join(parts[lost:])) for lost in range(most_lost + 1)]
    source = next(filter(os.path.exists, places), None)
    if source is None:
        raise UserError(f"{yaml}: {places[0]} does not exist; put the data there (`download` is never run)")
    source = Path(os.path.normpath(source))
    if not source.is_dir():
        lines = [line.strip().strip('"') for line in read_text(source, encoding, listed.notes).split("\n")]
        lines = list(filter(None, lines))
        for line, some in zip(lines, find_listed(source.parent, lines, IMAGE_SUFFIXES), strict=True):
            image = some[0] if len(some) == 1 else located(source.parent, line)
            listed.samples.append(Path(os.path.normpath(image)))
        return
    label_folders = {place.parent for place in _label_places(source / "image")}
    for folder in filter(os.path.isdir, sorted(label_folders)):
        found = find_samples(folder, IMAGE_SUFFIXES if folder == source else ())
        listed.samples += found.samples
        listed.others += found.others
        listed.notes += found.notes


def _label_file(image: Path) -> Path:
    places = _label_places(image)
    return next(filter(os.path.exists, places), places[0])


def _label_places(image: Path) -> list[Path]:
    """Return where an image's labels may be: under `labels` in place of the last `images`, or beside it."""
    folders = list(image.parent.parts)
    places = [image.parent]
    if found := [place for place, name in enumerate(folders) if name.lower() == "images"]:
        before, after = folders[: found[-1]], folders[found[-1] + 1 :]
        places = [*(Path(*before, name, *after) for name in ("labels", "Labels")), *places]
    return [folder / f"{image.stem}{suffix}" for folder in places for suffix in (".txt", ".TXT")]
