"""A scene as HTML. The browser lays it out, so it is quick, and fits any width and theme."""

import base64
import io
from bisect import bisect_right
from html import escape
from itertools import pairwise

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image
from torch import Tensor

from cbmlib import Cutout
from cbmlib.kit.explorer.masks import DRAWS, MASKINGS, Scene
from cbmlib.masking import hidden_count, idle_reason

_BLOCKY_SIDE = 128  # up to here a picture is shown pixel for pixel, without smoothing
_NUMBERED_GRID = 8
_HIDDEN_VOXEL = (0.27, 0.45, 0.65)  # 0 is a scan's mean, which grey would not set apart


class View:
    """An image's scene, or slice `index` of a volume's across `axis`, both counted from 0."""

    def __init__(self, scene: Scene, axis: int = 0, index: int = 0) -> None:
        self.scene = scene
        self.axis = axis
        self.index = index
        self.image = scene.sample.images[0]
        self.is_volume = scene.is_volume
        self.blocky = max(self.image.shape[1:]) <= _BLOCKY_SIDE
        self._range = (float(self.image.min()), _near_top(self.image)) if self.is_volume else (-1.0, 1.0)

    def masked_png(self) -> bytes:
        return _encoded(self._colours(self.scene.draws[self.scene.choices.masking][0]), "png")

    def masked_caption(self) -> str:
        fill = "Hidden voxels are 0, tinted here" if self.is_volume else "Hidden pixels are 0, which is grey"
        return _caption("What the model sees", fill)

    def steps(self) -> str:
        scene = self.scene
        size = " × ".join(map(str, self.image.shape[1:]))
        original = self._colours(self.image)
        strongest = _near_top(scene.magnitude) or 1
        strength = (self._plane(scene.magnitude) / strongest).expand(3, -1, -1)
        figures = [
            _caption("Volume" if self.is_volume else "Image", size, scene.sample.origin)
            + self._tag(original, "The sample as training gets it"),
            _caption("Gradients", "Sobel magnitude") + self._tag(strength, "Its gradient magnitude"),
        ]
        if not isinstance(scene.masker, Cutout):
            note = "before the grid moves" if scene.masker.shift else "by mean gradient"
            note = "all alike" if scene.masker.saliency == "uniform" else note
            figures.append(_caption("Probabilities", "%", note) + self._probabilities(original))
        return f'<div class="cbm-steps">{"".join(f"<figure>{figure}</figure>" for figure in figures)}</div>'

    def schedule(self) -> str:
        if isinstance(self.scene.masker, Cutout):
            return (
                f"<figure>{_caption('Schedule', 'Cutout has none, and does not use the gradients.')}</figure>"
            )
        ratios = self.scene.masker.ratios
        now = self.scene.masker.epoch
        epochs = len(ratios)
        patches = self.scene.patches
        top = max(0.1, *ratios)

        def bar(epoch: int) -> str:
            """Return the SVG path of a rectangle. The chart is one unit high, and one wide for each epoch."""
            height = hidden_count(patches, ratios[epoch]) / patches / top
            return f"M{epoch + 0.1} 1v{-height:.4f}h.8V1z"

        line = " ".join(f"{epoch + 0.5},{1 - ratio / top:.4f}" for epoch, ratio in enumerate(ratios))
        legend = "Line: the ratio by epoch. Bars: rounded down to whole patches."
        if reason := idle_reason(patches, ratios):
            legend = f"Training refuses this one: {reason}."
        return (
            f'<figure>{_caption("Schedule", legend)}<div class="cbm-chart">'
            f'<svg viewBox="0 0 {epochs} 1" preserveAspectRatio="none" role="img" '
            f'aria-label="The masking ratio by epoch. {self.scene.summary}">'
            f'<path class="cbm-bars" d="{"".join(map(bar, range(epochs)))}"/>'
            f'<path class="cbm-now" d="{bar(now)}"/><polyline points="{line}"/></svg>{_ticks(epochs, top)}'
            f'<i style="left:{(now + 0.5) / epochs:.2%};bottom:{ratios[now] / top:.2%}"></i></div></figure>'
        )

    def maskers(self) -> str:
        rows = []
        for name, draws in self.scene.draws.items():
            _, title, meaning, _ = MASKINGS[name]
            pixels, gradient = self.scene.shares[name]
            pictures = "".join(
                self._tag(self._colours(draw), f"{title}, draw {number}")
                for number, draw in enumerate(draws, 1)
            )
            rows.append(
                f'<div class="cbm-masker"><p><b>{title}</b> {meaning} <small>These hide {pixels:.0%} of the '
                f"{'voxels' if self.is_volume else 'pixels'} and <em>{gradient:.0%} of the gradient</em>."
                f"</small></p>{pictures}</div>"
            )
        return f"<h4>How the maskers differ: {DRAWS} draws of each at this epoch</h4>{''.join(rows)}"

    def _plane(self, values: Tensor, index: int | None = None) -> Tensor:
        if not self.is_volume:
            return values
        # Turned so that a scan's front or top is up.
        return values.select(self.axis - 3, self.index if index is None else index).rot90(1, (-2, -1))

    def _colours(self, image: Tensor) -> Tensor:
        low, high = self._range
        plane = self._plane(image)
        colours = ((plane - low) / (high - low or 1)).expand(3, -1, -1)
        if not self.is_volume:
            return colours
        hidden = (plane != self._plane(self.image))[0]
        return torch.where(hidden, torch.tensor(_HIDDEN_VOXEL)[:, None, None], colours)

    def _address(self, colours: Tensor) -> str:
        kind = "png" if self.blocky else "jpeg"
        return f"data:image/{kind};base64,{base64.b64encode(_encoded(colours, kind)).decode()}"

    def _tag(self, colours: Tensor, description: str) -> str:
        return f'<img src="{self._address(colours)}" alt="{description}">'

    def _probabilities(self, original: Tensor) -> str:
        grid = len(self.scene.probabilities)
        height, width = original.shape[1:]
        rows = _edges(height, grid)
        columns = _edges(width, grid)
        layer = 0  # of patches, which the slice cuts
        if self.is_volume:
            rows = [height - edge for edge in reversed(rows)]
            layer = bisect_right(_edges(self.image.shape[1 + self.axis], grid), self.index) - 1
        shares = self._plane(self.scene.probabilities, layer)
        most = float(self.scene.probabilities.max())
        cells = []
        for (top, bottom), row in zip(pairwise(rows), shares.tolist(), strict=True):
            for (left, right), share in zip(pairwise(columns), row, strict=True):
                cells.append(
                    f'<rect x="{left}" y="{top}" width="{right - left}" height="{bottom - top}" '
                    f'fill="{to_hex(colormaps["viridis"](share / most))}"><title>{share:.2%}</title></rect>'
                )
                if grid <= _NUMBERED_GRID:
                    cells.append(
                        f'<text x="{(left + right) / 2}" y="{(top + bottom) / 2}" '
                        f'fill="{"black" if share > 0.6 * most else "white"}">{100 * share:.1f}</text>'
                    )
        return (
            f'<svg class="cbm-patches" viewBox="0 0 {width} {height}" role="img" '
            f'font-size="{min(width, height) * min(0.085, 0.42 / grid):.2f}" '
            f'aria-label="The probability of each patch, at most {most:.1%}">'
            f'<image href="{self._address(original)}" width="{width}" height="{height}"/>'
            f"{''.join(cells)}</svg>"
        )


