"""Scores by class, and which classes are taken for which."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cbmlib.kit.analysis.frames import CELL, Row
from cbmlib.kit.reporting.style import panels

_MOST_MATRICES, _MOST_LABELLED_CLASSES = 6, 12


def class_scores(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each class's counts and each arm's mean score on it: accuracy in percent, or a detector's AP."""
    rows: dict[Any, Row] = {}
    for _, arm in runs[runs.status == "finished"].groupby(CELL, sort=False):
        first, by_run = arm.iloc[0], [_scores_by_protocol(run) for run in arm.itertuples()]
        for protocol in by_run[0]:
            means = np.array([scores[protocol] for scores in by_run], dtype=float).mean(0)
            for number, name in enumerate(first.classes):
                about: Row = {"Setting": f"{first.model_label}, {first.data_label}", "Class": name}
                if protocol:
                    about["Protocol"] = protocol
                if "class_counts" in first.details:
                    about["Training samples"] = first.details["class_counts"][number]
                if len(first.labels):
                    about[f"{first.settings['evaluate_on'].capitalize()} samples"] = (
                        first.labels == number
                    ).sum()
                rows.setdefault((about["Setting"], name, protocol), about)[first.label] = means[number]
    return pd.DataFrame(list(rows.values()))


def confusions(runs: pd.DataFrame) -> pd.DataFrame:
    """Return how many scored samples of each true class got each answer, as a mean over the seeds."""
    rows = []
    for cell, arm in runs[runs.labels.map(len) > 0].groupby(CELL, sort=False):
        counts, classes = _confusion(arm), arm.iloc[0].classes
        rows += [(*cell, classes[i], classes[j], counts[i, j]) for i, j in np.argwhere(counts)]
    return pd.DataFrame(rows, columns=["model", "dataset", "regime", "true", "predicted", "samples"])


def plot_confusions(runs: pd.DataFrame) -> Figure | None:
    """Draw the first arms' confusion matrices, each row in percent of its true class."""
    arms = [arm for _, arm in runs[runs.labels.map(len) > 0].groupby(CELL, sort=False)][:_MOST_MATRICES]
    if not arms:
        return None
    figure, axes = panels([arm.iloc[0].label for arm in arms], height=2.8)
    for axis, arm in zip(axes, arms, strict=True):
        counts, names = _confusion(arm), [name[:14] for name in arm.iloc[0].classes]
        shares = 100 * counts / counts.sum(1, keepdims=True).clip(1e-9)
        axis.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
        axis.set(xlabel="Answer", ylabel="True class")
        if len(names) <= _MOST_LABELLED_CLASSES:
            axis.set_xticks(range(len(names)), names, rotation=90, fontsize=6.5)
            axis.set_yticks(range(len(names)), names, fontsize=6.5)
            for row, column in np.argwhere(shares >= 5):
                colour = "white" if shares[row, column] > 55 else "black"
                axis.text(
                    column, row, f"{shares[row, column]:.0f}", ha="center", va="center", size=6, c=colour
                )
    return figure


def _confusion(arm: pd.DataFrame) -> np.ndarray:
    counts = np.zeros((len(arm.iloc[0].classes),) * 2)
    for run in arm.itertuples():
        np.add.at(counts, (run.labels, run.predictions), 1 / len(arm))
    return counts


def _scores_by_protocol(run: Any) -> dict[str, list[float]]:
    if "ap50" in run.details:
        return {"ultralytics": run.details["ap50"], "VOC": run.details["ap50_voc"]}
    answers = [run.predictions[run.labels == label] == label for label in range(len(run.classes))]
    return {"": [100 * right.mean() if len(right) else math.nan for right in answers]}
