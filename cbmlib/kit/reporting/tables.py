"""The tables of measured results."""

import math
from collections.abc import Hashable
from typing import Any

import pandas as pd

from cbmlib.kit.analysis.comparisons import Comparison, against_baselines
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.analysis.scores import (
    first_classified,
    majority_text,
    metric_named,
    scores,
)
from cbmlib.kit.analysis.statistics import cochran_by_seed, holm_adjusted, mean_and_deviation
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.arms import value_text
from cbmlib.kit.experiments.results import ConditionResult, Results, has_unequal_classes
from cbmlib.kit.models import LABELS
from cbmlib.kit.reporting.captions import listed, pair_label, provenance, scored_on
from cbmlib.kit.reporting.cells import USAGE, measured_text, paused_scores, spread_text, usage
from cbmlib.kit.reporting.paper_layout import Column, Row, printed_entries, typeset
from cbmlib.kit.reporting.remedies import how_to_get, what_is_lacking, what_is_left_out
from cbmlib.kit.reporting.text_table import NOTHING, Table

_MOST_COCHRAN_TESTS = 3  # in a cell; the CSV has them all


def results_table(results: Results) -> Table:
    """Return measured mean ± deviation and n beside the published figure."""
    experiment, published, metrics = results.design.experiment, Published(results.design), _metrics(results)
    # With one metric the data sets are columns, as in the paper; with several they are rows.
    wide = len(metrics) == 1 and not published.quoted()
    keys = ["Model", "Regime"] if wide else ["Model", "Data", "Regime"]
    entries, used = {metric: printed_entries(results, metric) for metric in metrics}, _usage_shown(results)
    rows: dict[Hashable, Row] = {}
    for result in results.conditions:
        condition, (model, dataset) = result.condition, result.condition.pair
        names = [condition.model_label, *[condition.dataset.label] * (not wide), condition.arm.label]
        row = rows.setdefault(
            (model, condition.recipe.width, wide or dataset, condition.arm.name), Row(names, {}, {})
        )
        for metric in metrics:
            subject = (dataset, condition.dataset.label) if wide else (metric, metric_named(metric).label)
            row.texts[Column(*subject, "measured")] = measured_text(result, metric)
            row.printed[Column(*subject, "measured")] = entries[metric][condition]
            figure = published.score_for(condition, metric)
            text = spread_text(*figure[:2], metric_named(metric).digits) if figure else NOTHING
            row.texts[Column(*subject, "published")] = NOTHING if figure and figure.setting else text
            if figure and figure.setting and not published.quoted():
                row.texts[Column(*subject, "published for another model")] = f"{text} ({figure.setting})"
        for name, value in usage(result).items() if used else ():
            heading, form = USAGE[name]
            several = wide and len({data for _, data in results.by_pair()}) > 1
            column = (
                Column(dataset, condition.dataset.label, heading.lower())
                if several
                else Column(name, "", heading)
            )
            if name in used and not math.isnan(value):
                row.texts[column] = form.format(value).rstrip("%")
    beside = _published_rows(results, published, metrics)
    for (model, dataset, regime), figures in beside.items():
        rows[model, dataset, regime] = _published_row(model, dataset, regime, figures)
    if beside:  # Each data set's rows stand together.
        data = list(dict.fromkeys(row.names[1] for row in rows.values()))
        rows = dict(sorted(rows.items(), key=lambda item: data.index(item[1].names[1])))

    columns = [c for row in rows.values() for c, text in row.texts.items() if text != NOTHING]
    order = list(dict.fromkeys(column for row in rows.values() for column in row.texts))
    subjects = list(dict.fromkeys(column.subject for column in order))
    columns = sorted((c for c in order if c in set(columns)), key=lambda c: subjects.index(c.subject))
    body = [[*row.names, *(row.texts.get(column, NOTHING) for column in columns)] for row in rows.values()]
    named = metric_named(metrics[0])
    what = (
        f"{named.label if len(metrics) == 1 else 'Scores'} on the {scored_on(results)} set at the last epoch"
    )
    notes = " ".join(_notes(results, columns))
    absent = dict.fromkeys(
        d for _, d, _ in beside if all(r.condition.dataset.name != d for r in results.conditions)
    )
    remedies = what_is_lacking(results) + [how_to_get(CATALOG[d]) for d in absent if CATALOG[d].kaggle]
    caption = [f"{what}, mean ± sample deviation over n seeds.", notes, *remedies, *what_is_left_out(results)]
    return Table(
        experiment.name,
        experiment.title,
        " ".join(caption),
        [*keys, *(column.heading for column in columns)],
        body,
        _frame(results, published, metrics, used, beside),
        len(keys),
        typeset(results, keys, columns, list(rows.values()), what, notes),
    )


