"""A checked detection set. Its index lies in the cache; the images stay where they are, unwritten."""

import json
import os
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cbmlib.kit.data.cache import INDEX, cached_folder
from cbmlib.kit.data.catalog import Entry, check_complete, find_folder
from cbmlib.kit.data.images import open_image, to_square
from cbmlib.kit.data.inspection import FULL_RANGE, Inspection, Levels, common_levels, counted_notes
from cbmlib.kit.data.parallel import map_rows
from cbmlib.kit.data.source import refuse, stamp_of
from cbmlib.kit.detection.annotations import Annotated, Annotations, voc_annotations, yaml_annotations
from cbmlib.kit.detection.boxes import Box
from cbmlib.kit.detection.shapes import draw_shapes
from cbmlib.kit.support.files import digest_of, file_digest, write_text
from cbmlib.kit.support.settings import Recipe, Resources

_CROP_SIDE = 32


class Sample(NamedTuple):
    path: str
    width: int
    height: int
    boxes: list[Box]
    levels: Levels | None = None  # the set's scale for pictures of over 8 bits

    def picture(self) -> Image.Image:
        return open_image(Path(self.path), Inspection(self.levels or {}))


class DetectionSet:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = json.loads((folder / INDEX).read_bytes())
        self.fingerprint: str = index["fingerprint"]
        self.classes: list[str] = index["classes"]
        self.class_names = self.classes
        self.warnings: list[str] = index["warnings"]
        self.left_out: dict[str, int] = index.get("left_out", {})  # a phrase, and how many it holds for
        self.protocol: str = index["protocol"]
        self._samples = {
            split: [
                Sample(
                    path,
                    width,
                    height,
                    [Box(label, tuple(corners), hard) for label, corners, hard in boxes],
                    index.get("levels"),
                )
                for _, boxes, path, width, height in rows
            ]
            for split, rows in index["samples"].items()
        }

    def count(self, split: str) -> int:
        return len(self._samples[split])

    def summary(self) -> str:
        objects = sum(len(sample.boxes) for samples in self._samples.values() for sample in samples)
        counts = f"{self.count('train'):,} train, {self.count('test'):,} test"
        return f"{len(self.classes)} classes, {counts}, {objects:,} objects"

    def split(self, name: str, recipe: Recipe) -> list[Sample]:
        """Return a split in the order of its content hashes, which makes any start of it a fair subset."""
        return self._samples[name][: recipe.train_images if name == "train" else recipe.test_images]

    def picture(self, sample: Sample) -> Image.Image:
        return sample.picture()

    def examples(self, side: int, count: int) -> np.ndarray:
        return np.stack([to_square(self.picture(sample), side) for sample in self._samples["train"][:count]])

    def mean_crops(self, recipe: Recipe) -> np.ndarray:
        """Return the mean picture of each class's objects; a class with none gets the mean of the rest."""
        sums, counts = np.zeros((len(self.classes), _CROP_SIDE, _CROP_SIDE, 3)), np.zeros(len(self.classes))
        for sample in self.split("train", recipe):
            picture = self.picture(sample)
            for box in sample.boxes:
                region: Any = tuple(np.multiply(box.corners, picture.size * 2))
                sums[box.label] += np.asarray(picture.resize((_CROP_SIDE, _CROP_SIDE), box=region))
                counts[box.label] += 1
        sums[counts > 0] /= counts[counts > 0, None, None, None]
        sums[counts == 0] = sums[counts > 0].mean(0)
        return sums


