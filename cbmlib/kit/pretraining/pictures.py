"""A few masks and reconstructions for a run's record. They show the sample photographs, never the data."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from cbmlib.kit.data.images import open_image
from cbmlib.kit.data.offline import sample_photographs

PHOTOGRAPHS = ("Grace Hopper", "Flower")
_MOST_EPOCHS, _MOST_SIDE = 5, 48


class Pictures(NamedTuple):
    epochs: list[int]  # from 1
    hidden: np.ndarray  # (photographs, epochs, rows, columns), true where a patch was hidden
    reconstructions: np.ndarray  # (photographs, epochs, side, side, 3), uint8

    def packed(self) -> dict[str, Any]:
        """Return a few kB of JSON: a bit for each patch, and one JPEG of all the reconstructions."""
        rows, columns, side = self.reconstructions.shape[:3]
        sheet = Image.fromarray(self.reconstructions.swapaxes(1, 2).reshape(rows * side, columns * side, 3))
        side = min(side, _MOST_SIDE)
        file = io.BytesIO()
        sheet.resize((columns * side, rows * side), Image.Resampling.BOX).save(
            file, "JPEG", quality=70, optimize=True
        )
        return {
            "epochs": self.epochs,
            "grid": self.hidden.shape[-1],
            "hidden": np.packbits(self.hidden).tobytes().hex(),
            "jpeg": base64.b64encode(file.getvalue()).decode(),
        }

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> "Pictures":
        shape = (len(PHOTOGRAPHS), len(packed["epochs"]), packed["grid"], packed["grid"])
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(packed["hidden"]), np.uint8), count=np.prod(shape))
        sheet = np.asarray(open_image(io.BytesIO(base64.b64decode(packed["jpeg"]))))
        side = len(sheet) // shape[0]
        tiles = sheet.reshape(shape[0], side, shape[1], side, 3).swapaxes(1, 2)
        return cls(packed["epochs"], bits.reshape(shape).astype(bool), tiles)


def pictured_epochs(epochs: int) -> list[int]:
    """Return up to five epochs, counted from 1, evenly spread from the first to the last."""
    return sorted({round(epoch) for epoch in np.linspace(1, epochs, _MOST_EPOCHS).tolist()})


def photographs(side: int) -> np.ndarray:
    """Return the middle square of each photograph, (count, side, side, 3) uint8."""
    files = sample_photographs()
    return np.stack([np.asarray(ImageOps.fit(open_image(files[name]), (side, side))) for name in PHOTOGRAPHS])
