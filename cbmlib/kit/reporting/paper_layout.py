"""A results table as the paper prints it: bare figures, the best in bold, and the rest in the caption."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from cbmlib.kit.analysis.comparisons import against_baselines, with_baselines
from cbmlib.kit.analysis.scores import metric_named, scores
from cbmlib.kit.analysis.statistics import mean_and_deviation
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captions import listed, pair_label
from cbmlib.kit.reporting.cells import paused_scores, paused_text, spread_text
from cbmlib.kit.reporting.latex import Entry, Typeset
from cbmlib.kit.reporting.text_table import NOTHING


class Column(NamedTuple):
    subject: str  # the name of its data set or metric
    label: str
    part: str  # "measured", "published", ...

    @property
    def heading(self) -> str:
        return f"{self.label}, {self.part}" if self.label else self.part


class Row(NamedTuple):
    names: list[str]
    texts: dict[Column, str]
    printed: dict[Column, Entry]  # where a paper prints other than the text


def printed_entries(results: Results, metric: str) -> dict[Hashable, Entry]:
    """Return each condition's entry."""
    named, entries = metric_named(metric), {}
    marks = {
        c.first.condition: {1: "↑", -1: "↓", 0: ""}[c.difference.sign]
        for c in (against_baselines(results, metric) if results.design.request.profile.evidence else [])
        if c.first and c.difference and c.complete
    }
    # Arms with wrong labels have another task, and so their own best.
    groups = defaultdict(list)
    for result in results.conditions:
        groups[result.condition.pair, result.condition.recipe.label_noise].append(result)
    for group in groups.values():
        values = {result.condition: list(scores(result, metric).values()) for result in group}
        means = {
            c: round(named.direction * np.mean(some), named.digits) for c, some in values.items() if some
        }
        for result in group:
            condition = result.condition
            if condition in means:
                text = spread_text(*mean_and_deviation(values[condition]), named.digits)
                entries[condition] = Entry(
                    text, len(means) > 1 and means[condition] == max(means.values()), marks.get(condition, "")
                )
            else:
                entries[condition] = Entry(_unfinished(result, metric))
    return dict(entries.items())


def typeset(
    results: Results, keys: list[str], columns: list[Column], rows: list[Row], what: str, notes: str
) -> Typeset:
    constant = [i for i in range(len(keys) - 1) if len({row.names[i] for row in rows}) == 1]
    kept = [i for i in range(len(keys)) if i not in constant]
    plain = all(column.part == "measured" or not column.label for column in columns)
    header = [("", keys[i]) for i in kept]
    header += [("", c.label or c.part) if plain else (c.label, c.part.capitalize()) for c in columns]
    body = [
        [Entry(row.names[i]) for i in kept]
        + [row.printed.get(column) or Entry(row.texts.get(column, NOTHING)) for column in columns]
        for row in rows
    ]
    parts = [f"{listed(rows[0].names[i] for i in constant)}."] if constant else []
    parts.append(f"{what}, mean ± sample deviation over {_seed_counts(results)}.")
    entries = [entry for row in body for entry in row]
    if any(entry.bold for entry in entries):
        parts.append("The best measured mean is in bold.")
    if any(entry.mark for entry in entries):
        baselines = " or ".join(dict.fromkeys(b.condition.arm.label for _, b in with_baselines(results)))
        parts.append(
            f"↑, ↓: above or below the baseline ({baselines}) by a 95% interval paired by seed, uncorrected."
        )
    if any(not (result.finished or result.paused or result.errors) for result in results.conditions):
        parts.append("A dash: not run.")
    return Typeset(" ".join([*parts, notes]), header, body, len(kept), centred=True)


def _unfinished(result: ConditionResult, metric: str) -> str:
    epoch, values = paused_scores(result, metric)
    if epoch:
        return f"{paused_text(values, metric)} (epoch {epoch})"
    return "failed" if result.errors else "paused" if result.paused else NOTHING


def _seed_counts(results: Results) -> str:
    by_count, by_arm = defaultdict(list), defaultdict(set)
    for result in results.conditions:
        if count := len(result.finished or result.paused):
            by_count[count].append(result.condition)
            by_arm[result.condition.arm.name].add(count)
    if not by_count:
        return "seeds"
    usual, *others = sorted(by_count, key=lambda count: -len(by_count[count]))
    exceptions = [
        f"n={count} for "
        + listed(
            c.arm.label + f" on {pair_label(c)}" * (len(by_arm[c.arm.name]) > 1) for c in by_count[count]
        )
        for count in others
    ]
    return f"n={usual} seed{'s' * (usual > 1)}" + (f" ({'; '.join(exceptions)})" if exceptions else "")
