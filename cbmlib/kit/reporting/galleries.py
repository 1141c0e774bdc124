"""Figures that show pictures: a training image under each arm, and what pre-training hid and restored."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import Image

from cbmlib.kit.data.images import read_square
from cbmlib.kit.data.offline import sample_photographs
from cbmlib.kit.pretraining.pictures import Pictures, photographs
from cbmlib.kit.reporting.style import bare
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import users_path
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise

_GAP = 1 / 16  # of a picture's height
_GREY = 128
_LARGEST_SIDE = 224


def read_photograph(photograph: str | Path, side: int = 256) -> torch.Tensor:
    """Return a sample photograph or an image file as training gets it: in [-1, 1], in a batch of one."""
    side = Recipe.parse({"side": side}).side
    samples = sample_photographs()
    by_name = {name.lower(): path for name, path in samples.items()}
    path = by_name.get(str(photograph).strip().lower()) or users_path(photograph)
    try:
        pixels = read_square(path, side)
    except (ValueError, OSError) as error:
        raise UserError(
            f"photograph: {path}: {getattr(error, 'strerror', None) or error}; "
            f"give the path of an image, or one of {', '.join(samples)}"
        ) from None
    return normalise(torch.tensor(pixels).movedim(-1, 0)[None], side)


def plot_arms(rows: Mapping[str, Sequence[tuple[int, np.ndarray, dict[str, float]]]]) -> Figure:
    """Draw one training image under each arm, over the epochs."""
    columns = max(map(len, rows.values()))
    figure = Figure(figsize=(max(1.15 * columns, 4), 1.3 * len(rows)), layout="constrained")
    axes = figure.subplots(len(rows), columns, squeeze=False)
    for number, (label, views) in enumerate(rows.items()):
        axes[number, 0].set_ylabel(textwrap.fill(label, 16))
        for axis, (epoch, picture, applied) in zip(axes[number], views, strict=False):
            axis.imshow(picture, interpolation="nearest")
            values = [f"{what.replace('_', ' ')} {value:.3g}" for what, value in applied.items()]
            axis.set_xlabel("\n".join(values), fontsize=6.5)
            axis.set_title(f"Epoch {epoch}" if number == 0 else "")
            bare(axis)
        for unused in axes[number, len(views) :]:
            unused.set_axis_off()
    return figure


def plot_reconstructions(runs: pd.DataFrame) -> Figure | None:
    """Draw what each arm's first seed hid and restored, on sample photographs that no run trained on."""
    runs = runs[["pictures" in details for details in runs.details]].drop_duplicates("arm")
    if runs.empty:
        return None
    pictures = [Pictures.unpack(details["pictures"]) for details in runs.details]
    epochs = max(len(some.epochs) for some in pictures)
    figure = Figure(figsize=(1.4 * (1 + epochs), 1.9 * len(runs)), layout="constrained")
    # A pair with its gap is this much wider than an original, so all photographs come out alike.
    axes = figure.subplots(len(runs), 1 + epochs, squeeze=False, width_ratios=[1] + [2 + _GAP] * epochs)
    for row, run, some in zip(axes, runs.itertuples(), pictures, strict=True):
        _draw_arm(row, some, run.settings["side"])
        row[0].set_ylabel(textwrap.fill(f"{run.label}, seed {run.seed}", 20))
    return figure


def _draw_arm(row: np.ndarray, pictures: Pictures, side: int) -> None:
    grid = pictures.hidden.shape[-1]
    originals = photographs(min(side, _LARGEST_SIDE // grid * grid))
    row[0].imshow(_joined(list(originals), 0), interpolation="nearest")
    for column, epoch in enumerate(pictures.epochs):
        pairs = [
            _seen_and_restored(original, pictures.hidden[n, column], pictures.reconstructions[n, column])
            for n, original in enumerate(originals)
        ]
        row[1 + column].imshow(_joined(pairs, 0), interpolation="nearest")
        row[1 + column].set_title(f"Epoch {epoch}")
    for axis in row:
        bare(axis)


def _seen_and_restored(original: np.ndarray, hidden: np.ndarray, restored: np.ndarray) -> np.ndarray:
    side = len(original)
    patch = side // len(hidden)
    covered = hidden.astype(bool).repeat(patch, axis=0).repeat(patch, axis=1)[..., None]
    restored = np.asarray(Image.fromarray(restored).resize((side, side), Image.Resampling.BICUBIC))
    seen = np.where(covered, np.uint8(_GREY), original)
    return _joined([seen, np.where(covered, restored, original)], 1)


def _joined(pictures: list[np.ndarray], axis: int) -> np.ndarray:
    """Set the pictures in a column (axis 0) or a row, with white between them."""
    gap_shape = list(pictures[0].shape)
    gap_shape[axis] = max(1, int(len(pictures[0]) * _GAP))
    gap = np.full(gap_shape, 255, pictures[0].dtype)
    parts = [pictures[0]]
    for picture in pictures[1:]:
        parts += [gap, picture]
    return np.concatenate(parts, axis)
