"""A checked detection set. Its index lies in the cache; the images stay where they are, unwritten."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cbmlib.kit.data.cache import INDEX, cached_folder
from cbmlib.kit.data.catalog import Entry, check_complete, find_folder
from cbmlib.kit.data.images import open_image, to_square
from cbmlib.kit.data.source import stamp_of
from cbmlib.kit.detection.annotations import Annotations, Box, voc_annotations, yaml_annotations
from cbmlib.kit.detection.shapes import draw_shapes
from cbmlib.kit.support.errors import raise_problems
from cbmlib.kit.support.files import digest_of, file_digest, write_text
from cbmlib.kit.support.settings import Recipe, Resources

_CROP_SIDE = 32


class Sample(NamedTuple):
    path: str
    width: int
    height: int
    boxes: list[Box]


class DetectionSet:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = json.loads((folder / INDEX).read_bytes())
        self.fingerprint: str = index["fingerprint"]
        self.classes: list[str] = index["classes"]
        self.class_names = self.classes
        self.warnings: list[str] = index["warnings"]
        self.protocol: str = index["protocol"]
        self._samples = {
            split: [
                Sample(
                    path, width, height, [Box(label, tuple(corners), hard) for label, corners, hard in boxes]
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
        return open_image(Path(sample.path))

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
        found = voc_annotations(find_folder(entry, data).resolve())
    else:
        found = yaml_annotations(entry.path or cached_folder(cache, "shapes", 1, _draw) / "shapes.yaml")

    def build(folder: Path) -> None:
        write_text(
            folder / INDEX,
            json.dumps(_index(found, str(entry.path or entry.label), resources.skip_unreadable)),
        )

    files = stamp_of((path for file in found.files for path in (file.image, file.annotation)), found.root)
    stamp = [files, [file.split for file in found.files], found.classes, resources.skip_unreadable]
    dataset = DetectionSet(cached_folder(cache, f"{found.root} {entry.name}", stamp, build))
    if shortfall := check_complete(
        entry, (len(dataset.classes), dataset.count("train"), dataset.count("test")), resources
    ):
        dataset.warnings.append(shortfall)
    return dataset


def _draw(folder: Path) -> None:
    draw_shapes(folder)
    write_text(folder / INDEX, "{}")


def _index(found: Annotations, name: str, skip_unreadable: bool) -> dict[str, Any]:
    samples: dict[str, list[tuple[Any, ...]]] = {"train": [], "test": []}
    problems, warnings = [], list(found.warnings)
    for file in found.files:
        reading = file.image
        try:
            size = open_image(file.image).size
            reading = file.annotation
            samples[file.split].append(
                (file_digest(file.image)[:16], file.read_boxes(*size), str(file.image), *size)
            )
        except (ValueError, OSError) as error:
            reason = "the file is missing" if isinstance(error, FileNotFoundError) else error
            problems.append(f"{os.path.relpath(reading, found.root)}: {reason}")
    if skip_unreadable:
        problems, warnings = [], warnings + [f"skipped {problem}" for problem in problems]
    for split, rows in samples.items():
        rows.sort()
        if not problems and not any(not box.difficult for row in rows for box in row[1]):
            problems.append(
                f"the {split} images have no labelled object; check that the labels lie beside them"
            )
    raise_problems(name, problems)
    if shared := {row[0] for row in samples["train"]} & {row[0] for row in samples["test"]}:
        warnings.append(f"{len(shared)} held-out picture(s) also appear in the training set")
    content = {split: [row[:2] for row in rows] for split, rows in samples.items()}
    return {
        "fingerprint": digest_of([found.classes, content]),
        "classes": found.classes,
        "warnings": warnings,
        "protocol": found.protocol,
        "samples": samples,
    }
