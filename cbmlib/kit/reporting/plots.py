"""Plots of measured results. Each takes `ax`: an Axes to draw on, or one for each panel."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cbmlib.kit.analysis.scores import confusion, first_classified, metric_named, scores
from cbmlib.kit.analysis.statistics import mean_and_deviation
from cbmlib.kit.experiments.arms import known_arms, value_text
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.regimes.base import Panel
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import arms_label, pair_label, provenance, scored_on
from cbmlib.kit.reporting.sheet import Sheet, say
from cbmlib.kit.reporting.style import line_styles, styled
from cbmlib.selfpaced import self_paced_weights

Arms = dict[str, ConditionResult]
_MOST_LABELLED_CLASSES, _MOST_MATRICES = 12, 6
_APPLIED = "What the regimes applied in each epoch"


@styled()
def learning_curves(results: Results, ax: Any = None) -> Plot:
    """Return each arm's score over the epochs, as far as its runs have got."""
    metric, (pairs, sheet) = results.metrics[0], _sheet_of_pairs(results, ax)
    styles = line_styles(result.condition.arm.name for result in results.conditions)
    for axis, arms in zip(sheet.axes, pairs, strict=True):
        for name, result in arms.items():
            _draw_history(axis, result, metric, label=result.condition.arm.label, **styles[name])
        axis.set(xlabel="Epoch", ylabel=_score_label(results))
        if not axis.lines:
            say(axis, "not yet scored" if any(result.paused for result in arms.values()) else "not run")
    sheet.legend()
    note = "Mean over the seeds that have reached each epoch; bands span them."
    name, title = f"{results.design.experiment.name}_curves", f"{_score_label(results)} by epoch"
    return sheet.plot(name, title, f"{note} {provenance(results)}")


@styled()
def sweep_plot(results: Results, ax: Any = None) -> Plot:
    """Return the score against a swept setting, with a line for each arm and each value of the others."""
    experiment, metric = results.design.experiment, results.metrics[0]
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results.conditions:
        for name, value in result.condition.arm.sweep_point.items():
            values[name][value_text(value)] = None
    setting = max(values, key=lambda name: len(values[name]), default="")
    if experiment.sweep:
        setting = experiment.sweep.setting.strip().lower()
    ticks, (pairs, sheet) = list(values[setting]), _sheet_of_pairs(results, ax)
    labels = {name: arm.label for name, arm in known_arms(results.design.request).items()}

    def line_of(result: ConditionResult) -> tuple[str, str]:
        arm = result.condition.arm
        if setting not in arm.sweep_point:
            return arm.name, arm.label
        others = [f"{name}={value_text(value)}" for name, value in arm.sweep_point.items() if name != setting]
        base = str(arm.swept_from)
        return " ".join([base, *others]), ", ".join([labels.get(base, base), *others])

    styles = line_styles(line_of(result)[0] for result in results.conditions)
    for axis, arms in zip(sheet.axes, pairs, strict=True):
        lines: dict[tuple[str, str], dict[int | None, list[float]]] = defaultdict(dict)
        for result in arms.values():
            point = result.condition.arm.sweep_point
            position = ticks.index(value_text(point[setting])) if setting in point else None
            lines[line_of(result)][position] = list(scores(result, metric).values())
        for (name, label), runs in lines.items():
            _draw_sweep_line(axis, runs, label, styles[name])
        for position in range(len(ticks)):
            if not any(runs.get(position) for runs in lines.values()):
                look = {"rotation": 90, "ha": "center", "color": "0.4", "fontsize": 7}
                axis.text(position, 0.03, "no result", transform=axis.get_xaxis_transform(), **look)
        crowded = len(ticks) * max(map(len, ticks), default=0) > 36
        axis.set_xticks(range(len(ticks)), ticks, **({"rotation": 35, "ha": "right"} if crowded else {}))
        axis.set(xlabel=experiment.sweep.label if experiment.sweep else setting, ylabel=_score_label(results))
        axis.set_xlim(-0.5, max(len(ticks), 1) - 0.5)
    sheet.legend()
    return sheet.plot(
        experiment.name if experiment.sweep else f"{experiment.name}_sweep",
        f"{_score_label(results)} by {experiment.sweep.label.lower() if experiment.sweep else setting}",
        f"Mean ± deviation over seeds; dots are single runs. {provenance(results)}",
    )


