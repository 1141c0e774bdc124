"""The rows and columns of a results table, and the text in each cell."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from cbmlib.kit.analysis.chosen_metrics import reported_metrics
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.published import Published, is_the_papers, label_of
from cbmlib.kit.analysis.usage import usage
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.models import LABELS
from cbmlib.kit.reporting.cells import measured_text, spread_text, usage_text
from cbmlib.kit.reporting.text_table import NOTHING

_USAGE_HEADINGS = {"hidden_share": "Pixels hidden (%)", "samples": "Samples used", "steps": "Steps"}


class Column(NamedTuple):
    subject: str  # the name of its data set or metric; the columns of one subject stand together
    label: str  # of the subject
    part: str  # "measured", "published", ...
    metric: str = ""  # of a measured column

    @property
    def heading(self) -> str:
        return f"{self.label}, {self.part}" if self.label else self.part

    @property
    def is_published(self) -> bool:
        return self.part.startswith("published")


@dataclass
class Row:
    names: list[str]
    texts: dict[Column, str] = field(default_factory=dict)
    results: dict[Column, ConditionResult] = field(default_factory=dict)  # behind its measured cells


class Unmeasured(NamedTuple):
    """A row that has figures from a paper, and no runs."""

    model: str
    dataset: str
    regime: str
    figures: dict[str, tuple[float, float]]  # the mean and deviation, by metric
    is_quoted: bool  # from another paper than CBM's


class ResultsGrid:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.published = Published(results.design)
        self.metrics = reported_metrics(results)
        self.usage_names = _usage_that_differs(results)
        self.unmeasured = self._unmeasured()
        # With one metric the data sets are columns, as in the paper; with several they are rows.
        self._data_in_columns = len(self.metrics) == 1 and not self.published.quoted()
        self.keys = ["Model", "Regime"] if self._data_in_columns else ["Model", "Data", "Regime"]
        self.rows = self._rows()
        self.columns = _filled_columns(self.rows)

    def _rows(self) -> list[Row]:
        by_identity: dict[Hashable, Row] = {}
        for result in self.results.conditions:
            condition = result.condition
            identity = [condition.recipe.model, condition.recipe.width, condition.arm.name]
            names = [condition.model_label, condition.arm.label]
            if not self._data_in_columns:
                identity.append(condition.dataset.name)
                names.insert(1, condition.dataset.label)
            row = by_identity.setdefault(tuple(identity), Row(names))
            for metric in self.metrics:
                self._add_score(row, result, metric)
            self._add_usage(row, result)
        rows = [*by_identity.values(), *map(_unmeasured_row, self.unmeasured)]
        if self.unmeasured:  # Each data set's rows stand together.
            datasets = [row.names[1] for row in rows]
            rows.sort(key=lambda row: datasets.index(row.names[1]))
        return rows

    def _add_score(self, row: Row, result: ConditionResult, metric: str) -> None:
        named = metric_named(metric)
        if self._data_in_columns:
            subject, label = result.condition.dataset.name, result.condition.dataset.label
        else:
            subject, label = metric, named.label
        measured = Column(subject, label, "measured", metric)
        row.texts[measured] = measured_text(result, metric)
        row.results[measured] = result

        published = Column(subject, label, "published")
        row.texts[published] = NOTHING
        figure = self.published.score_for(result.condition, metric)
        if figure is None:
            return
        text = spread_text(figure.mean, figure.deviation, named.digits)
        if not figure.setting:
            row.texts[published] = text
        elif not self.published.quoted():  # Beside quoted figures, the paper's own have rows to themselves.
            row.texts[Column(subject, label, "published for another model")] = f"{text} ({figure.setting})"

    def _add_usage(self, row: Row, result: ConditionResult) -> None:
        dataset = result.condition.dataset
        datasets = {name for _, name in self.results.by_pair()}
        for name, value in usage(result).items():
            if name not in self.usage_names:
                continue
            heading = _USAGE_HEADINGS[name]
            if self._data_in_columns and len(datasets) > 1:
                column = Column(dataset.name, dataset.label, heading.lower())
            else:
                column = Column(name, "", heading)
            row.texts[column] = usage_text(name, value)

    def _unmeasured(self) -> list[Unmeasured]:
        """Return the quoted figures, each after the paper's own on that data set that no cell shows."""
        rows = []
        for method, datasets in self.published.quoted().items():
            for dataset, quoted in datasets.items():
                rows += [row for row in self._papers_rows(dataset) if row not in rows]
                figures = {metric: (value, math.nan) for metric, value in quoted.items()}
                rows.append(Unmeasured(method, dataset, method, figures, is_quoted=True))
        return rows

    def _papers_rows(self, dataset: str) -> list[Unmeasured]:
        shown = {(*result.condition.pair, result.condition.arm.name) for result in self.results.conditions}
        rows: dict[tuple[str, str, str], Unmeasured] = {}
        for model in self.results.design.experiment.models:
            for metric in self.metrics:
                for arm, figure in self.published.of(metric, model, dataset).items():
                    place = (model, dataset, arm)
                    if place not in shown:
                        row = rows.setdefault(place, Unmeasured(*place, figures={}, is_quoted=False))
                        row.figures[metric] = figure
        return list(rows.values())


def _unmeasured_row(source: Unmeasured) -> Row:
    regime = "quoted, not run" if source.is_quoted else source.regime.upper()
    row = Row([LABELS.get(source.model, source.model.upper()), label_of(source.dataset), regime])
    for metric, (mean, deviation) in source.figures.items():
        named = metric_named(metric)
        measured = Column(metric, named.label, "measured", metric)
        published = Column(metric, named.label, "published")
        if source.is_quoted:  # With the digits that its paper gives.
            row.texts |= {measured: NOTHING, published: str(mean)}
        else:
            row.texts |= {measured: "not run", published: spread_text(mean, deviation, named.digits)}
    return row


def _filled_columns(rows: list[Row]) -> list[Column]:
    """Return the columns that hold anything, by subject."""
    columns = list(dict.fromkeys(column for row in rows for column in row.texts))
    subjects = [column.subject for column in columns]
    filled = [c for c in columns if any(row.texts.get(c, NOTHING) != NOTHING for row in rows)]
    return sorted(filled, key=lambda column: subjects.index(column.subject))


def _usage_that_differs(results: Results) -> list[str]:
    """Return what differs between the arms of a model and data set. The paper's tables keep their form."""
    differing = set()
    for arms in results.by_pair().values():
        usages = [usage(result) for result in arms.values()]
        for name in _USAGE_HEADINGS:
            values = [used.get(name, math.nan) for used in usages]
            if len({round(value, 4) for value in values if not math.isnan(value)}) > 1:
                differing.add(name)
    if is_the_papers(results.design):
        differing.discard("hidden_share")
    return [name for name in _USAGE_HEADINGS if name in differing]
