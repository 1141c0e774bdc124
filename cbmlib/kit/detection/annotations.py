"""Finding a detection set's images and annotations: the VOCdevkit layout, and ultralytics' data YAML."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cbmlib.kit.data.folders import ignored_note, is_image, unwrap
from cbmlib.kit.data.source import check_class_count, folded, located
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


@dataclass
class Annotations:
    root: Path
    classes: list[str]
    files: list[Annotated] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    protocol: str = ""  # how the split departs from the paper's
    keypoint_values: int = 0  # after the box in each label row


def voc_annotations(root: Path, encoding: str | None = None) -> Annotations:
    """List trainval of 2007 and 2012 with test of 2007; without that test set, train with val."""
    if not any(root.glob("VOC20*")):
        root = next(root.glob("*/VOC20*"), unwrap(root)).parent

    def lists(name: str) -> list[Path]:
        return [
            path for year in (2007, 2012) if (path := root / f"VOC{year}/ImageSets/Main/{name}.txt").is_file()
        ]

    found = Annotations(root, VOC_CLASSES)
    splits = {
        "train": lists("trainval"),
        "test": [path for path in lists("test") if "VOC2007" in path.parts[-4]],
    }
    if not splits["test"]:
        splits = {"train": lists("train"), "test": lists("val")}
        found.protocol = "VOC 2007 test is absent, so the train lists are trained on and the val lists scored"
        found.warnings.append(found.protocol)
    if not all(splits.values()):
        raise UserError(
            f"{root}: no image lists in VOC2007 or VOC2012/ImageSets/Main; unpack the archives there"
        )
    for split, paths in splits.items():
        for path in paths:
            year = path.parents[2]
            for name in filter(None, map(str.strip, read_text(path, encoding, found.warnings).split("\n"))):
                image, annotation = year / f"JPEGImages/{name}.jpg", year / f"Annotations/{name}.xml"
                read = partial(read_voc_boxes, annotation, encoding=encoding)
                found.files.append(Annotated(image, annotation, split, read))
    _drop_repeats(found)
    return found


def yaml_annotations(path: Path, encoding: str | None = None) -> Annotations:
    """List a data YAML's train and val images. Its `download` entry is never looked at."""
    notes: list[str] = []
    typed = read_yaml(path, encoding, notes, as_typed=True)
    values = {key: value for key, value in typed.items() if value and folded(str(value)) not in _UNSET}
    classes = _class_names(path, values.get("names"), values.get("nc"))
    base = str(values.get("path", "."))
    root = next(filter(os.path.isdir, (located(path.parent, base), located(Path(), base))), None)
    if root is None:
        raise UserError(
            f"{path}: path '{base}' is no folder; put the data there (a download block is never run)"
        )
    found = Annotations(root.resolve(), classes, warnings=notes)
    found.keypoint_values = _keypoint_values(path, values.get("kpt_shape"))
    others: list[Path] = []
    for split, key in (("train", "train"), ("test", "val")):
        entries = values.get(key) or values.get("validation" if key == "val" else key)
        if not entries:
            raise UserError(f"{path}: '{key}' is missing; name a folder of images or a .txt list")
        for entry in entries if isinstance(entries, list) else [entries]:
            for image in _images(path, found, str(entry), encoding, others):
                labels = next(filter(os.path.exists, places := _label_places(image)), places[0])
                read = partial(
                    read_yolo_boxes,
                    labels,
                    len(classes),
                    encoding=encoding,
                    keypoint_values=found.keypoint_values,
                )
                found.files.append(Annotated(image, labels, split, read))
    _drop_repeats(found)
    _count_unmatched(found, others)
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        found.warnings.append(
            f"{len(repeated)} name(s) stand for more than one class, such as '{repeated[0]}'"
        )
    if "test" in values:
        found.warnings.append("the YAML's test images are not used: runs are scored on val")
    return found


def _class_names(path: Path, names: Any, count: Any) -> list[str]:
    stated = None if count is None else _whole_number(count)
    check_class_count(path, max(stated or 0, len(names) if isinstance(names, (list, dict)) else 0))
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
    sizes = [_whole_number(size) or 0 for size in shape] if isinstance(shape, list) else []
    if shape is not None and (len(sizes) != 2 or not sizes[0] or sizes[1] not in (2, 3)):
        raise UserError(f"{path}: 'kpt_shape' should read [keypoints, 2] or [keypoints, 3]")
    return math.prod(sizes) if sizes else 0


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
    for folder in {place.parent for place in _label_places(source / "image")} - {source}:
        others += files_below(folder, found.warnings) if folder.is_dir() else []
    return list(filter(is_image, files))


def _label_places(image: Path) -> list[Path]:
    """Return where an image's labels may be: under `labels` in place of the last `images`, or beside it."""
    folders = list(image.parent.parts)
    places = [image.parent]
    if found := [place for place, name in enumerate(folders) if name.lower() == "images"]:
        before, after = folders[: found[-1]], folders[found[-1] + 1 :]
        places = [*(Path(*before, name, *after) for name in ("labels", "Labels")), *places]
    return [folder / f"{image.stem}{suffix}" for folder in places for suffix in (".txt", ".TXT")]


def _drop_repeats(found: Annotations) -> None:
    counts = Counter((file.image, file.split) for file in found.files)
    if repeated := [image for (image, _), count in counts.items() if count > 1]:
        found.files = list({(file.image, file.split): file for file in found.files}.values())
        found.warnings.append(
            f"{len(repeated):,} images are listed twice in a split and used once, such as {repeated[0].name}"
        )


def _count_unmatched(found: Annotations, others: list[Path]) -> None:
    images = {file.image: file.annotation for file in found.files}
    users = Counter(filter(os.path.exists, images.values()))
    kinds = {
        "images have no label file (background?)": [
            image for image, labels in images.items() if not users[labels]
        ],
        "images share their label file with another": [
            image for image, labels in images.items() if users[labels] > 1
        ],
    }
    found.warnings += [
        f"{len(some):,} {kind}, such as {some[0].name}" for kind, some in kinds.items() if some
    ]
    # classes.txt and .cache files are the labelling tools' and ultralytics' own.
    unused = {
        path
        for path in others
        if path not in users and path.name != "classes.txt" and path.suffix != ".cache"
    }
    found.warnings += ignored_note(
        sorted(unused), found.root, "are neither an image nor the labels in use of one"
    )
