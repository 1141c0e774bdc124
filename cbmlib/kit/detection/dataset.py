"""A checked detection set. Its index lies in the cache; the images stay where they are, unwritten."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cbmlib.kit.data.cache import cached_folder
from cbmlib.kit.data.catalog import Entry, check_complete, find_folder
from cbmlib.kit.data.checking import Check
from cbmlib.kit.data.dataset import Checked
from cbmlib.kit.data.images import open_image, to_square
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.scale import FULL_RANGE, Levels
from cbmlib.kit.detection.annotations import Annotations, voc_annotations, yaml_annotations
from cbmlib.kit.detection.boxes import Box
from cbmlib.kit.detection.shapes import draw_shapes
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import digest_of, file_digest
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


class DetectionSet(Checked):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.protocol: str = self._index["protocol"]
        self.warnings += [self.protocol] if self.protocol else []
        levels = self.reading["levels"]
        self._samples: dict[str, list[Sample]] = {"train": [], "test": []}
        for split, rows in self._index.pop("samples").items():
            for digest, stored_boxes, path, width, height in rows:
                boxes = [Box(label, tuple(corners), difficult) for label, corners, difficult in stored_boxes]
                self._samples[split].append(Sample(path, width, height, boxes, levels, digest))

    @staticmethod
    def describe(check: Check) -> dict[str, Any]:
        """Return this class's part of the index."""
        found, samples = check.listing, {}
        assert isinstance(found, Annotations)
        for split in ("train", "test"):
            paths = {s: os.path.normpath(os.path.join(found.root, s.item.name)) for s in check.kept(split)}
            # In the order of their content, so that the files' names change nothing.
            samples[split] = sorted(
                (file_digest(Path(path))[:16], s.inspection.boxes, path, *s.size) for s, path in paths.items()
            )
            if all(box.difficult for sample in paths for box in sample.inspection.boxes):
                check.stop_at(
                    f"the {split} images have no labelled object; put each one's labels in a .txt of its "
                    "name, beside it or under labels/ in place of images/"
                )
        content = {split: [row[:2] for row in rows] for split, rows in samples.items()}
        # The digests are of files, so a scale of the set's own has to be named beside them.
        scales = [[kind, *scale] for kind, scale in check.levels.items() if scale != FULL_RANGE[kind]]
        return {
            "fingerprint": digest_of([found.classes, content, *scales]),
            "reading": {"kind": "images", "levels": check.levels, "lenient": check.as_distributed},
            "protocol": found.protocol,
            "objects": sum(len(sample.inspection.boxes) for sample in check.kept()),
            "samples": samples,
        }

    def used_by(self, recipe: Recipe) -> tuple[int, int]:
        return len(self.split("train", recipe)), len(self.split("test", recipe))

    def split(self, name: str, recipe: Recipe) -> list[Sample]:
        """Return a split in the order of its content hashes, which makes any start of it a fair subset."""
        return self._samples[name][: recipe.train_images if name == "train" else recipe.test_images]

    def picture(self, sample: Sample) -> Image.Image:
        return sample.picture()

    def examples(self, side: int, count: int) -> np.ndarray:
        return np.stack([to_square(sample.picture(), side) for sample in self._samples["train"][:count]])

    def mean_crops(self, recipe: Recipe) -> np.ndarray:
        """Return the mean picture of each class's objects; a class with none gets the mean of the rest."""
        sums = np.zeros((len(self.classes), _CROP_SIDE, _CROP_SIDE, 3))
        counts = np.zeros(len(self.classes))
        for sample in self.split("train", recipe):
            picture = sample.picture()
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
    yaml = entry.path
    if entry.name == "synthetic_shapes":
        yaml = cached_folder(cache, "shapes", 1, draw_shapes) / "shapes.yaml"
    if yaml:
        found = yaml_annotations(yaml, resources.encoding)
    else:
        found = voc_annotations(find_folder(entry, data).resolve(), resources.encoding)
    check = Check(str(entry.path or entry.label), resources, as_distributed=not entry.path)
    dataset = DetectionSet(check.folder(found.as_source(yaml), cache, DetectionSet.describe))
    check_complete(entry, dataset, resources)
    return dataset


def count_detection_samples(
    entry: Entry, recipe: Recipe, resources: Resources, data: Path
) -> tuple[int, int]:
    """Return how many training and test images are listed. None is read, and nothing is written."""
    if not entry.path:
        return entry.size[1], entry.size[2]
    splits = [item.split for item in yaml_annotations(entry.path, resources.encoding).items]
    return splits.count("train"), splits.count("test")
