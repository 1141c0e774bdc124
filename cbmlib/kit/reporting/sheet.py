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

_CHARACTERS_PER_INCH, _LEGEND_LINE = 15, 0.15


class Sheet:
    def __init__(
        self, titles: Sequence[str], ax: Any = None, height: float = 2.1, most_columns: int = 3
    ) -> None:
        """Make a panel for each title. `ax` is an Axes, or one for each panel."""
        count, self._is_own = len(titles), ax is None
        columns = min(count, 2 if count == 4 and most_columns == 3 else most_columns)
        if ax is None:
            rows = math.ceil(count / columns)
            self.figure = Figure(
                figsize=(PAGE if columns > 1 else COLUMN, rows * height), layout="constrained"
            )
            self.axes: list[Any] = [
                self.figure.add_subplot(rows, columns, number + 1) for number in range(count)
            ]
        else:
            self.axes = list(np.ravel(ax))[:count]
            if len(self.axes) < count:
                raise UserError(
                    f"this plot has {count} panels; pass as many axes in `ax`, or narrow the study"
                )
            self.figure = self.axes[0].figure.figure
        letters = int((PAGE / columns if columns > 1 else COLUMN) * _CHARACTERS_PER_INCH) - 6
        for axis, title in zip(self.axes, titles, strict=True):
            axis.set_title(textwrap.fill(title, letters), fontsize=8)
            if self._is_own:
                axis.tick_params(labelsize=7.5)
                for label in (axis.xaxis.label, axis.yaxis.label):
                    label.set_fontsize(8)

    def legend(self) -> None:
        """Give all panels one legend."""
        keys: dict[str, Any] = {}
        for axis in self.axes:
            for handle, label in zip(*axis.get_legend_handles_labels(), strict=True):
                keys.setdefault(label, handle)
        if not keys:
            return
        look: dict[str, Any] = {"fontsize": 7, "handlelength": 3, "columnspacing": 1, "labelspacing": 0.3}
        if not self._is_own:
            self.axes[0].legend(keys.values(), keys.keys(), **look)
            return
        width, height = self.figure.get_size_inches()
        columns = max(1, int(width / (0.4 + max(map(len, keys)) / 19)))
        self.figure.set_size_inches(width, height + _LEGEND_LINE * math.ceil(len(keys) / columns))
        self.figure.legend(keys.values(), keys.keys(), loc="outside lower center", ncols=columns, **look)

    def plot(self, name: str, title: str, caption: str) -> Plot:
        return Plot(name, self.figure, caption, title)


def say(axis: Any, text: str) -> None:
    """Write in an empty panel why it is empty."""
    axis.text(0.5, 0.5, text, transform=axis.transAxes, ha="center", va="center", color="0.4", fontsize=8)
    axis.set_yticks([])