def applied_panels(results: Results) -> list[tuple[Panel, str, list[ConditionResult]]]:
    """Return each panel that a regime declares and the runs fill, with its subtitle and arms."""
    found = []
    for arms in (pairs := results.by_pair()).values():
        shown: dict[str, tuple[Panel, list[ConditionResult]]] = {}
        for result in arms.values():
            for regime in result.condition.arm.regimes:
                for panel in REGISTRY[regime].panels:
                    members = shown.get(panel.title, (panel, []))[1]
                    if _entries(result, panel) and result not in members:
                        shown[panel.title] = panel, [*members, result]
        found += [(panel, arms_label(arms) * (len(pairs) > 1), members) for panel, members in shown.values()]
    return found


@styled()
def applied_plot(results: Results, ax: Any = None) -> Plot:
    """Return what the regimes really applied in each epoch, from the records."""
    name, note = f"{results.design.experiment.name}_applied", f"Means over seeds. {provenance(results)}"
    return _applied_sheet(results, ax).plot(name, _APPLIED, note)


@styled()
def pacing_plot(results: Results, ax: Any = None) -> Plot:
    """Return `applied_plot` with a last panel of the self-paced weight functions."""
    sheet = _applied_sheet(results, ax, "Weight functions")
    axis, losses = sheet.axes[-1], torch.linspace(0, 1.5, 301)
    for mode, line in (("hard", "--"), ("soft", "-")):
        axis.plot(losses.numpy(), self_paced_weights(losses, 1.0, mode).numpy(), line, color="0.3", lw=1)
    axis.add_artist(Legend(axis, axis.lines[-2:], ["Hard", "Soft"], fontsize=6.5))
    axis.set(xlabel="Loss / age", ylabel="Weight")
    note = f"Means over seeds; the weight functions are the formulas. {provenance(results)}"
    return sheet.plot("pspd", _APPLIED, note)


@styled()
def confusion_plot(results: Results, ax: Any = None) -> Plot:
    """Return the first arms' confusion matrices, each row as shares of its true class."""
    shown = [(r, record.classes) for r in results.conditions if (record := first_classified([r]))][
        :_MOST_MATRICES
    ]
    several = len(results.by_pair()) > 1
    titles = [r.condition.arm.label + f", {pair_label(r.condition)}" * several for r, _ in shown]
    sheet = Sheet(titles or [""], ax, height=2.8)
    for axis, (result, classes) in zip(sheet.axes, shown, strict=False):
        counts = confusion(result)
        shares = 100 * counts / counts.sum(1, keepdims=True).clip(1e-9)
        axis.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
        axis.set(xlabel="Answer", ylabel="True class")
        if len(classes) <= _MOST_LABELLED_CLASSES:
            names = [name[:14] for name in classes]
            axis.set_xticks(range(len(names)), names, rotation=90 * (sum(map(len, names)) > 24), fontsize=6.5)
            axis.set_yticks(range(len(names)), names, fontsize=6.5)
            for row, column in np.argwhere(shares >= (0 if len(classes) < 5 else 5)):
                colour = "white" if shares[row, column] > 55 else "black"
                look = {"ha": "center", "va": "center", "fontsize": 6, "color": colour, "in_layout": False}
                axis.text(column, row, f"{shares[row, column]:.0f}", **look)
    if not shown:
        say(sheet.axes[0], "not run")
    note = (
        "Each row is in percent of its class's test samples, from white (0) to blue (100); means over seeds."
    )
    name = f"{results.design.experiment.name}_confusion"
    return sheet.plot(name, "Confusion matrices", f"{note} {provenance(results)}")


