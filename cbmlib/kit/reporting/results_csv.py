"""The numbers behind a results table, with a row for each cell. docs/statistics.md lists the columns."""

import math
from typing import Any

import pandas as pd

from cbmlib.kit.analysis.scores import paused_scores, scores
from cbmlib.kit.analysis.statistics import mean_and_deviation
from cbmlib.kit.analysis.usage import usage
from cbmlib.kit.experiments.arms import value_text
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.results import ConditionResult
from cbmlib.kit.reporting.captions import listed
from cbmlib.kit.reporting.results_grid import ResultsGrid, Unmeasured

Numbers = dict[str, Any]


def results_frame(grid: ResultsGrid) -> pd.DataFrame:
    measured = [_measured_row(grid, result) for result in grid.results.conditions]
    return pd.DataFrame(measured + [_unmeasured_row(grid, source) for source in grid.unmeasured])


def identity_columns(condition: Condition) -> Numbers:
    return {"model": condition.recipe.model, "dataset": condition.dataset.name, "regime": condition.arm.name}


def _prefixes(grid: ResultsGrid) -> dict[str, str]:
    """Return what the columns of each metric begin with."""
    first, *others = grid.metrics
    return {first: "", f"best_{first}": "best_test_epoch_"} | {metric: f"{metric}_" for metric in others}


def _measured_row(grid: ResultsGrid, result: ConditionResult) -> Numbers:
    row = identity_columns(result.condition)
    for metric, prefix in _prefixes(grid).items():
        row[f"{prefix}mean"], row[f"{prefix}std"] = mean_and_deviation(list(scores(result, metric).values()))
        if not prefix:
            row |= {"n": len(result.finished), "published_mean": math.nan, "published_std": math.nan}
        figure = grid.published.score_for(result.condition, metric)
        if figure:
            # A stand-in's row never holds another setting's figure as its own.
            row[f"{prefix}published_mean"] = math.nan if figure.setting else figure.mean
            row[f"{prefix}published_std"] = math.nan if figure.setting else figure.deviation

    paused_epoch, paused_values = paused_scores(result, grid.metrics[0])
    runs = result.finished or result.paused
    row |= {
        "metric": grid.metrics[0],
        "status": result.status,
        "failed": len(result.errors),
        "profile": grid.results.design.request.profile.name,
        "seeds": " ".join(map(str, result.finished)),
        "hardware": listed(sorted(record.hardware for record in runs.values())),
        "runs": " ".join(record.run.key for record in result.finished.values()),
        "paused_epoch": paused_epoch or math.nan,
        "paused_mean": mean_and_deviation(paused_values)[0],
        "paused_n": len(paused_values) or len(result.paused) or math.nan,
        "paused_runs": " ".join(record.run.key for record in result.paused.values()),
    }
    used = usage(result)
    row |= {name: used.get(name, math.nan) for name in grid.usage_names}
    return row | {name: value_text(value) for name, value in result.condition.arm.sweep_point.items()}


def _unmeasured_row(grid: ResultsGrid, source: Unmeasured) -> Numbers:
    row: Numbers = {"model": source.model, "dataset": source.dataset, "regime": source.regime, "n": 0}
    for metric, prefix in _prefixes(grid).items():
        if metric in source.figures:
            row[f"{prefix}published_mean"], row[f"{prefix}published_std"] = source.figures[metric]
    return row | {"status": "quoted" if source.is_quoted else "published"}
