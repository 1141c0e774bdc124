"""Plots of what the regimes really applied in each epoch, from the records."""

from typing import Any, NamedTuple

import torch
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from cbmlib.kit.analysis.scores import begun_runs
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.regimes import REGISTRY, Panel
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import arms_label, listed, provenance, sentences
from cbmlib.kit.reporting.curves import Arms, draw_history, values_by_epoch
from cbmlib.kit.reporting.sheet import Sheet, say
from cbmlib.kit.reporting.style import line_styles, styled
from cbmlib.selfpaced import self_paced_weights

_TITLE = "What the regimes applied in each epoch"
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")


class _Curve(NamedTuple):
    result: ConditionResult
    entry: str  # of its runs' histories
    label: str  # of the value


class AppliedPanel(NamedTuple):
    title: str
    unit: str
    curves: list[_Curve]


def applied_panels(results: Results) -> list[AppliedPanel]:
    """Return each panel that a regime declares and the runs fill, for each model and data set."""
    pairs = results.by_pair()
    found = []
    for arms in pairs.values():
        for panel in _filled_panels(arms):
            title = f"{panel.title} {arms_label(arms)}" if len(pairs) > 1 else panel.title
            found.append(panel._replace(title=title))
    return found


@styled()
def applied_plot(results: Results, ax: Any = None) -> Plot:
    """Return what the regimes really applied in each epoch."""
    name = f"{results.design.experiment.name}_applied"
    description = sentences("Means over seeds.", _arms_without_a_curve(results))
    return _applied_sheet(results, ax).plot(name, _TITLE, description, provenance(results))


@styled()
def pacing_plot(results: Results, ax: Any = None) -> Plot:
    """Return `applied_plot` with a last panel of the self-paced weight functions."""
    sheet = _applied_sheet(results, ax, "Weight functions")
    axis = sheet.axes[-1]
    losses = torch.linspace(0, 1.5, 301)
    for mode, dashes in (("hard", "--"), ("soft", "-")):
        axis.plot(losses.numpy(), self_paced_weights(losses, 1.0, mode).numpy(), dashes, color="0.3", lw=1)
    axis.add_artist(Legend(axis, axis.lines[-2:], ["Hard", "Soft"], fontsize=6.5))
    axis.set(xlabel="Loss / age", ylabel="Weight")
    description = "Means over seeds; the weight functions are the formulas."
    return sheet.plot("pspd", _TITLE, description, provenance(results))


def _filled_panels(arms: Arms) -> list[AppliedPanel]:
    """Regimes share a panel by giving it the same title."""
    by_title: dict[str, AppliedPanel] = {}
    for result in arms.values():
        for regime in result.condition.arm.regimes:
            for panel in REGISTRY[regime].panels:
                curves = _recorded_curves(result, regime, panel)
                if curves:
                    shared = by_title.setdefault(panel.title, AppliedPanel(panel.title, panel.unit, []))
                    shared.curves.extend(curves)
    return list(by_title.values())


def _recorded_curves(result: ConditionResult, regime: str, panel: Panel) -> list[_Curve]:
    curves = [_Curve(result, f"{regime}.{name}", label) for name, label in panel.lines.items()]
    return [curve for curve in curves if values_by_epoch(result, curve.entry)]


def _arms_without_a_curve(results: Results) -> str:
    drawn = {curve.result.condition for panel in applied_panels(results) for curve in panel.curves}
    absent = [
        result.condition.arm.label
        for result in results.conditions
        if result.condition.regimes and begun_runs(result) and result.condition not in drawn
    ]
    return f"Not drawn, since they record none of these values: {listed(absent)}." if absent else ""


def _applied_sheet(results: Results, ax: Any, *more_titles: str) -> Sheet:
    """Draw the regimes' panels, and leave an empty one for each of `more_titles`."""
    panels = applied_panels(results)
    titles = [panel.title for panel in panels] or [""]
    sheet = Sheet([*titles, *more_titles], ax)
    curves = [curve for panel in panels for curve in panel.curves]
    # Where a panel has several values, the dashes tell those apart, and so each arm needs its own colour.
    dashes_are_free = all(len(_value_labels(panel)) == 1 for panel in panels)
    styles = line_styles((curve.result.condition.arm.name for curve in curves), dashed=dashes_are_free)
    for axis, panel in zip(sheet.axes, panels, strict=False):
        _draw_panel(axis, panel, styles)
    if not panels:
        say(sheet.axes[0], "nothing recorded")
    sheet.legend()
    return sheet


def _value_labels(panel: AppliedPanel) -> list[str]:
    return list(dict.fromkeys(curve.label for curve in panel.curves))


def _draw_panel(axis: Any, panel: AppliedPanel, styles: dict[str, dict[str, Any]]) -> None:
    labels = _value_labels(panel)
    dashes = {label: _DASHES[number % len(_DASHES)] for number, label in enumerate(labels)}
    for curve in panel.curves:
        style = styles[curve.result.condition.arm.name]
        if len(labels) > 1:
            style = style | {"linestyle": dashes[curve.label]}
        draw_history(axis, curve.result, curve.entry, style)
    if len(labels) > 1:
        keys = [Line2D([], [], color="0.3", linestyle=dashes[label], linewidth=1) for label in labels]
        axis.add_artist(Legend(axis, keys, labels, fontsize=6.5))
    axis.set(xlabel="Epoch", ylabel=panel.unit)
