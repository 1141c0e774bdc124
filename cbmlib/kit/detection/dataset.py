"""A checked detection set. Its index lies in the cache; the images stay where they are, unwritten."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cbmlib.kit.data.cache import INDEX, cached_folder
from cbmlib.kit.data.catalog import Entry, check_complete, find_folder
from cbmlib.kit.data.images import open_image, to_square
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.scale import Levels
from cbmlib.kit.data.soundness import left_out_text
from cbmlib.kit.data.source import stamp_of
from cbmlib.kit.data.subjects import finds_subjects_in_paths
from cbmlib.kit.detection.annotations import Annotations, voc_annotations, yaml_annotations
from cbmlib.kit.detection.boxes import Box
from cbmlib.kit.detection.checking import check_annotations
from cbmlib.kit.detection.shapes import draw_shapes
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import file_digest, write_text
from cbmlib.kit.support.settings import Recipe, Resources

_CROP_SIDE = 32


class Sample(NamedTuple):
    path: str
    width: int
    height: int
    boxes: list[Box]
    levels: Levels | None = None  # the set's scale for pictures of over 8 bits
    digest: str = ""  # the start of the file's hash when it was checked

    def picture(self) -> Image.Image:
        path = Path(self.path)
        if not path.is_file() or not file_digest(path).startswith(self.digest):
            raise UserError(f"{path} has changed since this run began; run the command again")
        return open_image(path, Inspection(self.levels or {}, lenient=True))


class DetectionSet:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = json.loads((folder / INDEX).read_bytes())
        self.fingerprint: str = index["fingerprint"]
        self.classes: list[str] = index["classes"]
        self.class_names = self.classes
        self.warnings: list[str] = index["warnings"]
        self.left_out: dict[str, int] = index["left_out"]  # as in `Dataset`
        self.differences: list[str] = index["differences"]  # as in `Dataset`
        self.protocol: str = index["protocol"]
        # For `reading.read_picture`.
        self.reading = {"kind": "images", "levels": index["levels"], "lenient": index["lenient"]}
        self._samples: dict[str, list[Sample]] = {"train": [], "test": []}
        for split, rows in index["samples"].items():
            for digest, stored_boxes, path, width, height in rows:
                boxes = [Box(label, tuple(corners), difficult) for label, corners, difficult in stored_boxes]
                self._samples[split].append(Sample(path, width, height, boxes, index["levels"], digest))

    def count(self, split: str) -> int:
        return len(self._samples[split])

    def summary(self) -> str:
        objects = sum(len(sample.boxes) for sample in self._samples["train"] + self._samples["test"])
        counts = f"{self.count('train'):,} train, {self.count('test'):,} test"
        return f"{len(self.classes)} classes, {counts}, {objects:,} objects{left_out_text(self.left_out)}"

    def split(self, name: str, recipe: Recipe) -> list[Sample]:
        """Return a split in the order of its content hashes, which makes any start of it a fair subset."""
        return self._samples[name][: recipe.train_images if name == "train" else recipe.test_images]

    def picture(self, sample: Sample) -> Image.Image:
        return sample.picture()

    def examples(self, side: int, count: int) -> np.ndarray:
        return np.stack([to_square(self.picture(sample), side) for sample in self._samples["train"][:count]])

    def mean_crops(self, recipe: Recipe) -> np.ndarray:
        """Return the mean picture of each class's objects; a class with none gets the mean of the rest."""
        sums = np.zeros((len(self.classes), _CROP_SIDE, _CROP_SIDE, 3))
        counts = np.zeros(len(self.classes))
        for sample in self.split("train", recipe):
            picture = self.picture(sample)
            width, height = picture.size
            for box in sample.boxes:
                region: Any = tuple(np.multiply(box.corners, (width, height, width, height)))
                sums[box.label] += np.asarray(picture.resize((_CROP_SIDE, _CROP_SIDE), box=region))
                counts[box.label] += 1
        sums[counts > 0] /= counts[counts > 0, None, None, None]
        sums[counts == 0] = sums[counts > 0].mean(0)
        return sums


def prepare_detection(
    entry: Entry, recipe: Recipe, resources: Resources, data: Path, cache: Path
) -> DetectionSet:
    """Find and check a detection set, naming every bad file at once."""
    if entry.path or entry.name == "voc":
        found = _annotations(entry, resources, data)
    else:
        found = yaml_annotations(cached_folder(cache, "shapes", 1, draw_shapes) / "shapes.yaml")
    as_distributed = entry.path is None
    by_subject = not as_distributed and finds_subjects_in_paths(resources)

    def build(folder: Path) -> None:
        name = str(entry.path or entry.label)
        index = check_annotations(found, name, resources.skip_unreadable, as_distributed, by_subject)
        write_text(folder / INDEX, json.dumps(index))

    stamp = [_stamp(found), resources.encoding, resources.skip_unreadable, as_distributed, by_subject]
    dataset = DetectionSet(cached_folder(cache, f"{found.root} {entry.name}", stamp, build))
    size = (len(dataset.classes), dataset.count("train"), dataset.count("test"))
    if shortfall := check_complete(entry, size, resources):
        dataset.warnings.append(shortfall)
    return dataset


def count_detection_samples(
    entry: Entry, recipe: Recipe, resources: Resources, data: Path
) -> tuple[int, int]:
    """Return how many training and test images are listed. None is read, and nothing is written."""
    if not entry.path:
        return entry.size[1], entry.size[2]
    splits = [file.split for file in _annotations(entry, resources, data).files]
    return splits.count("train"), splits.count("test")


def _annotations(entry: Entry, resources: Resources, data: Path) -> Annotations:
    if entry.path:
        return yaml_annotations(entry.path, resources.encoding)
    return voc_annotations(find_folder(entry, data).resolve(), resources.encoding)


def _stamp(found: Annotations) -> list[object]:
    """Return what changes whenever the listing or one of its files does."""
    return [
        stamp_of((file.image for file in found.files), found.root),
        stamp_of((file.annotation for file in found.files), found.root),
        [(file.split, file.fault) for file in found.files],
        [found.classes, found.keypoint_values, found.warnings, found.dropped, found.left_out],
        _stamp(found.with_test) if found.with_test else None,
    ]
