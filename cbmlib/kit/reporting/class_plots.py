"""Plots of a classifier's answers: which classes it confuses, and how far its confidence can be trusted."""

from typing import Any

import numpy as np

from cbmlib.kit.analysis.calibration import reliability
from cbmlib.kit.analysis.comparisons import pair_label
from cbmlib.kit.analysis.scores import confusion, first_classified
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import listed, provenance, scored_on, sentences
from cbmlib.kit.reporting.curves import sheet_of_pairs
from cbmlib.kit.reporting.sheet import Sheet, say
from cbmlib.kit.reporting.style import line_styles, styled

_MOST_LABELLED_CLASSES = 12
_MOST_MATRICES = 6


@styled()
def confusion_plot(results: Results, ax: Any = None) -> Plot:
    """Return the first arms' confusion matrices, each row as shares of its true class."""
    shown = [result for result in results.conditions if first_classified([result])][:_MOST_MATRICES]
    titles = [result.condition.arm.label for result in shown]
    if len(results.by_pair()) > 1:
        titles = [f"{result.condition.arm.label}, {pair_label(result.condition)}" for result in shown]
    sheet = Sheet(titles or [""], ax, height=2.8)
    for axis, result in zip(sheet.axes, shown, strict=False):
        record = next(iter(result.finished.values()))
        _draw_matrix(axis, confusion(result), record.classes)
    if not shown:
        say(sheet.axes[0], "not run")
    return sheet.plot(
        f"{results.design.experiment.name}_confusion",
        "Confusion matrices",
        f"Each row is in percent of its class's {scored_on(results)} samples, from white (0) to blue (100); "
        "means over seeds.",
        provenance(results),
    )


@styled()
def reliability_plot(results: Results, ax: Any = None) -> Plot:
    """Return how often each arm is right, against the confidence of its answers."""
    pairs, sheet = sheet_of_pairs(results, ax)
    styles = line_styles(result.condition.arm.name for result in results.conditions)
    unrecorded = []
    for axis, arms in zip(sheet.axes, pairs, strict=True):
        for name, result in arms.items():
            bins = reliability(result)
            if bins:
                style = styles[name] | {"markersize": 0, "marker": ""}
                axis.plot(bins.confidence, bins.accuracy, label=result.condition.arm.label, lw=1.1, **style)
                axis.scatter(bins.confidence, bins.accuracy, 2 + 100 * bins.share, style["color"], lw=0)
            elif result.finished:
                unrecorded.append(result.condition.arm.label)
        axis.set(xlabel="Confidence (%)", ylabel=f"{scored_on(results).capitalize()} accuracy (%)")
        if axis.lines:
            axis.plot((0, 100), (0, 100), color="0.7", linewidth=0.7, zorder=1)
        else:
            say(axis, "nothing recorded")
    sheet.legend()
    description = sentences(
        "A point is one bin of confidence over all seeds, and its area grows with the samples in it. "
        "An arm below the diagonal is too confident.",
        f"Not drawn, since their records hold no confidences: {listed(unrecorded)}." if unrecorded else "",
    )
    name = f"{results.design.experiment.name}_reliability"
    return sheet.plot(name, "Accuracy by confidence", description, provenance(results))


def _draw_matrix(axis: Any, counts: np.ndarray, classes: list[str]) -> None:
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1e-9)
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
    axis.set(xlabel="Answer", ylabel="True class")
    if len(classes) > _MOST_LABELLED_CLASSES:
        return
    names = [name[:14] for name in classes]
    is_crowded = sum(map(len, names)) > 24
    axis.set_xticks(range(len(names)), names, rotation=90 if is_crowded else 0, fontsize=6.5)
    axis.set_yticks(range(len(names)), names, fontsize=6.5)
    least_written = 0 if len(classes) < 5 else 5
    for row, column in np.argwhere(shares >= least_written):
        share = shares[row, column]
        colour = "white" if share > 55 else "black"
        axis.text(
            column, row, f"{share:.0f}", ha="center", va="center", fontsize=6, color=colour, in_layout=False
        )
