"""Plots of an experiment's scores: by epoch, against the baseline, and by a swept value.

Each takes `ax`: an Axes to draw on, or one for each panel.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from cbmlib.kit.analysis.chosen_metrics import deciding_metrics
from cbmlib.kit.analysis.comparisons import Comparison, against_baselines
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.scores import scores
from cbmlib.kit.analysis.statistics import mean_and_deviation
from cbmlib.kit.experiments.arms import known_arms, value_text
from cbmlib.kit.experiments.params import Arm
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import listed, provenance, scored_on, sentences
from cbmlib.kit.reporting.curves import draw_history, sheet_of_pairs
from cbmlib.kit.reporting.intervals import interval_sheet, published_note
from cbmlib.kit.reporting.sheet import say
from cbmlib.kit.reporting.style import line_styles, styled

# The seeds' scores, by the position of the swept value. None stands for an arm that it does not affect.
Points = dict[int | None, list[float]]


class _SweepLine(NamedTuple):
    name: str
    label: str


@styled()
def learning_curves(results: Results, ax: Any = None) -> Plot:
    """Return each arm's score over the epochs, as far as its runs have got."""
    metric = results.design.conditions[0].kind.metric  # The one that is scored during training.
    label = _score_label(results, metric)
    pairs, sheet = sheet_of_pairs(results, ax)
    styles = line_styles(result.condition.arm.name for result in results.conditions)
    for axis, arms in zip(sheet.axes, pairs, strict=True):
        for name, result in arms.items():
            draw_history(axis, result, metric, styles[name])
        axis.set(xlabel="Epoch", ylabel=label)
        if not axis.lines:
            say(axis, "not yet scored" if any(result.paused for result in arms.values()) else "not run")
    sheet.legend()
    return sheet.plot(
        f"{results.design.experiment.name}_curves",
        f"{label} by epoch",
        "Mean over the seeds that have reached each epoch; bands span them.",
        provenance(results),
    )


@styled()
def differences_plot(*experiments: Results, metric: str | None = None, ax: Any = None) -> Plot:
    """Return each arm minus its baseline: in `metric`, or else in those that the verdicts rest on."""
    groups: dict[str, list[tuple[str, Comparison]]] = defaultdict(list)
    phrases = []
    for results in experiments:
        design = results.design
        where = f"{design.experiment.name}, {design.request.profile.name}: " if len(experiments) > 1 else ""
        for shown in [metric] if metric else deciding_metrics(results):
            phrases.append(metric_named(shown).phrase)
            for comparison in against_baselines(results, shown):
                if comparison.difference and comparison.first and comparison.second:
                    baseline = comparison.second.condition.arm.label
                    heading = f"{where}{comparison.setting}: {phrases[-1]} against {baseline}"
                    groups[heading].append((comparison.first.condition.arm.label, comparison))
    return interval_sheet(groups, ax).plot(
        f"{experiments[0].design.experiment.name}_differences" if len(experiments) == 1 else "differences",
        f"Each arm minus its baseline in {listed(phrases, ' and ')}, with its 95% interval",
        sentences(
            "A difference is over the n seeds that both arms have, so it need not be that of their means.",
            published_note(groups),
        ),
        listed(map(provenance, experiments), " "),
    )


@styled()
def sweep_plot(results: Results, ax: Any = None) -> Plot:
    """Return the score against a swept setting, with a line for each arm and each value of the others."""
    experiment = results.design.experiment
    metric = deciding_metrics(results)[0]
    setting, ticks = _swept_setting(results)
    known = known_arms(results.design.request)
    line_of = {r.condition: _sweep_line(r.condition.arm, setting, known) for r in results.conditions}
    styles = line_styles(line.name for line in line_of.values())
    x_label = experiment.sweep.label if experiment.sweep else setting
    y_label = _score_label(results, metric)

    pairs, sheet = sheet_of_pairs(results, ax)
    for axis, arms in zip(sheet.axes, pairs, strict=True):
        lines: dict[_SweepLine, Points] = defaultdict(dict)
        for result in arms.values():
            point = result.condition.arm.sweep_point
            position = ticks.index(value_text(point[setting])) if setting in point else None
            lines[line_of[result.condition]][position] = list(scores(result, metric).values())
        for line, points in lines.items():
            _draw_sweep_line(axis, points, line.label, styles[line.name])
        _draw_sweep_ticks(axis, ticks, list(lines.values()))
        axis.set(xlabel=x_label, ylabel=y_label)
    sheet.legend()
    return sheet.plot(
        experiment.name if experiment.sweep else f"{experiment.name}_sweep",
        f"{y_label} by {x_label.lower()}",
        "Mean ± deviation over seeds; dots are single runs.",
        provenance(results),
    )


def _score_label(results: Results, metric: str) -> str:
    named = metric_named(metric)
    label = f"{scored_on(results).capitalize()} {named.phrase}"
    return f"{label} (%)" if named.in_percent else label


def _swept_setting(results: Results) -> tuple[str, list[str]]:
    """Return the setting for the horizontal axis, and its values: the experiment's, or that with the most."""
    values: dict[str, list[str]] = defaultdict(list)
    for result in results.conditions:
        for name, value in result.condition.arm.sweep_point.items():
            if value_text(value) not in values[name]:
                values[name].append(value_text(value))
    sweep = results.design.experiment.sweep
    if sweep:
        setting = sweep.setting.strip().lower()
    else:
        setting = max(values, key=lambda name: len(values[name]), default="")
    return setting, values[setting]


def _sweep_line(arm: Arm, setting: str, known: dict[str, Arm]) -> _SweepLine:
    """Return the line of an arm: all that differ from it only in `setting` share it."""
    if setting not in arm.sweep_point:
        return _SweepLine(arm.name, arm.label)
    others = [f"{name}={value_text(value)}" for name, value in arm.sweep_point.items() if name != setting]
    base = str(arm.swept_from)
    label = known[base].label if base in known else base
    return _SweepLine(" ".join([base, *others]), ", ".join([label, *others]))


def _draw_sweep_line(axis: Any, points: Points, label: str, style: dict[str, Any]) -> None:
    if not any(points.values()):
        return
    means, deviations = np.array([mean_and_deviation(values) for values in points.values()]).T
    deviations = np.nan_to_num(deviations)
    if None in points:
        axis.axhline(means[0], label=label, color=style["color"], linestyle=style["linestyle"])
        low, high = means[0] - deviations[0], means[0] + deviations[0]
        axis.axhspan(low, high, color=style["color"], alpha=0.1, lw=0)
        return
    axis.errorbar(list(points), means, deviations, capsize=2, label=label, **style)
    for position, values in points.items():
        axis.plot([position] * len(values), values, ".", color=style["color"], alpha=0.4, markersize=3)


def _draw_sweep_ticks(axis: Any, ticks: list[str], lines: list[Points]) -> None:
    for position in range(len(ticks)):
        if not any(points.get(position) for points in lines):
            look = {"rotation": 90, "ha": "center", "color": "0.4", "fontsize": 7}
            axis.text(position, 0.03, "no result", transform=axis.get_xaxis_transform(), **look)
    is_crowded = len(ticks) * max(map(len, ticks), default=0) > 36
    slant = {"rotation": 35, "ha": "right"} if is_crowded else {}
    axis.set_xticks(range(len(ticks)), ticks, **slant)
    axis.set_xlim(-0.5, max(len(ticks), 1) - 0.5)
