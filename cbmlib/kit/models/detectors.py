"""A kept YOLOv5 detector: building it, and the way from a picture to its boxes."""

import os

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

# Its import would look for a network, and make Pillow ask for a plug-in at every unreadable file.
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
_open = Image.open
try:
    from ultralytics.data.augment import LetterBox
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes
finally:
    Image.open = _open

LEAST_CONFIDENCE, MOST_OVERLAP = 0.25, 0.7


def build(name: str, classes: int) -> nn.Module:
    model: nn.Module = DetectionModel(f"{name}.yaml", nc=classes, verbose=False)
    return model


def letterbox(image: Image.Image, side: int) -> Tensor:
    """Return (3, side, side) in [0, 1]: the RGB picture in its own proportions, padded with grey."""
    return torch.from_numpy(LetterBox(new_shape=(side, side))(image=np.asarray(image))).movedim(-1, 0) / 255


def boxes(output: tuple[Tensor, ...], side: int, image: Image.Image) -> Tensor:
    """Return a row of left, top, right, bottom (in the picture's pixels), confidence and class a box."""
    # Its time limit drops boxes on a busy machine.
    found: Tensor = non_max_suppression(output, LEAST_CONFIDENCE, MOST_OVERLAP, max_time_img=60)[0].cpu()
    found[:, :4] = scale_boxes((side, side), found[:, :4], (image.height, image.width))
    return found
