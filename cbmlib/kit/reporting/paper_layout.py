"""A results table to submit: bare figures, the best in bold, and a short caption."""

from collections import defaultdict

import numpy as np

from cbmlib.kit.analysis.comparisons import against_baselines, pair_label
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.scores import paused_scores, scores
from cbmlib.kit.analysis.statistics import mean_and_deviation
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captions import baselines_text, listed, size_text
from cbmlib.kit.reporting.cells import failure_text, rough_mean_text, spread_text
from cbmlib.kit.reporting.latex import Entry, Heading, Typeset
from cbmlib.kit.reporting.results_grid import Column, ResultsGrid, Row
from cbmlib.kit.reporting.text_table import NOTHING

_ARROWS = {1: "↑", -1: "↓", 0: ""}


def typeset(grid: ResultsGrid, what: str, with_published: bool) -> Typeset:
    """Return the table as a paper prints it. `what` names its figures."""
    rows, columns = grid.rows, grid.columns
    if not with_published:
        rows = [row for row in rows if row.results]
        columns = [column for column in columns if not column.is_published]
    # What all rows share, such as their model, goes into the caption. The last key is the regime.
    keys = range(len(grid.keys))
    shared = [key for key in keys[:-1] if len({row.names[key] for row in rows}) == 1]
    kept = [key for key in keys if key not in shared]

    entries = {metric: _entries(grid.results, metric) for metric in grid.metrics}

    def entry(row: Row, column: Column) -> Entry:
        if column in row.results:
            return entries[column.metric][row.results[column].condition]
        return Entry(row.texts.get(column, NOTHING))

    body = []
    for row in rows:
        names = [Entry(row.names[key]) for key in kept]
        body.append(names + [entry(row, column) for column in columns])
    header = [Heading(grid.keys[key]) for key in kept] + _headings(columns)
    setting = listed(rows[0].names[key] for key in shared)
    caption = _caption(grid.results, what, setting, [entry for row in body for entry in row])
    return Typeset(caption, header, body, len(kept), centred=True)


def _headings(columns: list[Column]) -> list[Heading]:
    if all(column.part == "measured" or not column.label for column in columns):
        return [Heading(column.label or column.part) for column in columns]
    return [Heading(column.part.capitalize(), group=column.label) for column in columns]


def _caption(results: Results, what: str, setting: str, entries: list[Entry]) -> str:
    profile = results.design.request.profile
    scale = [setting] if setting else []
    if results.records:
        scale.append(size_text(results.records))
    if not profile.evidence:
        scale.append(f"{profile.name} profile")
    if scale:
        what += f" for {listed(scale)}"
    parts = [f"{what}: mean ± deviation over {_seed_counts(results)}"]
    if any(entry.bold for entry in entries):
        parts.append("the best is bold")
    if any(entry.mark for entry in entries):
        parts.append(
            f"↑ and ↓ are above or below the baseline ({baselines_text(results)}) by a paired 95% interval"
        )
    if any(result.status == "missing" for result in results.conditions):
        parts.append("a dash is not run")
    return "; ".join(parts) + "."


def _entries(results: Results, metric: str) -> dict[Condition, Entry]:
    arrows = {}
    if results.design.request.profile.evidence:
        for comparison in against_baselines(results, metric):
            if comparison.first and comparison.difference and comparison.complete:
                arrows[comparison.first.condition] = _ARROWS[comparison.difference.sign]
    best = _best(results, metric)
    entries = {}
    for result in results.conditions:
        condition = result.condition
        values = list(scores(result, metric).values())
        if values:
            text = spread_text(*mean_and_deviation(values), metric_named(metric).digits)
            entries[condition] = Entry(text, bold=condition in best, mark=arrows.get(condition, ""))
        else:
            entries[condition] = Entry(_unfinished_text(result, metric))
    return entries


def _best(results: Results, metric: str) -> list[Condition]:
    """Return the conditions whose mean, as it is printed, is the best among two or more rivals."""
    named = metric_named(metric)
    rivals: dict[object, dict[Condition, float]] = defaultdict(dict)
    for result in results.conditions:
        values = list(scores(result, metric).values())
        if values:
            # Arms with wrong labels have another task, and so their own best.
            task = (result.condition.pair, result.condition.recipe.label_noise)
            rivals[task][result.condition] = round(named.direction * np.mean(values), named.digits)
    best = []
    for means in rivals.values():
        if len(means) > 1:
            best += [condition for condition, mean in means.items() if mean == max(means.values())]
    return best


def _unfinished_text(result: ConditionResult, metric: str) -> str:
    epoch, values = paused_scores(result, metric)
    if epoch:
        return f"{rough_mean_text(values, metric)} (epoch {epoch})"
    if result.errors:
        return failure_text(result)
    return "paused" if result.paused else NOTHING


def _seed_counts(results: Results) -> str:
    """Return the number of seeds that most arms have, and then the exceptions."""
    conditions_by_count = defaultdict(list)
    counts_by_arm = defaultdict(set)
    for result in results.conditions:
        count = len(result.finished or result.paused)
        if count:
            conditions_by_count[count].append(result.condition)
            counts_by_arm[result.condition.arm.name].add(count)
    if not conditions_by_count:
        return "seeds"

    def name(condition: Condition) -> str:
        if len(counts_by_arm[condition.arm.name]) > 1:
            return f"{condition.arm.label} on {pair_label(condition)}"
        return condition.arm.label

    usual, *others = sorted(conditions_by_count, key=lambda count: -len(conditions_by_count[count]))
    text = "n=1 seed" if usual == 1 else f"n={usual} seeds"
    exceptions = [f"n={count} for {listed(map(name, conditions_by_count[count]))}" for count in others]
    return f"{text} ({'; '.join(exceptions)})" if exceptions else text
