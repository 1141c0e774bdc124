"""YOLOv5 detectors: their pretrained weights, rebuilding a kept one, and the way from a picture to boxes."""

import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cbmlib.kit.models.checkpoints import Tensors, load_whole, read_tensors, unwrapped

# Its import would look for a network, and make Pillow ask for a plug-in at every unreadable file.
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
_open = Image.open
try:
    from ultralytics.data.augment import LetterBox
    from ultralytics.nn.tasks import DetectionModel, torch_safe_load
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes
finally:
    Image.open = _open

LEAST_CONFIDENCE = 0.25
MOST_OVERLAP = 0.7
_HEAD = "model.24."
_CLASS_LAYER = f"{_HEAD}cv3.0.2.weight"  # (classes, width, 1, 1)


def build(name: str, classes: int, tensors: Tensors | None = None) -> nn.Module:
    """Return a detector with random weights, in the shape of the one that any `tensors` come from."""
    model = DetectionModel(f"{name}.yaml", nc=classes, verbose=False)
    # Fine-tuning keeps the width of the pretrained class branch, which follows from its number of classes.
    if tensors and _CLASS_LAYER in tensors:
        width = tensors[_CLASS_LAYER].shape[1]
        if width != model.state_dict()[_CLASS_LAYER].shape[1]:
            model.load(DetectionModel(f"{name}.yaml", nc=width, verbose=False), verbose=False)
    detector: nn.Module = model
    return detector


def pretrained(name: str, path: Path) -> nn.Module:
    """Return the detector in an ultralytics checkpoint or a state dict, if all but its head is there."""
    saved = _saved_detector(path)
    tensors = read_tensors(path) if saved is None else saved.state_dict()
    with torch.random.fork_rng([]):
        tensors = unwrapped(tensors, build(name, classes=1).state_dict().keys(), path)
        classes = len(tensors[_CLASS_LAYER]) if _CLASS_LAYER in tensors else 1
        model = build(name, classes, tensors)
    load_whole(model, tensors, (_HEAD,), name, path)
    # The checkpoint's own model knows its class names, by which ultralytics carries classes over.
    return model if saved is None else saved


def _saved_detector(path: Path) -> nn.Module | None:
    """Return the model in a checkpoint that ultralytics wrote, and None for any other file."""
    try:
        checkpoint = torch_safe_load(str(path), safe_only=True)[0]
    except Exception:
        return None
    model = checkpoint.get("ema") or checkpoint.get("model")
    return model.float() if isinstance(model, nn.Module) else None


def letterbox(image: Image.Image, side: int) -> Tensor:
    """Return (3, side, side) in [0, 1]: the RGB picture in its own proportions, padded with grey."""
    return torch.from_numpy(LetterBox(new_shape=(side, side))(image=np.asarray(image))).movedim(-1, 0) / 255


def boxes(output: tuple[Tensor, ...], side: int, image: Image.Image) -> Tensor:
    """Return a row of left, top, right, bottom (in the picture's pixels), confidence and class a box."""
    # Its time limit drops boxes on a busy machine.
    found: Tensor = non_max_suppression(output, LEAST_CONFIDENCE, MOST_OVERLAP, max_time_img=60)[0].cpu()
    found[:, :4] = scale_boxes((side, side), found[:, :4], (image.height, image.width))
    return found
