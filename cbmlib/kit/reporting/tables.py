"""The tables of an experiment: its results, its differences, and their tests."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cbmlib.kit.analysis.chosen_metrics import reported_metrics
from cbmlib.kit.analysis.comparisons import (
    Comparison,
    against_baselines,
    cochran_by_seed,
    compare,
    pair_label,
    with_baselines,
)
from cbmlib.kit.analysis.metrics import METRICS, metric_named
from cbmlib.kit.analysis.published import Published, has_the_papers_protocol
from cbmlib.kit.analysis.scores import majority_text, runs_with_unequal_classes
from cbmlib.kit.analysis.statistics import Difference, holm_adjusted
from cbmlib.kit.analysis.timing import relative_time
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.data.classes import positive_class
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.captions import listed, origin, protocol, provenance, scored_on, sentences
from cbmlib.kit.reporting.cells import measured_text
from cbmlib.kit.reporting.paper_layout import typeset
from cbmlib.kit.reporting.remedies import how_to_get, what_is_lacking, what_is_left_out
from cbmlib.kit.reporting.results_csv import identity_columns, results_frame
from cbmlib.kit.reporting.results_grid import ResultsGrid
from cbmlib.kit.reporting.text_table import NOTHING, Table
from cbmlib.kit.support.errors import unknown

_MOST_COCHRAN_TESTS = 3  # in a cell; the CSV has them all


def results_table(results: Results, with_published: bool = False) -> Table:
    """Return measured mean ± deviation and n beside the published figure.

    The LaTeX has the published figures only if the runs follow the paper's protocol, or `with_published`.
    """
    grid = ResultsGrid(results)
    figures = metric_named(grid.metrics[0]).label if len(grid.metrics) == 1 else "Scores"
    what = f"{figures} on the {scored_on(results)} set at the last epoch"
    description = sentences(
        f"{what}, mean ± sample deviation over n seeds.", protocol(results), *_results_notes(grid)
    )
    rows = [[*row.names, *(row.texts.get(column, NOTHING) for column in grid.columns)] for row in grid.rows]
    return Table(
        results.design.experiment.name,
        results.design.experiment.title,
        description,
        header=[*grid.keys, *(column.heading for column in grid.columns)],
        rows=rows,
        frame=results_frame(grid),
        keys=len(grid.keys),
        typeset=typeset(grid, what, with_published or has_the_papers_protocol(results.design)),
        provenance=sentences(origin(results), *_remedies(grid), *what_is_left_out(results)),
    )


def differences_table(results: Results, metrics: Sequence[str] | None = None) -> Table:
    """Return each arm minus its baseline in `metrics`, or in all that it reports, and its relative time."""
    metrics = [_known_metric(results, metric) for metric in metrics or reported_metrics(results)]
    published = Published(results.design)
    rows, numbers = [], []
    for result, baseline in with_baselines(results):
        comparisons = [compare(result, baseline, metric, published) for metric in metrics]
        time = relative_time(result, baseline)
        names = [pair_label(result.condition), result.condition.arm.label, baseline.condition.arm.label]
        time_text = NOTHING if math.isnan(time) else f"{time:.2f}"
        rows.append([*names, *map(_difference_text, comparisons), time_text])
        identity = identity_columns(result.condition) | {"baseline": baseline.condition.arm.name}
        for comparison in comparisons:
            difference = _difference_numbers(comparison)
            numbers.append(identity | {"metric": comparison.metric} | difference | {"relative_time": time})
    return Table(
        f"{results.design.experiment.name}_differences",
        "Differences and training time",
        "Each arm minus its baseline, with the 95% interval over the seeds that both have. "
        "Time is a multiple of the baseline's on like hardware and, on a CPU, at about the same hour; "
        "a dash marks an arm with no such pair of runs.",
        header=["Setting", "Regime", "Against", *(metric_named(m).label for m in metrics), "Time (×)"],
        rows=rows,
        frame=pd.DataFrame(numbers) if numbers else None,
        keys=2,
        provenance=provenance(results),
    )


def tests_table(results: Results, holm: bool = False, metric: str | None = None) -> Table:
    """Return each arm against its baseline, and its best epoch. `holm` shows corrected p-values."""
    metric = _known_metric(results, metric or results.metrics[0])
    named = metric_named(metric)
    comparisons = {c.first.condition: c for c in against_baselines(results, metric) if c.first}
    p_values = {condition: _p_value(comparison) for condition, comparison in comparisons.items()}
    corrected = dict(zip(p_values, holm_adjusted(list(p_values.values())), strict=True))

    texts, numbers = [], []
    for result in results.conditions:
        condition = result.condition
        comparison = comparisons.get(condition)
        baseline = comparison.second if comparison else None
        cochran = cochran_by_seed(result, baseline) if baseline else []
        p_holm = corrected.get(condition, math.nan)
        best = measured_text(result, f"best_{metric}") if result.finished else NOTHING
        texts.append(
            {
                "Setting": pair_label(condition),
                "Regime": condition.arm.label,
                "Against": baseline.condition.arm.label if baseline else NOTHING,
                f"Difference ({named.unit}) [95% interval]": _difference_text(comparison),
                "With the test set": _overall_text(comparison),
                "p, Holm-corrected": _p_text(p_holm) if holm else NOTHING,
                "Cochran's Q by seed": _cochran_text(cochran),
                f"{named.label} at the best {scored_on(results)} epoch": best,
            }
        )
        numbers.append(
            identity_columns(condition)
            | {"baseline": baseline.condition.arm.name if baseline else ""}
            | _test_numbers(comparison, cochran)
            | {"p": p_values.get(condition, math.nan), "p_holm": p_holm, "metric": metric}
        )

    frame = pd.DataFrame(texts)
    empty = [heading for heading in frame.columns[4:] if (frame[heading] == NOTHING).all()]
    frame = frame.drop(columns=empty)
    tests = sum(not math.isnan(p) for p in p_values.values())
    return Table(
        f"{results.design.experiment.name}_tests",
        f"Differences in {named.phrase}, and tests",
        _tests_description(results, list(comparisons.values()), tests if holm else None),
        header=list(frame.columns),
        rows=frame.to_numpy().tolist(),
        frame=pd.DataFrame(numbers),
        keys=2,
        provenance=provenance(results),
    )


def _known_metric(results: Results, metric: str) -> str:
    known = {*METRICS, *results.metrics}
    for record in results.records:
        known |= record.metrics.keys()
    if metric.lower() not in known:
        raise unknown("metric", metric, known)
    return metric.lower()


def _results_notes(grid: ResultsGrid) -> list[str]:
    results = grid.results
    notes = []
    if results.paused_records:
        notes.append("A paused figure is from partway through the full schedule, and gives no verdict.")
        notes += [_at_the_common_epoch(comparison) for comparison in against_baselines(results)]
    if any(column.is_published for column in grid.columns):
        notes.append("Published figures are the paper's, over five runs of its full protocol.")
    if "sensitivity" in results.metrics:
        binary = [record.classes for record in results.records if len(record.classes) == 2]
        positive = [classes[positive_class(classes)] for classes in binary]
        notes.append(f"Positive class: {listed(positive)}.")
    notes += dict.fromkeys(map(majority_text, runs_with_unequal_classes(results)))
    return [*notes, results.design.experiment.note]


def _at_the_common_epoch(comparison: Comparison) -> str:
    """Give the difference of two paused arms, if the table shows them at different epochs."""
    first, second, difference = comparison.first, comparison.second, comparison.difference
    if not (comparison.epoch and difference and first and second):
        return ""
    if first.paused_epoch(comparison.metric) == second.paused_epoch(comparison.metric):
        return ""
    return (
        f"{comparison.setting}, {comparison.arms} at epoch {comparison.epoch}, which both have reached: "
        f"{difference.mean:+.{comparison.digits}f} {metric_named(comparison.metric).unit}."
    )


def _remedies(grid: ResultsGrid) -> list[str]:
    """Say how to get the runs that are lacking, and the data of the rows that have no condition."""
    with_conditions = {result.condition.dataset.name for result in grid.results.conditions}
    others = dict.fromkeys(row.dataset for row in grid.unmeasured if row.dataset not in with_conditions)
    by_hand = [CATALOG[name] for name in others if CATALOG[name].kaggle]
    return [*what_is_lacking(grid.results), *map(how_to_get, by_hand)]


def _tests_description(results: Results, comparisons: list[Comparison], holm_tests: int | None) -> str:
    notes = ["Measured. Each difference is paired by seed, over the seeds that both arms have."]
    if any(comparison.overall and comparison.overall.interval for comparison in comparisons):
        notes.append("The second interval also counts the size of the test set.")
    if any(comparison.epoch for comparison in comparisons):
        notes.append("Paused arms are compared at the last scored epoch that both reached.")
    if holm_tests is not None:
        notes.append(f"Holm's correction is over this table's {holm_tests} t tests.")
    if results.records:
        notes.append(
            "Cochran's Q compares two trained models' right answers, and ignores the variation between runs. "
            "The best epoch is chosen on the scored set, as in the authors' code, so it decides nothing here."
        )
    return sentences(*notes)


def _p_value(comparison: Comparison) -> float:
    return comparison.over_seeds.p if comparison.over_seeds and not comparison.epoch else math.nan


def _p_text(p: float) -> str:
    if math.isnan(p):
        return NOTHING
    return "p<0.001" if p < 0.001 else f"p={p:.3f}"


def _cochran_text(tests: list[tuple[float, float]]) -> str:
    if len(tests) > _MOST_COCHRAN_TESTS:
        return f"p<0.05 for {sum(p < 0.05 for _, p in tests)} of {len(tests)} seeds"
    return "; ".join(f"{q:.1f} ({_p_text(p)})" for q, p in tests) or NOTHING


def _difference_text(comparison: Comparison | None) -> str:
    if comparison is None:
        return NOTHING
    if comparison.over_seeds:
        return f"{comparison.over_seeds.text(comparison.digits)}, {comparison.count}"
    return "paused" if comparison.first and comparison.first.paused else "missing"


def _overall_text(comparison: Comparison | None) -> str:
    if comparison and comparison.overall and comparison.overall.interval:
        return comparison.overall.interval_text(comparison.digits)
    return NOTHING


def _ends(difference: Difference | None) -> tuple[float, float]:
    return difference.interval if difference and difference.interval else (math.nan, math.nan)


def _difference_numbers(comparison: Comparison | None) -> dict[str, Any]:
    """Return the difference of finished runs."""
    difference = comparison.over_seeds if comparison and not comparison.epoch else None
    low, high = _ends(difference)
    return {
        "difference": difference.mean if difference else math.nan,
        "low": low,
        "high": high,
        "n": difference.n if difference else 0,
    }


def _test_numbers(comparison: Comparison | None, cochran: list[tuple[float, float]]) -> dict[str, Any]:
    overall_low, overall_high = _ends(comparison.overall if comparison else None)
    numbers = _difference_numbers(comparison) | {
        "cochran_q": " ".join(f"{q:.6g}" for q, _ in cochran),
        "cochran_p": " ".join(f"{p:.3g}" for _, p in cochran),
        "overall_low": overall_low,
        "overall_high": overall_high,
        "paused_epoch": math.nan,
        "paused_difference": math.nan,
        "paused_n": math.nan,
    }
    if comparison and comparison.epoch and comparison.over_seeds:
        paused = comparison.over_seeds
        numbers |= {"paused_epoch": comparison.epoch, "paused_difference": paused.mean, "paused_n": paused.n}
    return numbers
