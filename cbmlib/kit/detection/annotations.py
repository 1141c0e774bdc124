"""Detection annotations: the VOCdevkit layout, and ultralytics' data YAML with its label files."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from cbmlib.kit.data.folders import files_below, is_image, unwrap
from cbmlib.kit.data.source import folded
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.text import read_text, read_yaml

VOC_CLASSES = [
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
]
_SLACK = 0.01  # Exported boxes often overshoot the image by a rounding error.


class Box(NamedTuple):
    label: int
    corners: tuple[float, ...]  # left, top, right, bottom, as shares of the image
    difficult: bool = False


class Annotated(NamedTuple):
    image: Path
    annotation: Path
    split: str
    read_boxes: Callable[[int, int], list[Box]]  # given width and height; raises ValueError


@dataclass
class Annotations:
    root: Path
    classes: list[str]
    files: list[Annotated] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    protocol: str = ""  # how the split departs from the paper's


def voc_annotations(root: Path) -> Annotations:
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
            for name in read_text(path).split():
                image, annotation = (
                    path.parents[2] / f"JPEGImages/{name}.jpg",
                    path.parents[2] / f"Annotations/{name}.xml",
                )
                found.files.append(Annotated(image, annotation, split, partial(read_voc_boxes, annotation)))
    return found


def read_voc_boxes(path: Path, width: int, height: int) -> list[Box]:
    try:
        objects = ElementTree.fromstring(path.read_bytes()).findall("object")
    except ElementTree.ParseError as error:
        raise ValueError(f"malformed XML ({error}); restore it from the archive") from None
    boxes = []
    for number, node in enumerate(objects, 1):
        name = folded(node.findtext("name", ""))
        if name not in VOC_CLASSES:
            raise unknown("class", name, VOC_CLASSES, f"object {number}")
        try:
            left, top, right, bottom = (
                float(node.findtext(f"bndbox/{tag}", "")) for tag in ("xmin", "ymin", "xmax", "ymax")
            )
        except ValueError:
            raise ValueError(f"object {number} needs a bndbox with four numbers") from None
        # VOC counts pixels from 1, and includes both ends.
        corners = (max(left - 1, 0) / width, max(top - 1, 0) / height, right / width, bottom / height)
        difficult = node.findtext("difficult", "0").strip() == "1"
        boxes.append(Box(VOC_CLASSES.index(name), _checked(corners, f"object {number}"), difficult))
    return boxes


def yaml_annotations(path: Path) -> Annotations:
    """List a data YAML's train and val images. Its `download` entry is never looked at."""
    values = read_yaml(path)
    classes = _class_names(path, values.get("names"), values.get("nc"))
    base = str(values.get("path") or ".")
    root = next(filter(Path.is_dir, (path.parent / base, Path(base))), None)
    if root is None:
        raise UserError(
            f"{path}: path '{base}' is no folder; put the data there (a download block is never run)"
        )
    found = Annotations(root.resolve(), classes)
    for split, key in (("train", "train"), ("test", "val")):
        entries = values.get(key) or values.get("validation" if key == "val" else key)
        if not entries:
            raise UserError(f"{path}: '{key}' is missing; name a folder of images or a .txt list")
        for entry in entries if isinstance(entries, list) else [entries]:
            for image in _images(path, found.root, str(entry).replace("\\", "/")):
                before, folder, after = str(image).rpartition(f"{os.sep}images{os.sep}")
                labels = Path(f"{before}{os.sep}labels{os.sep}{after}" if folder else after).with_suffix(
                    ".txt"
                )
                found.files.append(
                    Annotated(image, labels, split, partial(read_yolo_boxes, labels, len(classes)))
                )
    if unlabelled := [file.image for file in found.files if not file.annotation.exists()]:
        found.warnings.append(
            f"{len(unlabelled)} images have no label file (background?), such as {unlabelled[0].name}"
        )
    return found


def read_yolo_boxes(path: Path, classes: int, width: int, height: int) -> list[Box]:
    boxes = []
    for number, line in enumerate(read_text(path).splitlines() if path.exists() else [], 1):
        if not line.strip():
            continue
        try:
            label, *values = map(float, line.split())
        except ValueError:
            values = []
        if len(values) == 4:
            x, y, across, down = values
            corners = (x - across / 2, y - down / 2, x + across / 2, y + down / 2)
        elif len(values) >= 6 and len(values) % 2 == 0:  # A polygon.
            corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
        else:
            raise ValueError(f"line {number} should read 'class x y width height', got '{line.strip()}'")
        if label not in range(classes):
            raise ValueError(
                f"line {number} has the unknown class {label:g}; the YAML names 0 to {classes - 1}"
            )
        boxes.append(Box(int(label), _checked(corners, f"line {number}")))
    return boxes


def _checked(corners: tuple[float, ...], where: str) -> tuple[float, ...]:
    left, top, right, bottom = corners
    if not (-_SLACK <= left < right <= 1 + _SLACK and -_SLACK <= top < bottom <= 1 + _SLACK):
        raise ValueError(f"{where} has a box that is empty or outside the image; correct or remove it")
    return tuple(round(min(max(value, 0), 1), 6) for value in corners)


def _class_names(path: Path, names: object, count: object) -> list[str]:
    if isinstance(names, dict) and {str(key) for key in names} == {str(i) for i in range(len(names))}:
        names = [names[key] for key in sorted(names, key=int)]
    elif names is None and str(count).isdigit():
        names = [f"class {index}" for index in range(int(str(count)))]
    if not isinstance(names, list) or not names or str(count) not in ("None", str(len(names))):
        raise UserError(f"{path}: 'names' should list the classes, numbered from 0, and agree with 'nc'")
    return [str(name) for name in names]


def _images(yaml: Path, root: Path, entry: str) -> list[Path]:
    # Roboflow exports ../train/images for a folder that lies beside the YAML.
    source = next(filter(Path.exists, (root / entry, root / entry.removeprefix("../"))), None)
    if source is None:
        raise UserError(
            f"{yaml}: {root / entry} does not exist; put the data there (a download block is never run)"
        )
    if source.is_dir():
        return [Path(os.path.normpath(file)) for file in files_below(source) if is_image(file)]
    lines = [line.strip().replace("\\", "/") for line in read_text(source).splitlines()]
    return [Path(os.path.normpath(source.parent / line)) for line in lines if line]
