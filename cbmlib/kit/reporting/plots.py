"""Plots of measured results."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captions import METRICS, arms_label, provenance
from cbmlib.kit.reporting.statistics import mean_and_deviation
from cbmlib.kit.reporting.style import BLACK, BLUE, ORANGE, Plot, line_style, panels, styled
from cbmlib.selfpaced import self_paced_weights

_MOST_COLUMNS = 4


@styled()
def learning_curves(results: Results) -> Plot:
    metric = results.metrics[0]
    figure, cells = _panel_for_each_pair(results, "Mean over seeds; bands span the seeds.")
    lines: dict[str, Any] = {}
    for axis, arms in cells:
        for result in arms.values():
            _draw_history(axis, result, metric)
        axis.set(xlabel="Epoch", ylabel=f"Test {METRICS[metric].label.replace('Accuracy', 'accuracy')}")
        lines |= {line.get_label(): line for line in axis.lines}
        if not axis.lines:
            _legend_or_missing(axis)
    if lines:
        columns = 3 if len(figure.axes) < 3 else 6
        figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=columns, fontsize=7.5)
    return Plot(f"{results.design.experiment.name}_curves", figure)


@styled()
def sweep_plot(results: Results) -> Plot:
    """Return Figure 3, 4 or 5: accuracy against one of CBM's settings, over the baseline."""
    sweep = results.design.experiment.sweep
    assert sweep is not None
    figure, cells = _panel_for_each_pair(results, "Mean ± deviation over seeds; dots are single runs.")
    for axis, arms in cells:
        points = [result for result in arms.values() if result.cell.arm.sweep_value is not None]
        values = [list(result.values("accuracy").values()) for result in points]
        if "conventional" in arms and (baseline := list(arms["conventional"].values("accuracy").values())):
            mean, deviation = mean_and_deviation(baseline)
            axis.axhline(mean, label="Conventional", **line_style("conventional"))
            axis.axhspan(
                mean - np.nan_to_num(deviation), mean + np.nan_to_num(deviation), color=BLACK, alpha=0.1, lw=0
            )
        if any(values):
            means, deviations = zip(*map(mean_and_deviation, values), strict=True)
            axis.errorbar(
                range(len(points)),
                means,
                np.nan_to_num(deviations),
                marker="o",
                capsize=3,
                label="CBM",
                **line_style("cbm"),
            )
        for position, (result, runs) in enumerate(zip(points, values, strict=True)):
            axis.plot([position] * len(runs), runs, ".", color=line_style("cbm")["color"], alpha=0.4)
            if not runs:
                axis.text(
                    position,
                    0.03,
                    result.status,
                    transform=axis.get_xaxis_transform(),
                    rotation=90,
                    ha="center",
                    color="0.5",
                )
        axis.set_xticks(range(len(points)), [f"{result.cell.arm.sweep_value:g}" for result in points])
        axis.set(xlabel=sweep.label, ylabel="Test accuracy (%)", xlim=(-0.5, max(len(points), 1) - 0.5))
        _legend_or_missing(axis)
    return Plot(results.design.experiment.name, figure)


@styled()
def pacing_plot(results: Results) -> Plot:
    """Return PSPD's weight functions and, from the records, its ages and the samples it admitted."""
    pairs = results.by_pair()
    noisy = any("pspd.corrupted_weight" in record.history[-1] for record in results.records)
    figure, axes = panels(len(pairs), 3 + noisy, (3.3, 3), f"Means over seeds. {provenance(results)}")
    for row, arms in zip(axes, pairs.values(), strict=True):
        losses = torch.linspace(0, 1.5, 301)
        for mode in ("hard", "soft"):
            row[0].plot(
                losses.numpy(),
                self_paced_weights(losses, 1.0, mode).numpy(),
                label=mode.capitalize(),
                **line_style(f"pspd_{mode}"),
            )
        row[0].set(xlabel="Loss / age", ylabel="Weight", title="Weight functions")
        paced = [
            r for r in arms.values() if any("pspd.student_age" in x.history[-1] for x in r.finished.values())
        ]
        if paced:
            shown = arms["pspd_soft"] if arms.get("pspd_soft") in paced else paced[0]
            _draw_history(row[1], shown, "pspd.student_age", label="Student (λw)", color=BLUE)
            _draw_history(row[1], shown, "pspd.teacher_age", label="Teacher (λφ)", color=ORANGE)
            row[1].set_title(f"Ages applied, {shown.cell.arm.label}")
            if noisy:
                _draw_history(row[3], shown, "pspd.clean_weight", label="True labels", color=BLUE)
                _draw_history(row[3], shown, "pspd.corrupted_weight", label="Corrupted labels", color=ORANGE)
                row[3].set(xlabel="Epoch", ylabel="Mean weight", title=shown.cell.arm.label, ylim=(0, 1.05))
        for result in paced:
            _draw_history(row[2], result, "pspd.admitted")
        row[1].set(xlabel="Epoch", ylabel="Age")
        row[2].set(
            xlabel="Epoch",
            ylabel="Share of samples admitted",
            title=arms_label(arms),
            ylim=(0, 1.05),
        )
        for axis in row:
            _legend_or_missing(axis)
    return Plot("pspd", figure)


def _panel_for_each_pair(
    results: Results, note: str
) -> tuple[Figure, Iterator[tuple[Any, dict[str, ConditionResult]]]]:
    pairs = list(results.by_pair().values())
    columns = min(len({dataset for _, dataset in results.by_pair()}), _MOST_COLUMNS)
    columns = columns if columns > 1 else min(len(pairs), _MOST_COLUMNS)
    figure, axes = panels(
        math.ceil(len(pairs) / columns), columns, (3.8, 3.4), f"{note} {provenance(results)}"
    )
    for axis in axes.flat[len(pairs) :]:
        axis.remove()
    for axis, arms in zip(axes.flat, pairs, strict=False):
        axis.set_title(arms_label(arms))
    return figure, zip(axes.flat, pairs, strict=False)


def _draw_history(axis: Any, result: ConditionResult, name: str, **style: Any) -> None:
    curves = [
        [(e["epoch"], e[name]) for e in record.history if name in e] for record in result.finished.values()
    ]
    if not curves or not curves[0]:
        return
    epochs, values = np.array(curves)[0, :, 0], np.array(curves)[:, :, 1]
    style = style or {"label": result.cell.arm.label, **line_style(result.cell.arm.name)}
    axis.plot(epochs, values.mean(0), marker="." if len(epochs) < 12 else None, **style)
    axis.fill_between(epochs, values.min(0), values.max(0), color=style["color"], alpha=0.12, lw=0)
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))


def _legend_or_missing(axis: Any) -> None:
    handles = axis.get_legend_handles_labels()[0]
    if handles:
        axis.legend(fontsize=7 if len(handles) > 6 else 8)
    else:
        axis.text(0.5, 0.5, "missing", transform=axis.transAxes, ha="center", color="0.5")
