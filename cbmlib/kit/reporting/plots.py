"""Plots of runs and of their differences. Each takes a DataFrame, and returns a matplotlib Figure."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from cbmlib.kit.analysis.frames import COLUMN, Row, by_epoch
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.experiments.arms import value_text
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.reporting.captions import listed, scored_on
from cbmlib.kit.reporting.style import BLUE, ORANGE, VERMILION, add_legend, line_styles, panels
from cbmlib.kit.support.errors import UserError

_OUTCOME_COLOURS = {"better": BLUE, "worse": VERMILION}
# In points from zero. With both near and far intervals, a linear axis would shrink the near ones to dots.
_NEAR, _FAR = 5, 20


def plot_curves(runs: pd.DataFrame, value: str = "accuracy", ax: Any = None) -> Figure:
    """Draw each arm's mean of a `value` by epoch, in a band that spans its seeds.

    There is a panel for each model and data set that has runs. `ax` is an Axes, or one for each.
    """
    figure, drawn = _by_column(runs, ax)
    styles = line_styles(runs.arm)
    for axis, column in drawn:
        for arm, epochs in by_epoch(column).groupby("arm", sort=False):
            _draw_band(axis, epochs, value, styles[arm] | {"label": epochs.label.iloc[0]})
        axis.set(xlabel="Epoch", ylabel=metric_named(value).label)
    return _with_legend(figure, drawn, ax)


def plot_applied(runs: pd.DataFrame) -> Figure | None:
    """Draw what the regimes really applied in each epoch. Regimes share a panel by giving it one title."""
    epochs = by_epoch(runs)
    several = len(epochs.drop_duplicates(COLUMN)) > 1
    curves = defaultdict(list)  # by the panel's title and unit
    for (model, dataset, _), arm in epochs.groupby([*COLUMN, "arm"], sort=False):
        for title, unit, entry in _recorded_values(arm):
            curves[f"{title} ({model}, {dataset})" if several else title, unit].append((arm, entry))
    if not curves:
        return None
    figure, axes = panels([title for title, _ in curves])
    styles = line_styles(runs.arm)
    for axis, ((_, unit), some) in zip(axes, curves.items(), strict=True):
        for arm, entry in some:
            _draw_band(axis, arm, entry, styles[arm.arm.iloc[0]] | {"label": arm.label.iloc[0]})
        axis.set(xlabel="Epoch", ylabel=unit)
    add_legend(figure)
    return figure


def plot_intervals(gains: pd.DataFrame, ax: Any = None) -> Figure:
    """Draw each difference of `paired` with its 95% interval, and the published gain where there is one.

    Blue is better, orange worse and grey undecided. A hollow point is unfinished.
    """
    gains = gains[gains.n > 0]
    # A row names only what tells it from the others, and the axis names the rest.
    varying = [name for name in ("baseline_label", "setting", "metric") if gains[name].nunique() > 1]
    labels = [textwrap.fill(_row_label(gain, varying), 28) for gain in gains.to_dict("records")]
    lines = max((label.count("\n") + 1 for label in labels), default=1)
    axis = ax or panels([""], height=1 + (0.1 + 0.11 * lines) * max(len(labels), 2))[1][0]
    for y, gain in enumerate(gains.itertuples()):
        colour = _OUTCOME_COLOURS.get(gain.outcome, "0.45")
        axis.plot(gain.deciding.interval or (math.nan,) * 2, (y, y), color=colour, linewidth=1.6)
        axis.plot(
            gain.difference, y, "o", color=colour, mfc="white" if gain.outcome == "unfinished" else colour
        )
        if not gain.published_on and not math.isnan(gain.published_gain):
            axis.plot(gain.published_gain, y, "D", color=ORANGE, mec="black", mew=0.4, label="Published")
    axis.axvline(0, color="0.3", linewidth=0.7, zorder=1)
    axis.set_yticks(range(len(labels)), labels, fontsize=7)
    axis.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axis.set_xlabel(textwrap.fill(_axis_label(gains, varying) + _scale_for(axis, gains), 26), fontsize=7)
    handles, names = axis.get_legend_handles_labels()
    if handles:
        axis.legend(handles[:1], names[:1], loc="lower right", bbox_to_anchor=(1, 0.98), borderpad=0)
    figure: Figure = axis.get_figure(root=True)
    return figure


def plot_sweep(runs: pd.DataFrame, metric: str = "accuracy", ax: Any = None) -> Figure:
    """Draw the mean ± deviation by the swept setting with the most values. Other arms are level."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for point in runs.sweep_point:
        for name, value in point.items():
            values[name][value_text(value)] = None
    setting = max(values, key=lambda name: len(values[name]))
    ticks = list(values[setting])

    def line_of(run: Any) -> str:
        others = [f"{name}={value_text(value)}" for name, value in run.sweep_point.items() if name != setting]
        return listed([run.swept_from, *others]) if setting in run.sweep_point else str(run.label)

    places = [
        ticks.index(value_text(point[setting])) if setting in point else -1 for point in runs.sweep_point
    ]
    runs = runs.assign(line=[line_of(run) for run in runs.itertuples()], place=places)
    figure, drawn = _by_column(runs, ax)
    styles = line_styles(runs.line)
    for axis, column in drawn:
        for line, some in column.dropna(subset=metric).groupby("line", sort=False):
            scores = some.groupby("place")[metric].agg(["mean", "std"])
            if -1 in scores.index:
                axis.axhline(scores["mean"].iloc[0], label=line, **styles[line])
            else:
                axis.plot(scores["mean"], "o", label=line, **styles[line] | {"linestyle": "-"})
                axis.errorbar(
                    scores.index, scores["mean"], scores["std"], fmt="none", c=styles[line]["color"]
                )
        axis.set_xticks(range(len(ticks)), ticks)
        axis.set(xlabel=setting, ylabel=f"{metric_named(metric).label}, {scored_on(runs)} set")
    return _with_legend(figure, drawn, ax)


