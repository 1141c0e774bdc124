"""The tables and the figure of `make robustness`."""

import math
import textwrap
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cbmlib.kit.analysis.comparisons import against_baselines, pair_label
from cbmlib.kit.analysis.scores import scores
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import baselines_text, origin, protocol, scored_on, sentences
from cbmlib.kit.reporting.cells import measured_text
from cbmlib.kit.reporting.remedies import command_of
from cbmlib.kit.reporting.results_csv import results_frame
from cbmlib.kit.reporting.results_grid import ResultsGrid
from cbmlib.kit.reporting.style import PAGE, line_styles, styled
from cbmlib.kit.reporting.tables import differences_table
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.robustness import cifar10c
from cbmlib.kit.robustness.shifts import CORRUPTED, OCCLUDED, SHIFTS
from cbmlib.kit.robustness.stored import UNDISTURBED, severity_mean, under_shift, with_shift_scores

_MAIN_COLUMNS = {
    UNDISTURBED: "Undisturbed",
    f"{OCCLUDED}, mean": "Occluded",
    f"{CORRUPTED}, mean": "Corrupted",
}
_CURVES_IN_A_ROW = 6
_KEPT_MODELS = "These are kept models, whose batch statistics are those of unmasked images."


class Curve(NamedTuple):
    title: str
    unit: str
    shifts: dict[float, str]  # their names, by strength


def robustness_tables(results: Results) -> list[Table]:
    """Return the accuracies, and the differences from the baselines. Both CSVs have a row a shift."""
    results = with_shift_scores(results)
    tables = [accuracy_table(results)]
    if results.records:
        tables.append(_differences_table(results))
    return tables


def robustness_plots(results: Results) -> list[Plot]:
    """Return a figure for each model and data set that has scores."""
    results = with_shift_scores(results)
    plots = []
    for number, arms in enumerate(results.by_pair().values(), 1):
        column = replace(results, conditions=list(arms.values()))
        if under_shift(column, UNDISTURBED).records:
            name = results.design.experiment.name
            plots.append(_figure(column, name if number == 1 else f"{name}_{number}"))
    return plots


def _scored_shifts(results: Results) -> list[str]:
    stored = [shift for record in results.records for shift in record.details.get("shifts", {})]
    return list(dict.fromkeys([*_MAIN_COLUMNS, *stored]))


def _by_shift(results: Results) -> dict[str, Results]:
    return {shift: under_shift(results, shift) for shift in _scored_shifts(results)}


def accuracy_table(results: Results) -> Table:
    results = with_shift_scores(results)
    by_shift = _by_shift(results)
    rows = []
    for position, result in enumerate(results.conditions):
        cells = [measured_text(by_shift[shift].conditions[position], "accuracy") for shift in _MAIN_COLUMNS]
        rows.append([pair_label(result.condition), result.condition.arm.label, *cells])
    frames = [results_frame(ResultsGrid(view)).assign(shift=shift) for shift, view in by_shift.items()]
    # The paper's figures are for undisturbed images.
    frame = pd.concat(frames).assign(published_mean=math.nan, published_std=math.nan)

    scored = by_shift[UNDISTURBED]
    lacking = sum(len(result.runs) - len(result.finished) for result in scored.conditions)
    remedy = (
        f"{lacking} runs are not scored; {command_of(results.design)} goes on with them." if lacking else ""
    )
    description = (
        f"Measured accuracy (%) on the {scored_on(results)} set, mean ± sample deviation over n seeds. "
        "The occluded and the corrupted figures are each a mean over the shifts of that kind."
    )
    return Table(
        results.design.experiment.name,
        results.design.experiment.title,
        description,
        header=["Setting", "Regime", *_MAIN_COLUMNS.values()],
        rows=rows,
        frame=frame,
        keys=2,
        provenance=sentences(_provenance(scored), remedy),
    )


