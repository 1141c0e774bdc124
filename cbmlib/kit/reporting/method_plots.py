"""Pictures of the method itself, for the report. The notebooks of Figures 1 and 2 draw their own."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from cbmlib.kit.data.images import read_square
from cbmlib.kit.data.offline import sample_photographs
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.style import bare, line_style, panels, styled
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise
from cbmlib.masking import gradient_magnitude, hidden_count, mask_patches, patch_saliency
from cbmlib.schedules import schedule

SHOWN_SIDE = 256


def read_photograph(photograph: str | Path, side: int = SHOWN_SIDE) -> Tensor:
    """Return a sample photograph or an image file as training gets it, in a batch of one."""
    side, samples = Recipe.parse({"side": side}).side, sample_photographs()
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


def as_batch(photograph: Image.Image) -> Tensor:
    """Return the central square of `photograph`, normalised, as a batch of one."""
    pixels = np.array(ImageOps.fit(photograph, (SHOWN_SIDE, SHOWN_SIDE)))
    return torch.from_numpy(pixels).movedim(-1, 0)[None] / 127.5 - 1


@styled()
def method_figure(
    images: Tensor, grid: int = 4, max_ratio: float = 0.6, epochs: int = 200, seed: int = 0
) -> Plot:
    """Return Figure 1: saliency above, and the masks of a linear curriculum below."""
    figure, axes = panels(2, 4, (2.2, 2.35))
    ratios, probabilities = schedule("linear", epochs, max_ratio), patch_saliency(images, grid)
    _draw_image(axes[0, 0], images, "Image")
    _draw_saliency(axes[0, 1], axes[0, 2], images, probabilities, grid)
    marked = [max(0, round(epochs * share) - 1) for share in (0, 1 / 3, 2 / 3, 1)]
    _draw_schedule(axes[0, 3], "linear", ratios, marked)
    for axis, epoch in zip(axes[1], marked, strict=True):
        _draw_masked(axis, images, probabilities, grid, ratios[epoch], epoch, seed)
    return Plot("figure1", figure)


@styled()
def schedules_figure(epochs: int = 200, max_ratio: float = 0.5, period: int = 20) -> Plot:
    """Return Figure 2, and beside it the schedules of the authors' code where they differ."""
    figure, axes = panels(1, 2, (4.2, 3.3))
    printed = ("constant", "linear", "log", "exp", "linear_repeat")
    released = ("linear_repeat_released", "log_released", "exp_released")
    for axis, names, title in zip(
        axes[0], (printed, released), ("Printed formulas", "Released code"), strict=True
    ):
        for name in names:
            own_period = 5 if name in released else period
            label = name.removesuffix("_released").replace("_", " ").capitalize()
            style = line_style(name) | (
                {"alpha": 0.45, "linestyle": "-", "lw": 0.7} if name == released[0] else {}
            )
            label += f", period {own_period}" if "repeat" in name else ""
            axis.plot(
                range(1, epochs + 1), schedule(name, epochs, max_ratio, own_period), label=label, **style
            )
        axis.set(
            xlabel="Epoch", ylabel="Masking ratio", title=title, ylim=(-0.01, max(max_ratio, 0.05) * 1.3)
        )
        axis.legend(loc="upper center", ncols=3, columnspacing=1, handlelength=1.6, fontsize=7.5)
    return Plot("figure2", figure)


@styled()
def mask_view(
    images: Tensor,
    *,
    grid: int = 4,
    schedule_name: str = "linear_repeat",
    max_ratio: float = 0.4,
    epoch: int = 5,
    epochs: int = 40,
    seed: int = 0,
    masking: str = "gradient",
) -> Plot:
    """Return one image's way through CBM at `epoch`, counted from 1."""
    figure, axes = panels(1, 5, (2.2, 2.4))
    ratios, probabilities = schedule(schedule_name, epochs, max_ratio), patch_saliency(images, grid)
    if masking == "uniform":
        probabilities = torch.full_like(probabilities, 1 / grid**2)
    _draw_image(axes[0, 0], images, "Image")
    _draw_saliency(axes[0, 1], axes[0, 2], images, probabilities, grid)
    _draw_masked(axes[0, 3], images, probabilities, grid, ratios[epoch - 1], epoch - 1, seed)
    _draw_schedule(axes[0, 4], schedule_name, ratios, [epoch - 1])
    return Plot("explore_masks", figure)


def _draw_image(axis: Any, images: Tensor, title: str) -> None:
    axis.imshow((images[0].movedim(0, -1) / 2 + 0.5).clamp(0, 1).numpy())
    axis.set_title(title)
    bare(axis)


def _draw_masked(
    axis: Any, images: Tensor, probabilities: Tensor, grid: int, ratio: float, epoch: int, seed: int
) -> None:
    masked = mask_patches(images, ratio, grid, probabilities, torch.Generator().manual_seed(seed))
    _draw_image(axis, masked, f"Epoch {epoch + 1}: {hidden_count(grid**2, ratio)} of {grid**2} hidden")


def _draw_saliency(left: Any, right: Any, images: Tensor, probabilities: Tensor, grid: int) -> None:
    magnitude, percent = gradient_magnitude(images)[0], 100 * probabilities.reshape(grid, grid).numpy()
    left.imshow(magnitude.numpy(), cmap="gray", vmin=0, vmax=float(magnitude.quantile(0.99)) or 1)
    left.set_title("Gradient magnitude")
    shown = right.imshow(percent, cmap="viridis", vmin=0)
    right.set_title("Patch probability (%)")
    if grid > 6:
        right.figure.colorbar(shown, ax=right, shrink=0.8)
    else:
        for (row, column), value in np.ndenumerate(percent):
            colour = "black" if value > 0.6 * percent.max() else "white"
            right.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour, fontsize=7)
    bare(left)
    bare(right)


def _draw_schedule(axis: Any, name: str, ratios: list[float], marked: list[int]) -> None:
    axis.plot(range(1, len(ratios) + 1), ratios, **line_style(name))
    axis.plot(
        [epoch + 1 for epoch in marked],
        [ratios[epoch] for epoch in marked],
        "o",
        color="black",
        clip_on=False,
    )
    axis.set(
        xlabel="Epoch", ylabel="Masking ratio", title=f"Schedule: {name}", ylim=(0, max(*ratios, 0.05) * 1.1)
    )