def tests_table(results: Results, holm: bool = False) -> Table:
    """Return each arm against its baseline, and its best epoch. `holm` shows corrected p-values."""
    metric = results.metrics[0]
    named, comparisons = metric_named(metric), against_baselines(results)
    p_values = [c.over_seeds.p if c.over_seeds and not c.epoch else math.nan for c in comparisons]
    by_cell = {
        c.first.condition: (c, p, adjusted)
        for c, p, adjusted in zip(comparisons, p_values, holm_adjusted(p_values), strict=True)
        if c.first
    }
    texts, numbers = [], []
    for result in results.conditions:
        comparison, p, adjusted = by_cell.get(result.condition, (None, math.nan, math.nan))
        tests = cochran_by_seed(result, comparison.second) if comparison and comparison.second else []
        text = {"Setting": pair_label(result.condition), "Regime": result.condition.arm.label}
        text |= _difference_texts(comparison, named.unit)
        text["p, Holm-corrected"] = _p_text(adjusted) if holm and not math.isnan(adjusted) else NOTHING
        text["Cochran's Q by seed"] = _cochran_text(tests)
        best = measured_text(result, f"best_{metric}") if result.finished else NOTHING
        text[f"{named.label} at the best {scored_on(results)} epoch"] = best
        texts.append(text)
        numbers.append(
            _identity(result) | _difference_numbers(comparison, tests) | {"p": p, "p_holm": adjusted}
        )
    header = [
        h for i, h in enumerate(texts[0] if texts else ()) if i < 4 or any(t[h] != NOTHING for t in texts)
    ]
    notes = ["Measured. The difference is paired by seed, over the seeds that both arms have."]
    if any(c.overall and c.overall.interval for c in comparisons):
        notes.append("The second interval also counts the size of the test set.")
    if any(c.epoch for c in comparisons):
        notes.append("Paused arms are compared at the last scored epoch that both reached.")
    if holm:
        notes.append(f"Holm's correction is over this table's {sum(p == p for p in p_values)} t tests.")
    if results.records:
        notes.append(
            "Cochran's Q compares two trained models on the test images and ignores the variation between "
            "runs. The best epoch is chosen on the scored set, as in the authors' code, so it is optimistic."
        )
    return Table(
        f"{results.design.experiment.name}_tests",
        "Differences and tests",
        " ".join([*notes, provenance(results)]),
        header,
        [[text[heading] for heading in header] for text in texts],
        pd.DataFrame(numbers),
        keys=2,
    )


def _is_the_papers(results: Results) -> bool:
    return results.design.experiment.name.rstrip("0123456789") in ("table", "figure")


def _unequal_runs(results: Results) -> list[Any]:
    runs = [first_classified(arms.values()) for arms in results.by_pair().values()]
    return [run for run in runs if has_unequal_classes(run)]


def _metrics(results: Results) -> list[str]:
    balanced = _unequal_runs(results) and not _is_the_papers(results)
    return list(dict.fromkeys([*results.metrics, *["balanced_accuracy"] * bool(balanced)]))


def _usage_shown(results: Results) -> list[str]:
    """Return what differs between the arms of a model and data set. The paper's tables keep their form."""
    by_pair = [[usage(result) for result in arms.values()] for arms in results.by_pair().values()]
    return [
        name
        for name in USAGE
        if any(
            len({round(arm[name], 4) for arm in arms if not math.isnan(arm[name])}) > 1 for arms in by_pair
        )
        and not (name == "hidden_share" and _is_the_papers(results))
    ]


def _notes(results: Results, columns: list[Column]) -> list[str]:
    notes = [provenance(results)]
    if results.paused_records:
        notes.append("A paused figure is from partway through the full schedule, and gives no verdict.")
        notes += [
            f"{c.setting}, {c.arms} at epoch {c.epoch}, which both have reached: "
            f"{c.difference.mean:+.{c.digits}f} {metric_named(c.metric).unit}."
            for c in against_baselines(results)
            if c.epoch and c.difference and c.first and c.second
            if c.first.paused_epoch(c.metric) != c.second.paused_epoch(c.metric)
        ]
    if any(column.part.startswith("published") for column in columns):
        notes.append("Published figures are the paper's, over five runs of its full protocol.")
    if "sensitivity" in results.metrics:
        notes.append(
            f"Positive class: {listed(r.classes[1] for r in results.records if len(r.classes) == 2)}."
        )
    notes += dict.fromkeys(map(majority_text, _unequal_runs(results)))
    return [*notes, results.design.experiment.note] if results.design.experiment.note else notes


Beside = dict[tuple[str, str, str], dict[str, tuple[float, float]]]


def _published_rows(results: Results, published: Published, metrics: list[str]) -> Beside:
    """Return, by model, data set and regime, the quoted figures and the paper's own that no cell shows."""
    shown = {(*result.condition.pair, result.condition.arm.name) for result in results.conditions}
    rows: Beside = {}
    for method, datasets in published.quoted().items():
        for dataset, quoted in datasets.items():
            for model in results.design.experiment.models:
                for metric in metrics:
                    for arm, figure in published.of(metric, model, dataset).items():
                        if (model, dataset, arm) not in shown:
                            rows.setdefault((model, dataset, arm), {})[metric] = figure
            rows[method, dataset, method] = {metric: (value, math.nan) for metric, value in quoted.items()}
    return rows