def prepare_detection(
    entry: Entry, recipe: Recipe, resources: Resources, data: Path, cache: Path
) -> DetectionSet:
    """Find and check a detection set, naming every bad file at once."""
    if entry.name == "voc":
        found = voc_annotations(find_folder(entry, data).resolve(), resources.encoding)
    else:
        found = yaml_annotations(
            entry.path or cached_folder(cache, "shapes", 1, _draw) / "shapes.yaml", resources.encoding
        )

    def build(folder: Path) -> None:
        write_text(
            folder / INDEX,
            json.dumps(_index(found, str(entry.path or entry.label), resources.skip_unreadable)),
        )

    files = stamp_of((path for file in found.files for path in (file.image, file.annotation)), found.root)
    reading = [found.keypoint_values, resources.encoding, resources.skip_unreadable]
    stamp = [files, [file.split for file in found.files], found.classes, found.warnings, reading]
    dataset = DetectionSet(cached_folder(cache, f"{found.root} {entry.name}", stamp, build))
    if shortfall := check_complete(
        entry, (len(dataset.classes), dataset.count("train"), dataset.count("test")), resources
    ):
        dataset.warnings.append(shortfall)
    return dataset


def _draw(folder: Path) -> None:
    draw_shapes(folder)
    write_text(folder / INDEX, "{}")


class _Checked(NamedTuple):
    row: tuple[Any, ...] | None  # digest, boxes, path, width and height
    fault: str
    inspection: Inspection


def _check(file: Annotated, root: Path) -> _Checked:
    reading, inspection = file.image, Inspection()
    try:
        size, digest = open_image(file.image, inspection).size, file_digest(file.image)[:16]
        reading = file.annotation
        return _Checked((digest, file.read_boxes(*size, inspection), str(file.image), *size), "", inspection)
    except (ValueError, OSError) as error:
        reason = "the file is missing" if isinstance(error, FileNotFoundError) else str(error)
        return _Checked(
            None, f"{os.path.relpath(reading, root)}: {reason.removeprefix(f'{reading}: ')}", Inspection()
        )


def _index(found: Annotations, name: str, skip_unreadable: bool) -> dict[str, Any]:
    files, label = found.files, f"Checking {Path(name).name}"
    checked = map_rows(lambda row: _check(files[row], found.root), range(len(files)), label)
    samples = {
        split: sorted(
            one.row for file, one in zip(files, checked, strict=True) if one.row and file.split == split
        )
        for split in ("train", "test")
    }
    problems, warnings = [one.fault for one in checked if one.fault], list(found.warnings)
    if skip_unreadable:
        problems, warnings = [], warnings + [f"skipped {problem}" for problem in problems]
    for split, rows in samples.items():
        if not problems and not any(not box.difficult for row in rows for box in row[1]):
            problems.append(
                f"the {split} images have no labelled object; put each one's labels in a .txt of its name, "
                "beside it or under labels/ in place of images/"
            )
    refuse(name, problems, warnings)

    levels = common_levels(one.inspection.span for one in checked)
    names = [os.path.relpath(file.image, found.root) for file in files]
    warnings += counted_notes(names, [one.inspection for one in checked], levels) + _copies(samples)
    content = {split: [row[:2] for row in rows] for split, rows in samples.items()}
    # The digests are of files, so a scale of the set's own has to be named beside them.
    scales = [[kind, *scale] for kind, scale in levels.items() if scale != FULL_RANGE[kind]]
    return {
        "fingerprint": digest_of([found.classes, content, *scales]),
        "classes": found.classes,
        "warnings": warnings,
        "protocol": found.protocol,
        "levels": levels,
        "samples": samples,
    }


def _copies(samples: dict[str, list[tuple[Any, ...]]]) -> list[str]:
    """Count the same picture on both sides of the split, twice on one side, and with different boxes."""
    train, test = ({row[0]: row[2] for row in samples[split]} for split in ("train", "test"))
    versions = defaultdict(set)
    for digest, boxes, *_ in samples["train"] + samples["test"]:
        versions[digest].add(frozenset(boxes))
    paths = train | test
    kinds = {
        "held-out picture(s) also appear in the training set": [test[key] for key in test if key in train],
        "picture(s) have copies with other boxes": [paths[key] for key in paths if len(versions[key]) > 1],
        "picture(s) repeat another of their split, and count again": [
            row[2] for rows in samples.values() for before, row in pairwise(rows) if row[0] == before[0]
        ],
    }
    return [f"{len(some):,} {kind}, such as {Path(some[0]).name}" for kind, some in kinds.items() if some]
