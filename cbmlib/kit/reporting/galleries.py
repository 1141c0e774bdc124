"""Figures that show the data's own pictures: the arms at work, and Figures 6 and 7."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from cbmlib.kit.analysis.comparisons import pair_label
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.detection.dataset import DetectionSet
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import provenance
from cbmlib.kit.reporting.sheet import say
from cbmlib.kit.reporting.style import BLUE, VERMILION, bare, line_style, panels, styled
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import UserError

_PER_GROUP = 4
_LEAST_CONFIDENCE = 0.25


@styled()
def arms_figure(name: str, rows: Mapping[str, Sequence[tuple[int, np.ndarray, dict[str, float]]]]) -> Plot:
    """Draw `cbmlib.kit.experiments.preview.preview`: one training image under each arm, over the epochs."""
    columns = max(map(len, rows.values()), default=0)
    if not columns:
        figure, [[axis]] = panels(1, 1, (5.5, 1))
        say(axis, "No picture: the data is not at hand.")
        bare(axis)
        return Plot(name, figure)
    figure, axes = panels(len(rows), columns, (1.45, 1.3))
    for number, (label, views) in enumerate(rows.items()):
        axes[number, 0].set_ylabel(textwrap.fill(label, 16), fontsize=8)
        for axis, (epoch, picture, applied) in zip(axes[number], views, strict=False):
            axis.imshow(picture, interpolation="nearest")
            values = [f"{what.replace('_', ' ')} {value:.2g}" for what, value in applied.items()]
            axis.set_xlabel("\n".join(values), fontsize=6.5)
            axis.set_title(f"Epoch {epoch}" if number == 0 else "")
            bare(axis)
    return Plot(name, figure, "A regime that looks at the model sees an untrained one here.")


def pick_disagreements(labels: np.ndarray, predictions: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the test positions at which CBM wins, loses, or ties while the regimes disagree."""
    cbm = predictions["cbm"] == labels
    conventional = predictions["conventional"] == labels
    disagree = (np.stack(list(predictions.values())) != predictions["cbm"]).any(0)
    return {
        "CBM right, conventional wrong": np.flatnonzero(cbm & ~conventional),
        "CBM wrong, conventional right": np.flatnonzero(~cbm & conventional),
        "Other disagreements": np.flatnonzero(disagree & (cbm == conventional)),
    }


@styled()
def disagreement_figure(results: Results, dataset: Dataset) -> Plot:
    """Return Figure 6, for the first model and data set."""
    arms, records = _first_common_seed(results)
    if "cbm" not in records or "conventional" not in records:
        raise UserError("figure6 needs finished runs of conventional and cbm; add both to REGIMES")
    condition = arms["cbm"].condition
    labels = records["cbm"].labels
    predictions = {name: record.predictions for name, record in records.items()}
    test_split = dataset.splits_for(condition.recipe)[1]
    figure, axes = panels(3, _PER_GROUP, (2.6, 1.45 + 0.05 * len(records)))
    for row, (rule, positions) in zip(axes, pick_disagreements(labels, predictions).items(), strict=True):
        row[0].set_ylabel(rule.replace(", ", ",\n") + f"\n({len(positions)} of {len(labels)})", fontsize=8)
        evenly = np.linspace(0, len(positions) - 1, min(_PER_GROUP, len(positions))).astype(int)
        chosen = positions[evenly]
        for axis, position, picture in zip(row, chosen, test_split.read(chosen), strict=False):
            axis.imshow(picture, extent=(0, 1, 0, 1), interpolation="nearest")
            answers = {arms[name].condition.arm.label: some[position] for name, some in predictions.items()}
            _write_answers(axis, answers, labels[position], dataset.class_names)
        for axis in row:
            bare(axis)
            axis.set(xlim=(0, 2.3), ylim=(0, 1), aspect="equal")
    description = (
        f"{pair_label(condition)}, seed {records['cbm'].run.seed}. Each row shows up to {_PER_GROUP} images, "
        "evenly spaced in test order among all that meet its rule."
    )
    return Plot("figure6", figure, description, results.design.experiment.title, provenance(results))


@styled()
def detections_figure(results: Results, dataset: DetectionSet) -> Plot:
    """Return Figure 7: the true boxes and each regime's, on the first test images."""
    arms, records = _first_common_seed(results)
    first = next(iter(records.values()))
    samples = dataset.split("test", first.run.recipe)[: len(first.details["boxes"])]
    figure, axes = panels(len(samples), 1 + len(records), (1.9, 1.7))
    titles = ["Ground truth", *(arms[name].condition.arm.label for name in records)]
    for axis, title in zip(axes[0], titles, strict=True):
        axis.set_title(title)
    for number, (row, sample) in enumerate(zip(axes, samples, strict=True)):
        picture = dataset.picture(sample)
        for axis in row:
            axis.imshow(picture, extent=(0, 1, 1, 0), aspect=picture.height / picture.width)
            bare(axis)
        for box in sample.boxes:
            _draw_box(row[0], box.corners, dataset.classes[box.label], BLUE, "--" if box.difficult else "-")
        for axis, (name, record) in zip(row[1:], records.items(), strict=True):
            for label, confidence, *corners in record.details["boxes"][number]:
                if confidence >= _LEAST_CONFIDENCE:
                    text = f"{dataset.classes[int(label)]} {confidence:.2f}"
                    _draw_box(axis, corners, text, line_style(name)["color"])
    description = (
        f"{pair_label(results.conditions[0].condition)}, seed {first.run.seed}: the first test images, "
        f"with detections of confidence {_LEAST_CONFIDENCE} or more. Dashed true boxes are marked difficult."
    )
    return Plot("figure7", figure, description, results.design.experiment.title, provenance(results))


def _write_answers(axis: Any, answers: dict[str, int], true: int, classes: Sequence[str]) -> None:
    """Write the true class above the picture, and each arm's answer beside it."""
    axis.set_title(f"True: {classes[true]}", loc="left", fontsize=8)
    for line, (arm, answer) in enumerate(answers.items()):
        sign, colour = ("✓", BLUE) if answer == true else ("✗", VERMILION)
        height = 1 - (line + 0.5) / len(answers)
        text = f"{sign} {arm}\n    {classes[answer][:24]}"
        axis.text(1.04, height, text, va="center", fontsize=6.5, color=colour, in_layout=False)


def _draw_box(axis: Any, corners: Sequence[float], text: str, colour: str, dashes: str = "-") -> None:
    left, top, right, bottom = corners
    axis.add_patch(
        Rectangle(
            (left, top),
            right - left,
            bottom - top,
            fill=False,
            edgecolor=colour,
            linestyle=dashes,
            lw=1.3,
            path_effects=[withStroke(linewidth=2.3, foreground="white")],
        )
    )
    backing = {"facecolor": colour, "pad": 0.5, "linewidth": 0}
    axis.text(
        left, top, text, color="white", fontsize=5.5, va="top", bbox=backing, clip_on=True, in_layout=False
    )


def _first_common_seed(results: Results) -> tuple[dict[str, ConditionResult], dict[str, Record]]:
    """Return the first model and data set's arms that have runs, and each one's run of one seed."""
    first_pair = next(iter(results.by_pair().values()))
    arms = {name: result for name, result in first_pair.items() if result.finished}
    seeds_by_arm = [set(result.finished) for result in arms.values()]
    seeds = set.intersection(*seeds_by_arm) if arms else set()
    if not seeds:
        results.raise_if_failed()
        raise UserError("no seed has a finished run of every regime; run them first")
    return arms, {name: result.finished[min(seeds)] for name, result in arms.items()}
