"""Reading the photograph on which a notebook shows the method."""

from pathlib import Path

import torch
from torch import Tensor

from cbmlib.kit.data.images import read_square
from cbmlib.kit.data.offline import sample_photographs
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise


def read_photograph(photograph: str | Path, side: int = 256) -> Tensor:
    """Return a sample photograph or an image file as training gets it, in a batch of one."""
    side = Recipe.parse({"side": side}).side
    samples = sample_photographs()
    by_name = {name.lower(): path for name, path in samples.items()}
    path = by_name.get(str(photograph).strip().lower()) or project_folder() / Path(photograph).expanduser()
    try:
        pixels = read_square(path, side)
    except (ValueError, OSError) as error:
        raise UserError(
            f"photograph: {path}: {getattr(error, 'strerror', None) or error}; "
            f"give the path of an image, or one of {', '.join(samples)}"
        ) from None
    return normalise(torch.tensor(pixels).movedim(-1, 0)[None], side)