def _sheet_of_pairs(results: Results, ax: Any) -> tuple[list[Arms], Sheet]:
    """Only a model and data set that has runs gets a panel."""
    every = list(results.by_pair().values())
    pairs = [arms for arms in every if any(r.finished or r.paused for r in arms.values())] or every[:1]
    return pairs, Sheet(list(map(arms_label, pairs)), ax, most_columns=4 if len(pairs) in (7, 8, 12) else 3)


def _applied_sheet(results: Results, ax: Any, *more_titles: str) -> Sheet:
    """Draw the regimes' panels, and leave an empty one for each of `more_titles`."""
    panels = applied_panels(results)
    titles = [f"{panel.title} {where}".strip() for panel, where, _ in panels] or [""]
    sheet = Sheet([*titles, *more_titles], ax)
    styles = line_styles(result.condition.arm.name for result in results.conditions)
    for axis, (panel, _, arms) in zip(sheet.axes, panels, strict=False):
        # An arm has a colour and a marker; the panel's values have the dashes.
        dashes: dict[str, Any] = {}
        for result in arms:
            for entry, label in _entries(result, panel).items():
                line = dashes.setdefault(label, ("-", "--", ":", "-.")[len(dashes) % 4])
                style = styles[result.condition.arm.name] | {"linestyle": line}
                _draw_history(axis, result, entry, label=result.condition.arm.label, **style)
        if len(dashes) > 1:
            keys = [Line2D([], [], color="0.3", linestyle=line, linewidth=1) for line in dashes.values()]
            axis.add_artist(Legend(axis, keys, list(dashes), fontsize=6.5))
        axis.set(xlabel="Epoch", ylabel=panel.unit)
    if not panels:
        say(sheet.axes[0], "nothing recorded")
    sheet.legend()
    return sheet


def _score_label(results: Results) -> str:
    named = metric_named(results.metrics[0])
    return f"{scored_on(results).capitalize()} {named.phrase}{' (%)' * named.in_percent}"


def _entries(result: ConditionResult, panel: Panel) -> dict[str, str]:
    """Return the label of each entry of the arm's histories that belongs in `panel`."""
    recorded = {name for r in (result.finished | result.paused).values() for e in r.history for name in e}
    return {
        f"{regime}.{name}": label
        for regime in result.condition.arm.regimes
        for declared in REGISTRY[regime].panels
        for name, label in declared.lines.items()
        if declared.title == panel.title and f"{regime}.{name}" in recorded
    }


def _draw_history(axis: Any, result: ConditionResult, name: str, **style: Any) -> None:
    by_epoch = defaultdict(list)
    for record in (result.finished | result.paused).values():
        for entry in record.history:
            if name in entry:
                by_epoch[entry["epoch"]].append(entry[name])
    if not by_epoch:
        return
    epochs, values = zip(*sorted(by_epoch.items()), strict=True)
    marked = list(range(len(epochs)))[:: -max(1, len(epochs) // 6)]
    axis.plot(epochs, list(map(np.mean, values)), markevery=marked, linewidth=1.1, **style)
    if any(len(some) > 1 for some in values):
        axis.fill_between(
            epochs, list(map(min, values)), list(map(max, values)), color=style["color"], alpha=0.1, lw=0
        )
    axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def _draw_sweep_line(
    axis: Any, runs: dict[int | None, list[float]], label: str, style: dict[str, Any]
) -> None:
    if not any(runs.values()):
        return
    means, deviations = np.array([mean_and_deviation(values) for values in runs.values()]).T
    deviations = np.nan_to_num(deviations)
    if None in runs:  # The setting does not affect this arm.
        axis.axhline(means[0], label=label, **style | {"marker": ""})
        axis.axhspan(
            means[0] - deviations[0], means[0] + deviations[0], color=style["color"], alpha=0.1, lw=0
        )
        return
    axis.errorbar(list(runs), means, deviations, capsize=2, label=label, **style)
    for position, values in runs.items():
        axis.plot([position] * len(values), values, ".", color=style["color"], alpha=0.4, markersize=3)