def _published_row(model: str, dataset: str, regime: str, figures: dict[str, tuple[float, float]]) -> Row:
    quoted, texts = model == regime, {}
    for metric, figure in figures.items():
        named = metric_named(metric)
        texts[Column(metric, named.label, "measured")] = NOTHING if quoted else "not run"
        text = f"{figure[0]}" if quoted else spread_text(*figure, named.digits)
        texts[Column(metric, named.label, "published")] = text
    names = [LABELS.get(model, model.upper()), CATALOG[dataset].label]
    return Row([*names, "quoted, not run" if quoted else regime.upper()], texts, {})


def _identity(result: ConditionResult) -> dict[str, Any]:
    model, dataset = result.condition.pair
    return {"model": model, "dataset": dataset, "regime": result.condition.arm.name}


def _p_text(p: float) -> str:
    return "p<0.001" if p < 0.001 else f"p={p:.3f}"


def _cochran_text(tests: list[tuple[float, float]]) -> str:
    if len(tests) > _MOST_COCHRAN_TESTS:
        return f"p<0.05 for {sum(p < 0.05 for _, p in tests)} of {len(tests)} seeds"
    return "; ".join(f"{q:.1f} ({_p_text(p)})" for q, p in tests) or NOTHING


def _difference_texts(comparison: Comparison | None, unit: str) -> dict[str, str]:
    against = gap = wider = NOTHING
    if comparison and comparison.second:
        against, gap, digits = comparison.second.condition.arm.label, "missing", comparison.digits
        if comparison.over_seeds:
            gap = f"{comparison.over_seeds.text(digits)}, {comparison.count}"
        elif comparison.first and comparison.first.paused:
            gap = "paused"
        if comparison.overall and comparison.overall.interval:
            wider = "[{:+.{digits}f}, {:+.{digits}f}]".format(*comparison.overall.interval, digits=digits)
    return {"Against": against, f"Difference ({unit}) [95% interval]": gap, "With the test set": wider}


def _difference_numbers(comparison: Comparison | None, tests: list[tuple[float, float]]) -> dict[str, Any]:
    unknown = (math.nan, math.nan)
    difference, overall = (comparison.over_seeds, comparison.overall) if comparison else (None, None)
    epoch = comparison.epoch if comparison else None
    finished, paused = (None, difference) if epoch else (difference, None)
    return {
        "baseline": comparison.second.condition.arm.name if comparison and comparison.second else "",
        "difference": finished.mean if finished else math.nan,
        **dict(zip(("low", "high"), finished and finished.interval or unknown, strict=True)),
        "n": finished.n if finished else 0,
        "cochran_q": " ".join(f"{q:.6g}" for q, _ in tests),
        "cochran_p": " ".join(f"{p:.3g}" for _, p in tests),
        **dict(zip(("overall_low", "overall_high"), overall and overall.interval or unknown, strict=True)),
        "paused_epoch": epoch or math.nan,
        "paused_difference": paused.mean if paused else math.nan,
        "paused_n": paused.n if paused else math.nan,
    }


def _frame(
    results: Results, published: Published, metrics: list[str], used: list[str], beside: Beside
) -> pd.DataFrame:
    first, *others = metrics
    prefixes = {first: "", f"best_{first}": "best_test_epoch_"} | {metric: f"{metric}_" for metric in others}
    rows = []
    for result in results.conditions:
        row = _identity(result)
        for metric, prefix in prefixes.items():
            values = list(scores(result, metric).values())
            row[f"{prefix}mean"], row[f"{prefix}std"] = mean_and_deviation(values)
            row.setdefault("n", len(result.finished))
            figure = published.score_for(result.condition, metric)
            # A stand-in's row never holds another setting's figure as its own.
            if not prefix or figure:
                own = figure[:2] if figure and not figure.setting else (math.nan, math.nan)
                row[f"{prefix}published_mean"], row[f"{prefix}published_std"] = own
        finished, (epoch, so_far) = result.finished.values(), paused_scores(result, first)
        row |= {
            "metric": first,
            "status": result.status,
            "failed": len(result.errors),
            "profile": results.design.request.profile.name,
            "seeds": " ".join(map(str, result.finished)),
            "hardware": listed(sorted(record.hardware for record in finished or result.paused.values())),
            "runs": " ".join(record.run.key for record in finished),
            "paused_epoch": epoch or math.nan,
            "paused_mean": mean_and_deviation(so_far)[0],
            "paused_n": len(so_far) or len(result.paused) or math.nan,
            "paused_runs": " ".join(record.run.key for record in result.paused.values()),
        }
        point = {name: value_text(value) for name, value in result.condition.arm.sweep_point.items()}
        rows.append(row | {name: usage(result)[name] for name in used} | point)
    for (model, dataset, regime), figures in beside.items():
        row = {"model": model, "dataset": dataset, "regime": regime, "n": 0}
        for metric in filter(prefixes.__contains__, figures):
            prefix = prefixes[metric]
            row[f"{prefix}published_mean"], row[f"{prefix}published_std"] = figures[metric]
        rows.append(row | {"status": "quoted" if model == regime else "published"})
    return pd.DataFrame(rows)