def _differences_table(results: Results) -> Table:
    by_shift = _by_shift(results)
    rows, frames = [], []
    for shift, view in by_shift.items():
        table = differences_table(view, ["accuracy"])
        rows += [[setting, shift, arm, baseline, text] for setting, arm, baseline, text, _time in table.rows]
        if table.frame is not None:
            frames.append(table.frame.drop(columns="relative_time").assign(shift=shift))
    return Table(
        f"{results.design.experiment.name}_differences",
        "Differences in accuracy under each shift",
        "Each arm minus its baseline, with the 95% interval over the seeds that both have. "
        "The intervals are not corrected for their number.",
        header=["Setting", "Shift", "Regime", "Against", "Difference (points) [95% interval]"],
        rows=rows,
        frame=pd.concat(frames) if frames else None,
        keys=2,
        provenance=_provenance(by_shift[UNDISTURBED]),
    )


def _provenance(scored: Results) -> str:
    return sentences(_KEPT_MODELS, protocol(scored), origin(scored))


def _curves(results: Results) -> list[Curve]:
    curves: dict[str, Curve] = {}
    for shift in SHIFTS:
        curve = curves.setdefault(shift.curve, Curve(shift.curve, shift.unit, {}))
        curve.shifts[shift.strength] = shift.name
    if severity_mean(1) in _scored_shifts(results):
        shifts = {float(severity): severity_mean(severity) for severity in cifar10c.SEVERITIES}
        curves[cifar10c.NAME] = Curve(cifar10c.NAME, "severity", shifts)
    return list(curves.values())


@styled()
def _figure(results: Results, name: str) -> Plot:
    """Draw each curve's accuracies, and below them the differences."""
    curves = _curves(results)
    styles = line_styles(result.condition.arm.name for result in results.conditions)
    figure = Figure(figsize=(PAGE, 6.2), layout="constrained")
    bands = figure.subplots(4, _CURVES_IN_A_ROW, sharey="row").reshape(2, 2, _CURVES_IN_A_ROW)
    for accuracy_axes, difference_axes in bands:
        accuracy_axes[0].set_ylabel("Accuracy (%)", fontsize=7)
        difference_axes[0].set_ylabel("Minus baseline (points)", fontsize=7)
    panels = [panel for band in bands for panel in band.T]
    for curve, (accuracy_axis, difference_axis) in zip(curves, panels, strict=False):
        views = [under_shift(results, shift) for shift in curve.shifts.values()]
        _draw_accuracies(accuracy_axis, views, styles)
        _draw_differences(difference_axis, views, styles)
        accuracy_axis.set_title(textwrap.fill(curve.title, 19), fontsize=7)
        difference_axis.set_xlabel(curve.unit, fontsize=7)
        for axis in (accuracy_axis, difference_axis):
            axis.set_xticks(range(len(views)), [f"{strength:g}" for strength in curve.shifts])
            axis.set_xlim(-0.4, len(views) - 0.6)
            axis.tick_params(labelsize=6.5)
    for panel in panels[len(curves) :]:
        for axis in panel:
            axis.set_visible(False)
    figure.legend(*panels[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=7)

    description = (
        f"{pair_label(results.conditions[0].condition)}. Mean accuracy under each shift, and below it the "
        f"difference from {baselines_text(results) or 'a baseline'} with its paired 95% interval. "
        "Grey patches are like those of training. Foreign ones are pieces of other images, on another grid."
    )
    provenance = _provenance(under_shift(results, UNDISTURBED))
    return Plot(name, figure, description, "Accuracy on disturbed images", provenance)


def _draw_accuracies(axis: Any, views: list[Results], styles: dict[str, dict[str, Any]]) -> None:
    for points in zip(*(view.conditions for view in views), strict=True):
        values = [list(scores(point, "accuracy").values()) for point in points]
        arm = points[0].condition.arm
        if all(values):
            axis.plot([np.mean(seeds) for seeds in values], label=arm.label, **styles[arm.name])


def _draw_differences(axis: Any, views: list[Results], styles: dict[str, dict[str, Any]]) -> None:
    axis.axhline(0, color="0.3", linewidth=0.7)
    for position, view in enumerate(views):
        comparisons = against_baselines(view, "accuracy")
        for number, comparison in enumerate(comparisons):
            if comparison.first and (difference := comparison.over_seeds):
                x = position + 0.6 * ((number + 0.5) / len(comparisons) - 0.5)  # The arms stand side by side.
                style = styles[comparison.first.condition.arm.name]
                axis.plot(x, difference.mean, **style)
                if difference.interval:
                    axis.plot((x, x), difference.interval, color=style["color"], linewidth=1)
