"""Average precision at IoU 0.5 by the protocol of PASCAL VOC 2007."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torchvision.ops import box_iou

from cbmlib.kit.detection.boxes import Box

_LEAST_OVERLAP = 0.5


def average_precisions(
    detections: Sequence[np.ndarray], truths: Sequence[list[Box]], classes: int
) -> list[float | None]:
    """Return each class's 11-point AP, or None for a class with nothing to find.

    `detections` has an array for each image, with rows (class, confidence, left, top, right, bottom).
    A detection of a `difficult` object is neither right nor wrong, and missing one costs nothing.
    """
    outcomes: list[list[tuple[float, bool]]] = [[] for _ in range(classes)]
    wanted = np.zeros(classes, dtype=int)
    for found, boxes in zip(detections, truths, strict=True):
        for box in boxes:
            if not box.difficult:
                wanted[box.label] += 1
        for label, confidence, hit in _judged(found, boxes):
            outcomes[label].append((confidence, hit))
    return [
        _eleven_point(found, count) if count else None for found, count in zip(outcomes, wanted, strict=True)
    ]


def _judged(found: np.ndarray, boxes: list[Box]) -> Iterator[tuple[int, float, bool]]:
    """Yield the class and confidence of each detection in one image, and whether it is a hit."""
    overlaps = _overlaps(found, boxes)
    claimed = set()
    for row in np.argsort(-found[:, 1], kind="stable"):
        label, confidence = int(found[row, 0]), found[row, 1]
        if not boxes or overlaps[row].max() < _LEAST_OVERLAP:
            yield label, confidence, False
            continue
        nearest = int(overlaps[row].argmax())
        if not boxes[nearest].difficult:
            yield label, confidence, nearest not in claimed
            claimed.add(nearest)


def _overlaps(found: np.ndarray, boxes: list[Box]) -> np.ndarray:
    """Return the IoU of each detection with each true box of its class, and 0 with the others."""
    corners = torch.tensor([box.corners for box in boxes], dtype=torch.float64).reshape(-1, 4)
    overlaps = box_iou(torch.tensor(found[:, 2:]), corners).numpy()
    same_class = found[:, :1] == [box.label for box in boxes]
    return np.where(same_class, overlaps, 0.0)


def _eleven_point(outcomes: list[tuple[float, bool]], wanted: int) -> float:
    hits = np.cumsum([hit for _, hit in sorted(outcomes, key=lambda outcome: -outcome[0])])
    precision = hits / np.arange(1, len(hits) + 1)
    return float(np.mean([precision[10 * hits >= tenths * wanted].max(initial=0) for tenths in range(11)]))
