"""What the plots with a panel for each model and data set share, and a line through the epochs."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from cbmlib.kit.analysis.scores import begun_runs
from cbmlib.kit.analysis.usage import full_history
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captions import arms_label
from cbmlib.kit.reporting.sheet import Sheet

Arms = dict[str, ConditionResult]
_MARKERS_PER_LINE = 6


def sheet_of_pairs(results: Results, ax: Any) -> tuple[list[Arms], Sheet]:
    """Return the arms of each model and data set that has runs, and a sheet with a panel for each."""
    every = list(results.by_pair().values())
    begun = [arms for arms in every if any(map(begun_runs, arms.values()))]
    shown = begun or every[:1]
    return shown, Sheet([arms_label(arms) for arms in shown], ax)


def values_by_epoch(result: ConditionResult, name: str) -> dict[float, list[float]]:
    """Return the history's entry `name`, with a value for each run that has it in that epoch."""
    by_epoch = defaultdict(list)
    for record in begun_runs(result).values():
        for epoch in full_history(record):
            if name in epoch:
                by_epoch[epoch["epoch"]].append(epoch[name])
    return dict(sorted(by_epoch.items()))


def draw_history(axis: Any, result: ConditionResult, name: str, style: dict[str, Any]) -> None:
    """Draw an entry's mean over the runs, in a band that spans them."""
    by_epoch = values_by_epoch(result, name)
    if not by_epoch:
        return
    epochs, values = list(by_epoch), list(by_epoch.values())
    step = max(1, len(epochs) // _MARKERS_PER_LINE)
    marked = list(range(len(epochs) - 1, -1, -step))
    means = [np.mean(some) for some in values]
    axis.plot(epochs, means, label=result.condition.arm.label, markevery=marked, linewidth=1.1, **style)
    if any(len(some) > 1 for some in values):
        lows, highs = list(map(min, values)), list(map(max, values))
        axis.fill_between(epochs, lows, highs, color=style["color"], alpha=0.1, lw=0)
    axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
