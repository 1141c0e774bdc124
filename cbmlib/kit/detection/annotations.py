"""Finding a detection set's images and annotations: the VOCdevkit layout, and ultralytics' data YAML."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cbmlib.kit.data.folders import unwrap
from cbmlib.kit.data.images import is_image
from cbmlib.kit.data.source import check_class_count, folded, located
from cbmlib.kit.data.strays import MOST_DROPPED, ignored_note, strays, too_many_strays
from cbmlib.kit.data.walking import files_below
from cbmlib.kit.detection.boxes import VOC_CLASSES, Box, read_voc_boxes, read_yolo_boxes
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.text import read_text, read_yaml

_UNSET = ("", "~", "null", "none")


class Annotated(NamedTuple):
    image: Path
    annotation: Path
    split: str
    read_boxes: Callable[..., list[Box]]  # given width, height and an Inspection; raises ValueError
    fault: str = ""  # why its labels cannot be trusted


@dataclass
class Annotations:
    root: Path
    classes: list[str]
    files: list[Annotated] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # problems that skip_unreadable waives
    left_out: dict[str, int] = field(default_factory=dict)
    protocol: str = ""  # how the split departs from the usual one
    keypoint_values: int = 0  # after the box in each label row
    with_test: "Annotations | None" = None  # the same, scored on a YAML's test images in place of val


def voc_annotations(root: Path, encoding: str | None = None) -> Annotations:
    """List trainval of 2007 and 2012 with test of 2007; without that test set, train with val."""
    if not any(root.glob("VOC20*")):
        root = next(root.glob("*/VOC20*"), unwrap(root)).parent

    def lists(name: str, years: tuple[int, ...] = (2007, 2012)) -> list[Path]:
        paths = [root / f"VOC{year}/ImageSets/Main/{name}.txt" for year in years]
        return [path for path in paths if path.is_file()]

    found = Annotations(root, VOC_CLASSES)
    splits = {"train": lists("trainval"), "test": lists("test", years=(2007,))}
    if not splits["test"]:
        splits = {"train": lists("train"), "test": lists("val")}
        found.protocol = "VOC 2007 test is absent, so the train lists are trained on and the val lists scored"
    if not all(splits.values()):
        raise UserError(
            f"{root}: no image lists in VOC2007 or VOC2012/ImageSets/Main; unpack the archives there"
        )
    for split, paths in splits.items():
        for path in paths:
            year = path.parents[2]
            for name in read_text(path, encoding, found.warnings).split():
                image, annotation = year / f"JPEGImages/{name}.jpg", year / f"Annotations/{name}.xml"
                read = partial(read_voc_boxes, annotation, encoding=encoding)
                found.files.append(Annotated(image, annotation, split, read))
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
    root = next(filter(os.path.isdir, (located(path.parent, base), located(Path(), base))), None)
    if root is None:
        raise UserError(
            f"{path}: path '{base}' is no folder; put the data there (a download block is never run)"
        )

    empty = Annotations(root.resolve(), classes, warnings=notes)
    empty.keypoint_values = _keypoint_values(path, values.get("kpt_shape"))
    training = _with_split(empty, path, "train", values.get("train"), encoding)
    found = _with_split(training, path, "val", values.get("val") or values.get("validation"), encoding)
    if "test" in values:
        found.warnings.append("the YAML's test images are not used: runs are scored on val")
        with suppress(UserError):  # Exports often name a test folder that they do not hold.
            found.with_test = _with_split(training, path, "test", values["test"], encoding)
            found.with_test.protocol = "the YAML's val images are training images, so runs are scored on test"
    return found


def _with_split(before: Annotations, yaml: Path, key: str, entries: Any, encoding: str | None) -> Annotations:
    """Return a copy of `before` that also has the images of the YAML's `key`."""
    if not entries:
        raise UserError(f"{yaml}: '{key}' is missing; name a folder of images or a .txt list")
    found = replace(before, warnings=list(before.warnings))
    listed: list[Path] = []
    others: list[Path] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        listed += _images(yaml, found, str(entry), encoding, others)
    if repeated := [image for image, count in Counter(listed).items() if count > 1]:
        found.warnings.append(
            f"{len(repeated):,} images are listed twice in a split and used once, such as {repeated[0].name}"
        )

    labels_of = {image: _label_file(image) for image in listed}
    in_use = set(labels_of.values())
    # classes.txt and .cache files are the labelling tools' and ultralytics' own.
    unused = sorted(
        path for path in set(others) - in_use if path.name != "classes.txt" and path.suffix != ".cache"
    )
    found.warnings += ignored_note(unused, found.root, "are neither an image nor the labels in use of one")
    found.dropped = before.dropped + too_many_strays(key, unused, list(labels_of))
    if unused and (unread := strays(unused, labels_of)):
        found.left_out = before.left_out | {f"{key} files in formats that cannot be read": len(unread)}

    faults = _label_faults(labels_of, unused, found.warnings)
    split = "train" if key == "train" else "test"
    read = partial(read_yolo_boxes, encoding=encoding, keypoint_values=found.keypoint_values)
    found.files = before.files + [
        Annotated(image, labels, split, partial(read, labels, len(found.classes)), faults.get(image, ""))
        for image, labels in labels_of.items()
    ]
    return found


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
    if min(len(unlabelled), len(unmatched)) > MOST_DROPPED * len(labels_of):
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
    if isinstance(names, (list, dict)):
        check_class_count(path, len(names))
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


def _images(
    yaml: Path, found: Annotations, entry: str, encoding: str | None, others: list[Path]
) -> list[Path]:
    """Return the images of a folder or a list. A folder's other files, and its labels, go into `others`."""
    # Roboflow exports ../train/images for a folder that lies beside the YAML.
    places = [located(found.root, spelling) for spelling in (entry, re.sub(r"^\.\.[/\\]", "", entry))]
    source = next(filter(os.path.exists, places), None)
    if source is None:
        raise UserError(
            f"{yaml}: {places[0]} does not exist; put the data there (a download block is never run)"
        )
    source = Path(os.path.normpath(source))
    if not source.is_dir():
        lines = [line.strip().strip('"') for line in read_text(source, encoding, found.warnings).split("\n")]
        return [Path(os.path.normpath(located(source.parent, line))) for line in lines if line]
    files = files_below(source, found.warnings)
    others += [file for file in files if not is_image(file)]
    label_folders = {place.parent for place in _label_places(source / "image")}
    for folder in sorted(label_folders):
        if folder != source and folder.is_dir():
            others += files_below(folder, found.warnings)
    return list(filter(is_image, files))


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
