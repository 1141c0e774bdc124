"""Figures 1 and 2: pictures of the method itself, which need no runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.style import BLUE, bare, line_style, panels, styled
from cbmlib.kit.support.errors import UserError
from cbmlib.masking import hidden_count, mask_patches
from cbmlib.saliency import gradient_magnitude, patch_saliency
from cbmlib.schedules import RELEASED_PERIOD, schedule


@styled()
def method_figure(
    images: Tensor, grid: int = 4, max_ratio: float = 0.6, epochs: int = 200, seed: int = 0
) -> Plot:
    """Return Figure 1: saliency above, and the masks of a linear curriculum below."""
    with _bad_values_refused():
        ratios = schedule("linear", epochs, max_ratio)
        probabilities = patch_saliency(images, grid)
    marked = [max(1, round(epochs * third / 3)) for third in range(4)]
    figure, (above, below) = panels(2, 4, (2.2, 2.35))
    _draw_image(above[0], images, "Image")
    _draw_saliency(above[1], above[2], images, probabilities, grid)
    _draw_schedule(above[3], ratios, marked)
    for axis, epoch in zip(below, marked, strict=True):
        ratio = ratios[epoch - 1]
        masked = mask_patches(images, ratio, grid, probabilities, torch.Generator().manual_seed(seed))
        _draw_image(axis, masked, f"Epoch {epoch}: {hidden_count(grid**2, ratio)} of {grid**2} hidden")
    title = "Figure 1: an image, its gradients, its patches' chances, and its masks by epoch"
    return Plot("figure1", figure, title=title)


@styled()
def schedules_figure(epochs: int = 200, max_ratio: float = 0.5, period: int = 20) -> Plot:
    """Return Figure 2, and beside it the schedules of the authors' code where they differ."""
    figure, [[left, right]] = panels(1, 2, (4.2, 3.3))
    printed = ["constant", "linear", "log", "exp", "linear_repeat"]
    released = ["linear_repeat_released", "log_released", "exp_released"]
    with _bad_values_refused():
        _draw_schedules(left, "Printed formulas", printed, epochs, max_ratio, period)
        _draw_schedules(right, "Released code", released, epochs, max_ratio, RELEASED_PERIOD)
    return Plot("figure2", figure, title="Figure 2: the masking ratio by epoch, under each schedule")


@contextmanager
def _bad_values_refused() -> Iterator[None]:
    """The library checks the values, which a user has typed into a notebook."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise UserError(str(error)) from None


def _draw_schedules(
    axis: Any, title: str, names: list[str], epochs: int, max_ratio: float, period: int
) -> None:
    for name in names:
        ratios = schedule(name, epochs, max_ratio, period)
        label = name.removesuffix("_released").replace("_", " ").capitalize()
        if "repeat" in name:
            label += f", period {period}"
        style = line_style(name)
        if name == "linear_repeat_released":  # Its many teeth would hide the other lines.
            style |= {"alpha": 0.45, "linestyle": "-", "linewidth": 0.7}
        axis.plot(range(1, epochs + 1), ratios, label=label, **style)
    axis.set(xlabel="Epoch", ylabel="Masking ratio", title=title, ylim=(-0.01, 1.3 * max(max_ratio, 0.05)))
    axis.legend(loc="upper center", ncols=3, columnspacing=1, handlelength=1.6, fontsize=7.5)


def _draw_image(axis: Any, images: Tensor, title: str) -> None:
    axis.imshow((images[0].movedim(0, -1) / 2 + 0.5).clamp(0, 1).numpy())
    axis.set_title(title)
    bare(axis)


def _draw_saliency(left: Any, right: Any, images: Tensor, probabilities: Tensor, grid: int) -> None:
    magnitude = gradient_magnitude(images)[0]
    percent = 100 * probabilities.reshape(grid, grid).numpy()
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


def _draw_schedule(axis: Any, ratios: list[float], marked: list[int]) -> None:
    axis.plot(range(1, len(ratios) + 1), ratios, color=BLUE)
    axis.plot(marked, [ratios[epoch - 1] for epoch in marked], "o", color="black", clip_on=False)
    axis.set(xlabel="Epoch", ylabel="Masking ratio", title="Linear schedule")
    axis.set_ylim(0, 1.1 * max(*ratios, 0.05))
