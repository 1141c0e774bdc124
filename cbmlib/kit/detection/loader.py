"""Our checked samples as ultralytics' data set: no file is written, and every draw is seeded."""

import math
import random
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader
from ultralytics.data import YOLODataset

from cbmlib.kit.detection.dataset import Sample
from cbmlib.kit.training.streams import stream_generator, stream_seed


class SampleDataset(YOLODataset):
    def __init__(self, samples: list[Sample], seed: int, **arguments: Any) -> None:
        self.samples, self.seed = samples, seed
        self.epoch = 0
        self._by_path = {sample.path: sample for sample in samples}  # ultralytics may reorder them.
        super().__init__(img_path="", **arguments)
        # Mosaic would pick among the images loaded last, which a resumed run cannot know.
        self.buffer = range(len(samples))

    def get_img_files(self, img_path: str) -> list[str]:
        return [sample.path for sample in self.samples]

    def get_labels(self) -> list[dict[str, Any]]:
        return [_label(sample) for sample in self.samples]

    def load_image(
        self, index: int, *_: Any, **__: Any
    ) -> tuple[np.ndarray, tuple[int, ...], tuple[int, ...]]:
        pixels = cv2.cvtColor(np.asarray(self._by_path[self.im_files[index]].picture()), cv2.COLOR_RGB2BGR)
        height, width = pixels.shape[:2]
        scale = self.imgsz / max(height, width)
        size = [min(math.ceil(side * scale), self.imgsz) for side in (width, height)]
        resized = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
        return resized, (height, width), resized.shape[:2]

    def __getitem__(self, index: int) -> Any:
        seed = stream_seed(self.seed, self.epoch, f"augmentation {index}")
        random.seed(seed)
        np.random.seed(seed % 2**32)
        return super().__getitem__(index)


class EpochOrder:
    def __init__(self, dataset: SampleDataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset.samples)

    def __iter__(self) -> Iterator[int]:
        generator = stream_generator(self.dataset.seed, self.dataset.epoch, "order")
        return iter(torch.randperm(len(self), generator=generator).tolist())


class EpochLoader(DataLoader[Any]):
    """Starts its workers anew each epoch, so that they see which epoch it is."""

    def __init__(self, dataset: SampleDataset, batch_size: int, workers: int, training: bool) -> None:
        count = len(dataset.samples)
        super().__init__(
            dataset,
            batch_size,
            sampler=EpochOrder(dataset) if training else None,
            num_workers=workers,
            collate_fn=dataset.collate_fn,
            pin_memory=workers > 0,
            drop_last=training and count > 1 and count % batch_size == 1,
        )

    def reset(self) -> None:
        """ultralytics calls this to restart persistent workers, of which there are none."""


def _label(sample: Sample) -> dict[str, Any]:
    # As in ultralytics' own conversion of VOC, difficult objects are left out.
    boxes = [box for box in sample.boxes if not box.difficult]
    corners = np.array([box.corners for box in boxes], dtype=np.float32).reshape(-1, 4)
    return {
        "im_file": sample.path,
        "shape": (sample.height, sample.width),
        "cls": np.array([box.label for box in boxes], dtype=np.float32).reshape(-1, 1),
        "bboxes": np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]),
        "segments": [],
        "keypoints": None,
        "normalized": True,
        "bbox_format": "xywh",
    }
