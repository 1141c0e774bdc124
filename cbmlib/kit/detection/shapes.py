"""Synthetic detection data for the offline profiles: discs, squares and triangles on noise."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cbmlib.kit.support.files import write_text

_CLASSES = ("disc", "square", "triangle")
_COUNTS = {"train": 128, "val": 32}
_SIDE = 128


def draw_shapes(folder: Path) -> None:
    """Write the images, their labels and `shapes.yaml`, in ultralytics' layout."""
    random = np.random.default_rng(0)
    for split, count in _COUNTS.items():
        (folder / "images" / split).mkdir(parents=True)
        (folder / "labels" / split).mkdir(parents=True)
        for index in range(count):
            image = Image.fromarray(random.integers(30, 90, (_SIDE, _SIDE, 3), dtype=np.uint8))
            # Each shape has a quarter of the image to itself, so none hides another.
            quarters = random.permutation(4)[: random.integers(1, 4)]
            lines = [_draw_one(ImageDraw.Draw(image), int(quarter), random) for quarter in quarters]
            image.save(folder / "images" / split / f"{index:03d}.png")
            (folder / "labels" / split / f"{index:03d}.txt").write_text("\n".join(lines))
    write_text(
        folder / "shapes.yaml", f"train: images/train\nval: images/val\nnames: [{', '.join(_CLASSES)}]\n"
    )


def _draw_one(canvas: ImageDraw.ImageDraw, quarter: int, random: np.random.Generator) -> str:
    half, label = _SIDE // 2, int(random.integers(len(_CLASSES)))
    size = int(random.integers(half // 2, half - 4))
    left, top = (half * place + int(random.integers(half - size)) for place in divmod(quarter, 2))
    right, bottom, colour = left + size - 1, top + size - 1, tuple(random.integers(130, 256, 3).tolist())
    if _CLASSES[label] == "triangle":
        canvas.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], colour)
    else:
        (canvas.ellipse if _CLASSES[label] == "disc" else canvas.rectangle)(
            (left, top, right, bottom), colour
        )
    return f"{label} {(left + size / 2) / _SIDE} {(top + size / 2) / _SIDE} {size / _SIDE} {size / _SIDE}"
