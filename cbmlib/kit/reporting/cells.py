"""One cell of a results table: its text, and what its runs used."""

import math

import numpy as np

from cbmlib.kit.analysis.scores import metric_named, scores
from cbmlib.kit.analysis.statistics import mean_and_deviation
from cbmlib.kit.experiments.results import ConditionResult
from cbmlib.kit.reporting.text_table import NOTHING
from cbmlib.kit.store.record import Record

# By column of the CSV: the heading, and the format.
USAGE = {
    "hidden_share": ("Pixels hidden (%)", "{:.1%}"),
    "samples": ("Samples used", "{:,.0f}"),
    "steps": ("Steps", "{:,.0f}"),
}


def spread_text(mean: float, deviation: float, digits: int) -> str:
    return f"{mean:.{digits}f}" + ("" if math.isnan(deviation) else f" ± {deviation:.{digits}f}")


def measured_text(result: ConditionResult, metric: str) -> str:
    values, failed, parts = list(scores(result, metric).values()), len(result.errors), []
    if values:
        count = f"n={len(values)}" + (f", {failed} failed" if failed else "")
        parts.append(f"{spread_text(*mean_and_deviation(values), metric_named(metric).digits)} ({count})")
    elif failed:
        parts.append("failed")
    epoch, so_far = paused_scores(result, metric)
    epochs = result.condition.recipe.epochs
    if epoch:
        parts.append(f"{paused_text(so_far, metric)} at epoch {epoch} of {epochs} (n={len(so_far)})")
    elif result.paused and metric == result.condition.kind.metric:
        reached = min(len(record.history) for record in result.paused.values())
        parts.append(f"paused at epoch {reached} of {epochs}, not yet scored")
    if parts or result.finished or result.paused:
        return "; ".join(parts) or (NOTHING if result.finished else "paused")
    return "not run" if result.condition.dataset.kaggle else "missing"


def paused_scores(result: ConditionResult, metric: str) -> tuple[int | None, list[float]]:
    """Return the last scored epoch that all of its paused runs have reached, and their scores there."""
    epoch = result.paused_epoch(metric)
    values = result.values_at(epoch, metric) if epoch else {}
    return epoch, [value for seed, value in values.items() if seed in result.paused]


def paused_text(values: list[float], metric: str) -> str:
    named = metric_named(metric)
    return f"{np.mean(values):.{1 if named.in_percent else named.digits}f}"


def usage(result: ConditionResult) -> dict[str, float]:
    """Return the share of pixels hidden, and the samples and steps of a whole run, as means over seeds."""
    runs = [_usage(record) for record in result.finished.values() if record.history]
    return {name: float(np.mean([run[name] for run in runs])) if runs else math.nan for name in USAGE}


def _usage(record: Record) -> dict[str, float]:
    # Earlier releases trained on every sample in every epoch, and left a last batch of one to the one before.
    samples = record.details.get("train_samples", math.nan)
    steps = np.ceil((samples - 1) / record.run.recipe.batch_size)
    return {
        "hidden_share": float(np.mean([_hidden_share(record, entry) for entry in record.history])),
        "samples": sum(entry.get("samples", samples) for entry in record.history),
        "steps": sum(entry.get("steps", steps) for entry in record.history),
    }


def _hidden_share(record: Record, entry: dict[str, float]) -> float:
    visible = 1.0
    for regime in record.run.regimes:
        share = entry.get(f"{regime.name}.hidden_share")
        patches, grid = entry.get(f"{regime.name}.hidden_patches"), regime.options.get("grid")
        if share is None and patches is not None and grid:  # Earlier releases counted patches.
            axes = 3 if record.run.recipe.model.endswith("_3d") else 2
            total = grid**axes if isinstance(grid, int) else math.prod(grid)
            share = math.nan if regime.options.get("replacement") else patches / total
        visible *= 1 - (share or 0)
    return 1 - visible
