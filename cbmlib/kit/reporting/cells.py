"""The text of one cell of a results table."""

import math

import numpy as np

from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.scores import paused_scores, scores
from cbmlib.kit.analysis.statistics import mean_and_deviation
from cbmlib.kit.experiments.results import ConditionResult
from cbmlib.kit.reporting.text_table import NOTHING


def spread_text(mean: float, deviation: float, digits: int) -> str:
    if math.isnan(deviation):
        return f"{mean:.{digits}f}"
    return f"{mean:.{digits}f} ± {deviation:.{digits}f}"


def measured_text(result: ConditionResult, metric: str) -> str:
    """Return the finished runs' mean and the paused runs' score, or else why there is neither."""
    parts = [part for part in (_finished_text(result, metric), _paused_text(result, metric)) if part]
    if parts:
        return "; ".join(parts)
    if result.finished:  # Their records lack this metric.
        return NOTHING
    if result.paused:
        return "paused"
    return "not run" if result.condition.dataset.kaggle else "missing"


def failure_text(result: ConditionResult) -> str:
    return "diverged" if result.diverged else "failed"


def rough_mean_text(values: list[float], metric: str) -> str:
    """Return the mean of paused runs, with fewer digits than a result gets."""
    named = metric_named(metric)
    digits = 1 if named.in_percent else named.digits
    return f"{np.mean(values):.{digits}f}"


def usage_text(name: str, value: float) -> str:
    if math.isnan(value):
        return "unknown"
    return f"{100 * value:.1f}" if name == "hidden_share" else f"{value:,.0f}"


def _finished_text(result: ConditionResult, metric: str) -> str:
    values = list(scores(result, metric).values())
    if not values:
        return failure_text(result) if result.errors else ""
    count = f"n={len(values)}"
    if result.errors:
        count += f", {len(result.errors)} {failure_text(result)}"
    return f"{spread_text(*mean_and_deviation(values), metric_named(metric).digits)} ({count})"


def _paused_text(result: ConditionResult, metric: str) -> str:
    epoch, values = paused_scores(result, metric)
    epochs = result.condition.recipe.epochs
    if epoch:
        return f"{rough_mean_text(values, metric)} at epoch {epoch} of {epochs} (n={len(values)})"
    if result.paused and metric == result.condition.kind.metric:
        reached = min(len(record.history) for record in result.paused.values())
        return f"paused at epoch {reached} of {epochs}, not yet scored"
    return ""
