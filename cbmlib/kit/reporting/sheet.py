"""The panels of a plot of results: at the width of a paper's column or page, or on the user's own axes."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.style import COLUMN, PAGE
from cbmlib.kit.support.errors import UserError

_TITLE_LETTERS_PER_INCH = 15
_LEGEND_LETTERS_PER_INCH = 19
_LEGEND_LINE = 0.15  # inches
# By the number of panels, where three columns would leave the last row ragged.
_COLUMNS = {1: 1, 2: 2, 4: 2, 7: 4, 8: 4, 12: 4}


class Sheet:
    def __init__(self, titles: Sequence[str], ax: Any = None, height: float = 2.1) -> None:
        """Make a panel for each title. `ax` is an Axes, or one for each panel."""
        count = len(titles)
        columns = _COLUMNS.get(count, 3)
        width = PAGE if columns > 1 else COLUMN
        self._owns_figure = ax is None
        self.axes: list[Any]
        if ax is None:
            rows = math.ceil(count / columns)
            self.figure = Figure(figsize=(width, rows * height), layout="constrained")
            self.axes = [self.figure.add_subplot(rows, columns, number + 1) for number in range(count)]
            for axis in self.axes:
                axis.tick_params(labelsize=7.5)
                axis.xaxis.label.set_fontsize(8)
                axis.yaxis.label.set_fontsize(8)
        else:
            self.axes = list(np.ravel(ax))[:count]
            if len(self.axes) < count:
                raise UserError(
                    f"this plot has {count} panels; pass as many axes in `ax`, or narrow the study"
                )
            self.figure = self.axes[0].get_figure(root=True)
        letters = int(width / columns * _TITLE_LETTERS_PER_INCH) - 6
        for axis, title in zip(self.axes, titles, strict=True):
            axis.set_title(textwrap.fill(title, letters), fontsize=8)

    def legend(self) -> None:
        """Give all panels one legend."""
        keys: dict[str, Any] = {}
        for axis in self.axes:
            for handle, label in zip(*axis.get_legend_handles_labels(), strict=True):
                keys.setdefault(label, handle)
        if not keys:
            return
        look: dict[str, Any] = {"fontsize": 7, "handlelength": 3, "columnspacing": 1, "labelspacing": 0.3}
        if not self._owns_figure:
            self.axes[0].legend(keys.values(), keys.keys(), **look)
            return
        width, height = self.figure.get_size_inches()
        key_width = 0.4 + max(map(len, keys)) / _LEGEND_LETTERS_PER_INCH
        columns = max(1, int(width / key_width))
        self.figure.set_size_inches(width, height + _LEGEND_LINE * math.ceil(len(keys) / columns))
        self.figure.legend(keys.values(), keys.keys(), loc="outside lower center", ncols=columns, **look)

    def plot(self, name: str, title: str, description: str, provenance: str = "") -> Plot:
        return Plot(name, self.figure, description, title, provenance)


def say(axis: Any, text: str) -> None:
    """Write in an empty panel why it is empty."""
    axis.text(0.5, 0.5, text, transform=axis.transAxes, ha="center", va="center", color="0.4", fontsize=8)
    axis.set_yticks([])