def plot_reliability(runs: pd.DataFrame, ax: Any = None) -> Figure | None:
    """Draw how often each arm is right, by its confidence. Below the diagonal it is too sure."""
    runs = runs[["confidence_bins" in details for details in runs.details]]
    if runs.empty:
        return None
    figure, drawn = _by_column(runs, ax)
    styles = line_styles(runs.arm)
    for axis, column in drawn:
        for arm, some in column.groupby("arm", sort=False):
            bins = pd.concat([pd.DataFrame(details["confidence_bins"]) for details in some.details])
            counts = bins.counts.groupby(level=0).sum()
            sums = bins[["confidence", "accuracy"]].mul(bins.counts, axis=0).groupby(level=0).sum()
            pooled = 100 * sums.div(counts, axis=0)[counts > 0]
            axis.plot(pooled.confidence, pooled.accuracy, marker=".", label=some.label.iloc[0], **styles[arm])
        axis.plot((0, 100), (0, 100), color="0.7", linewidth=0.7, zorder=1)
        axis.set(xlabel="Confidence (%)", ylabel="Accuracy (%)")
    return _with_legend(figure, drawn, ax)


def _by_column(runs: pd.DataFrame, ax: Any) -> tuple[Figure, list[tuple[Any, pd.DataFrame]]]:
    """Return the figure, and an Axes for each model and data set that has runs, with those runs."""
    every = [column for _, column in runs.groupby(COLUMN, sort=False)]
    columns = [column for column in every if (column.status != "missing").any()] or every[:1]
    titles = [f"{column.model_label.iloc[0]}, {column.data_label.iloc[0]}" for column in columns]
    axes = panels(titles)[1] if ax is None else list(np.ravel(ax))
    if len(axes) < len(columns):
        raise UserError(f"this plot has {len(columns)} panels; pass as many axes in `ax`, or none")
    return axes[0].get_figure(root=True), list(zip(axes, columns, strict=False))


def _with_legend(figure: Figure, drawn: list[tuple[Any, pd.DataFrame]], ax: Any) -> Figure:
    if ax is None:
        add_legend(figure)
    elif drawn[0][0].get_legend_handles_labels()[0]:
        drawn[0][0].legend()
    return figure


def _draw_band(axis: Any, epochs: pd.DataFrame, value: str, style: dict[str, Any]) -> None:
    if value in epochs and epochs[value].notna().any():
        spread = epochs.groupby("epoch")[value].agg(["mean", "min", "max"]).dropna()
        axis.plot(spread["mean"], marker="." if len(spread) < 3 else "", **style)
        axis.fill_between(spread.index, spread["min"], spread["max"], color=style["color"], alpha=0.1, lw=0)
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _recorded_values(epochs: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Yield the title, unit and column of each value that an arm's regimes declare and its runs hold."""
    settings = epochs.settings.iloc[0]
    for regime in filter(None, settings["regimes"].split("+")):
        for panel in REGISTRY[regime].panels:
            for name, label in panel.lines.items():
                entry = f"{regime}.{name}_applied" if f"{regime}.{name}" in settings else f"{regime}.{name}"
                title = f"{panel.title}: {label.lower()}" if len(panel.lines) > 1 else panel.title
                if entry in epochs and epochs[entry].notna().any():
                    yield title, panel.unit, entry


def _row_label(gain: Row, varying: list[str]) -> str:
    parts = [gain["label"]]
    if "baseline_label" in varying:
        parts.append(f"against {gain['baseline_label']}")
    if "setting" in varying:
        parts.append(gain["setting"])
    if "metric" in varying and gain["metric"] != "accuracy":
        parts.append(f"in {metric_named(gain['metric']).phrase}")
    return f"{', '.join(parts)} (n={gain['n']})"


def _axis_label(gains: pd.DataFrame, varying: list[str]) -> str:
    if gains.empty:
        return "No pair of runs yet"
    metrics = list(map(metric_named, gains.metric))
    label = "Difference" if "metric" in varying else f"Difference in {metrics[0].phrase}"
    if "baseline_label" not in varying and gains.baseline_label.iloc[0]:
        label += f" from {gains.baseline_label.iloc[0]}"
    return f"{label} ({listed(metric.unit for metric in metrics)})"


def _scale_for(axis: Any, gains: pd.DataFrame) -> str:
    reaches = [max(map(abs, difference.interval or [difference.mean])) for difference in gains.deciding]
    if not reaches or min(reaches) > _NEAR or max(reaches) < _FAR:
        return ""
    axis.set_xscale("symlog", base=2, linthresh=_NEAR)
    ticks = [
        tick for tick in (-80, -20, -5, 0, 5, 20, 80) if axis.get_xlim()[0] <= tick <= axis.get_xlim()[1]
    ]
    axis.set_xticks(ticks, map(str, ticks))
    axis.xaxis.set_minor_locator(NullLocator())
    return f", logarithmic beyond ±{_NEAR}"
