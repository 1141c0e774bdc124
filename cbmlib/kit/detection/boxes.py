"""Boxes, and the files that hold those of one image: VOC's XML and ultralytics' label rows."""

import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.names import folded
from cbmlib.kit.support.errors import unknown
from cbmlib.kit.support.spreadsheets import number_in
from cbmlib.kit.support.text import read_text

VOC_CLASSES = [
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
]
_SLACK = 0.01  # Exported boxes often overshoot the image by a rounding error.
# EXIF orientations
_SIDEWAYS = (5, 6, 7, 8)
_MIRRORED_ACROSS = (2, 3, 6, 7)
_MIRRORED_DOWN = (3, 4, 7, 8)


class Box(NamedTuple):
    label: int
    corners: tuple[float, ...]  # left, top, right, bottom, as shares of the upright image
    difficult: bool = False


def read_voc_boxes(
    path: Path, width: int, height: int, inspection: Inspection, encoding: str | None
) -> list[Box]:
    """`width` and `height` are those of the upright picture, and `inspection` says how it was turned."""
    path.stat()  # A missing file is an OSError, as a missing picture is.
    try:
        root = ElementTree.fromstring(_text(path, encoding, inspection).lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"malformed XML ({error}); restore it from the archive") from None
    across, down, turn = _frame(root, width, height, inspection)
    boxes = []
    for number, node in enumerate(root.findall("object"), 1):
        name = folded(node.findtext("name", ""))
        if name not in VOC_CLASSES:
            raise unknown("class", name, VOC_CLASSES, f"object {number}")
        edges = _numbers([node.findtext(f"bndbox/{tag}", "") for tag in ("xmin", "ymin", "xmax", "ymax")])
        if not edges:
            raise ValueError(f"object {number} needs a bndbox with four numbers")
        left, top, right, bottom = edges
        # VOC counts pixels from 1, and includes both ends.
        corners = (max(left - 1, 0) / across, max(top - 1, 0) / down, right / across, bottom / down)
        difficult = folded(node.findtext("difficult", "0")) in ("1", "true")
        boxes.append(
            Box(VOC_CLASSES.index(name), _checked(_turned(corners, turn), f"object {number}"), difficult)
        )
    return _distinct(boxes, inspection)


def read_yolo_boxes(
    path: Path,
    width: int,
    height: int,
    inspection: Inspection,
    classes: int,
    encoding: str | None,
    keypoints: int,
) -> list[Box]:
    """Read rows of a class and then a box, a polygon, or a box with `keypoints` more numbers."""
    text = _text(path, encoding, inspection) if path.exists() else ""
    boxes = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        numbers = _numbers(_cells(line))
        values = numbers[1:]
        if len(values) in (4, 4 + keypoints):
            x, y, across, down = values[:4]
            corners = (x - across / 2, y - down / 2, x + across / 2, y + down / 2)
        elif len(values) >= 6 and len(values) % 2 == 0 and not keypoints:
            corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
            inspection.notes.append("have rows read as polygons (for keypoints, give kpt_shape in the YAML)")
        else:
            more = f" and the {keypoints} numbers of kpt_shape" if keypoints else ""
            hint = "; for keypoints, give kpt_shape in the YAML" if len(values) > 5 and not more else ""
            raise ValueError(
                f"line {number} should read 'class x y width height'{more}, got '{line.strip()[:80]}'{hint}"
            )
        label = numbers[0]
        if not (label.is_integer() and 0 <= label < classes):
            raise ValueError(
                f"line {number} has the unknown class {label:g}; the YAML names 0 to {classes - 1}"
            )
        boxes.append(Box(int(label), _checked(corners, f"line {number}")))
    return _distinct(boxes, inspection)


def _cells(line: str) -> list[str]:
    line = line.strip()
    if not re.search(r"[\s;]", line):
        return line.strip(",").split(",")
    # Between spaces or semicolons, a comma within a number is a decimal comma.
    return re.split(r"[,;]*\s[\s,;]*|;", line.strip(" \t,;"))


def _text(path: Path, encoding: str | None, inspection: Inspection) -> str:
    guesses: list[str] = []
    text = read_text(path, encoding, guesses)
    if guesses:
        inspection.notes.append("have annotations whose encoding was guessed")
    return text


def _numbers(cells: list[str]) -> list[float]:
    """Return nothing unless every cell is a finite number."""
    numbers = []
    for cell in cells:
        number = number_in(cell)
        if number is None or not math.isfinite(number):
            return []
        numbers.append(number)
    return numbers


def _frame(
    root: ElementTree.Element, width: int, height: int, inspection: Inspection
) -> tuple[float, float, int]:
    """Return the size of the picture that the boxes were drawn on, and the turn that it still lacks."""
    stated = _numbers([root.findtext(f"size/{side}", "") for side in ("width", "height")])
    has_size = bool(stated) and min(stated) > 0
    across, down = stated if has_size else (width, height)
    upright = math.isclose(across / down, width / height, rel_tol=_SLACK)
    sideways = math.isclose(across / down, height / width, rel_tol=_SLACK)
    is_turned_sideways = inspection.orientation in _SIDEWAYS
    turn = inspection.orientation if is_turned_sideways and sideways and not upright else 1
    if not upright and turn == 1:
        raise ValueError(
            f"it is for a picture of {across:g}x{down:g}, but the picture has {width}x{height}; "
            "correct its size, or restore the picture"
        )
    size_tells_the_turn = has_size and is_turned_sideways and upright != sideways
    if inspection.orientation != 1 and not size_tells_the_turn:
        inspection.notes.append(
            "are turned by EXIF, and their boxes are taken as drawn on the turned picture"
        )
    if sorted((across, down)) != sorted((width, height)):
        inspection.notes.append("have another size than their annotation states, so their boxes are scaled")
    return across, down, turn


def _turned(corners: tuple[float, ...], orientation: int) -> tuple[float, ...]:
    left, top, right, bottom = corners
    if orientation in _SIDEWAYS:
        left, top, right, bottom = top, left, bottom, right
    if orientation in _MIRRORED_ACROSS:
        left, right = 1 - right, 1 - left
    if orientation in _MIRRORED_DOWN:
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom


def _checked(corners: tuple[float, ...], where: str) -> tuple[float, ...]:
    left, top, right, bottom = corners
    if not (-_SLACK <= left < right <= 1 + _SLACK and -_SLACK <= top < bottom <= 1 + _SLACK):
        raise ValueError(f"{where} has a box that is empty or outside the image; correct or remove it")
    return tuple(round(min(max(value, 0), 1), 6) for value in corners)


def _distinct(boxes: list[Box], inspection: Inspection) -> list[Box]:
    """Keep a repeated box once: its second copy could never be found, and would lower every score."""
    distinct = list(dict.fromkeys(boxes))
    if len(distinct) < len(boxes):
        inspection.notes.append("repeat a box, which is kept once")
    if len({box.corners for box in distinct}) < len(distinct):
        inspection.notes.append("give one box two different labels, and both are kept")
    return distinct