def code_html(python: str, command: str) -> str:
    return (
        f"<h4>The same mask in Python</h4><pre>{escape(python)}</pre>"
        f"<h4>Train with these settings</h4><pre>{escape(command)}</pre>"
    )


def _caption(title: str, *notes: str) -> str:
    return f"<figcaption><b>{title}</b> <small>{', '.join(filter(None, notes))}</small></figcaption>"


def _ticks(epochs: int, top: float) -> str:
    ticks = []
    for epoch in {max(1, round(epochs * quarter / 4)) for quarter in range(5)}:
        ticks.append(f'<span class="cbm-x" style="left:{(epoch - 0.5) / epochs:.2%}">{epoch}</span>')
    for share in (0, 0.5, 1):
        ticks.append(f'<span class="cbm-y" style="bottom:{share:.0%}">{share * top:.3g}</span>')
    return "".join(ticks)


def _edges(side: int, grid: int) -> list[int]:
    return [patch * side // grid for patch in range(grid + 1)]


def _near_top(values: Tensor) -> float:
    """Return the value to show as white, so that a few bright pixels do not darken the rest."""
    return float(np.quantile(values.numpy(), 0.995))


def _encoded(colours: Tensor, kind: str) -> bytes:
    pixels = (colours.clamp(0, 1) * 255).round().byte().movedim(0, -1).numpy()
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, compress_level=1, quality=88)
    return buffer.getvalue()
