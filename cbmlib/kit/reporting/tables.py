"""The tables of measured results."""

import math
from typing import Any

import numpy as np
import pandas as pd

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captions import METRICS, arms_label, listed, pair_label, provenance
from cbmlib.kit.reporting.formats import Table
from cbmlib.kit.reporting.published import Published
from cbmlib.kit.reporting.statistics import cochran_by_seed, mean_and_deviation, paired_difference

NOTHING = "–"


def results_table(results: Results) -> Table:
    """Return measured mean ± deviation and n beside the published figure."""
    experiment, published, metrics = results.design.experiment, Published(results.design), results.metrics
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    # With one metric the data sets are columns, as in the paper; with several they are rows.
    keys = ["Model", "Regime"] if len(metrics) == 1 else ["Model", "Data", "Regime"]
    for result in results.cells:
        cell = result.cell
        names = {"Model": cell.model_label, "Data": cell.dataset.label, "Regime": cell.arm.label}
        row = rows.setdefault(tuple(names[key] for key in keys), {})
        for metric in metrics:
            column = cell.dataset.label if len(metrics) == 1 else METRICS[metric].label
            row[f"{column}, measured"] = measured_text(result, metric)
            figure = published.score_for(cell, metric)
            text = spread_text(figure.mean, figure.deviation, METRICS[metric].digits) if figure else NOTHING
            if figure and figure.setting:
                heading = "Published" if len(metrics) == 1 else f"{column}, published"
                row[f"{heading} for another setting"] = f"{text} ({figure.setting})"
            else:
                row[f"{column}, published"] = text
    for method, dataset, figures in _quoted(published):
        rows[(method, dataset, "quoted, not run")] = {
            f"{METRICS[m].label}, published": f"{v}" for m, v in figures.items()
        }
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    columns = [
        column for column in columns if any(row.get(column, NOTHING) != NOTHING for row in rows.values())
    ]
    body = [[*key, *(row.get(column, NOTHING) for column in columns)] for key, row in rows.items()]
    what = METRICS[metrics[0]].label if len(metrics) == 1 else "Scores"
    caption = f"{what} at the last epoch, mean ± sample deviation over n seeds. {provenance(results)}"
    if any("published" in column.lower() for column in columns):
        caption += " Published figures are the paper's, over five runs of its full protocol."
    if "sensitivity" in metrics:
        caption += f" Positive class: {listed(r.classes[1] for r in results.records if len(r.classes) == 2)}."
    caption = f"{caption} {experiment.note}".strip()
    return Table(
        experiment.name, experiment.title, caption, [*keys, *columns], body, _frame(results, published)
    )


def tests_table(results: Results) -> Table:
    """Return each arm against its baseline, by both tests, and its best test epoch."""
    metric = results.metrics[0]
    digits, rows, numbers = METRICS[metric].digits, [], []
    for arms in results.by_pair().values():
        for result in arms.values():
            cell, baseline = result.cell, arms.get(result.cell.arm.baseline)
            if baseline is result:
                baseline = None
            difference = baseline and paired_difference(result.values(metric), baseline.values(metric))
            tests = cochran_by_seed(result, baseline) if baseline else []
            gap = (
                f"{difference.text(digits)}, n={difference.n}"
                if difference
                else "missing"
                if baseline
                else NOTHING
            )
            cochran = "; ".join(f"{q:.1f} ({'p<0.001' if p < 0.001 else f'p={p:.3f}'})" for q, p in tests)
            against = baseline.cell.arm.label if baseline else NOTHING
            best = measured_text(result, f"best_{metric}")
            rows.append([pair_label(cell), cell.arm.label, against, gap, cochran or NOTHING, best])
            low, high = difference and difference.interval or (math.nan, math.nan)
            numbers.append(
                _identity(result)
                | {
                    "baseline": baseline.cell.arm.name if baseline else "",
                    "difference": difference.mean if difference else math.nan,
                    "low": low,
                    "high": high,
                    "n": difference.n if difference else 0,
                    "cochran_q": " ".join(f"{q:.6g}" for q, _ in tests),
                    "cochran_p": " ".join(f"{p:.3g}" for _, p in tests),
                }
            )
    header = [
        "Setting",
        "Regime",
        "Against",
        "Difference [95% interval]",
        "Cochran's Q by seed",
        "Best test epoch",
    ]
    caption = (
        "Measured. The difference is paired by seed. Cochran's Q compares two trained models on the "
        "test images and ignores the variation between runs. The best test epoch is selected on the test "
        f"set, as in the authors' code, and so is optimistic. {provenance(results)}"
    )
    name = results.design.experiment.name
    return Table(f"{name}_tests", "Differences and tests", caption, header, rows, pd.DataFrame(numbers))


def classes_table(results: Results) -> Table:
    """Return each class's accuracy, or for detection its AP, with a column for each arm."""
    labels, rows = list(dict.fromkeys(result.cell.arm.label for result in results.cells)), []
    detection = results.metrics[0] == "map50"
    for arms in results.by_pair().values():
        records = [record for result in arms.values() for record in result.finished.values()]
        for index, name in enumerate(records[0].classes if records else []):
            for protocol in ("ap50", "ap50_voc") if detection else ("",):
                row = [arms_label(arms), name]
                row += [{"ap50": "ultralytics", "ap50_voc": "VOC"}[protocol]] if detection else []
                for result in arms.values():
                    scores = [
                        record.details[protocol][index]
                        if detection
                        else _recall(record.predictions, record.labels, index)
                        for record in result.finished.values()
                    ]
                    known = [score for score in scores if score is not None]
                    row.append(
                        f"{np.mean(known):.{2 + detection}f}" if known else NOTHING if scores else "missing"
                    )
                rows.append(row)
    title = "AP@0.5 by class" if detection else "Accuracy (%) by class"
    caption = f"Means over seeds; a dash marks a class with no test sample. {provenance(results)}"
    header = ["Setting", "Class", *["Protocol"] * detection, *labels]
    return Table(f"{results.design.experiment.name}_classes", title, caption, header, rows)


def measured_text(result: ConditionResult, metric: str) -> str:
    values, failed = list(result.values(metric).values()), len(result.errors)
    if not values:
        return "failed" if failed else NOTHING if result.finished else "missing"
    count = f"n={len(values)}" + (f", {failed} failed" if failed else "")
    return (
        f"{spread_text(*mean_and_deviation(values), METRICS[metric.removeprefix('best_')].digits)} ({count})"
    )


def spread_text(mean: float, deviation: float, digits: int) -> str:
    return f"{mean:.{digits}f}" + ("" if math.isnan(deviation) else f" ± {deviation:.{digits}f}")


def _recall(predictions: np.ndarray, labels: np.ndarray, label: int) -> float | None:
    return 100 * float((predictions[labels == label] == label).mean()) if label in labels else None


def _identity(result: ConditionResult) -> dict[str, Any]:
    model, dataset = result.cell.pair
    return {"model": model, "dataset": dataset, "regime": result.cell.arm.name}


def _quoted(published: Published) -> list[tuple[str, str, dict[str, float]]]:
    return [
        (method.upper(), CATALOG[dataset].label, figures)
        for method, datasets in published.quoted().items()
        for dataset, figures in datasets.items()
    ]


def _frame(results: Results, published: Published) -> pd.DataFrame:
    first, *others = results.metrics
    rows = []
    for result in results.cells:
        row = _identity(result)
        for prefix, metric in [
            ("", first),
            ("best_test_epoch_", f"best_{first}"),
            *((f"{m}_", m) for m in others),
        ]:
            row[f"{prefix}mean"], row[f"{prefix}std"] = mean_and_deviation(
                list(result.values(metric).values())
            )
            row.setdefault("n", len(result.finished))
            figure = published.score_for(result.cell, metric)
            # A stand-in's row never holds another setting's figure as its own.
            if not prefix or figure:
                own = figure[:2] if figure and not figure.setting else (math.nan, math.nan)
                row[f"{prefix}published_mean"], row[f"{prefix}published_std"] = own
        finished = result.finished.values()
        rows.append(
            row
            | {
                "metric": first,
                "status": result.status,
                "failed": len(result.errors),
                "profile": results.design.request.profile.name,
                "seeds": " ".join(map(str, result.finished)),
                "hardware": listed(sorted(record.hardware for record in finished)),
                "runs": " ".join(record.run.key for record in finished),
            }
        )
    for method, datasets in published.quoted().items():
        for dataset, figures in datasets.items():
            quoted = {f"{'' if m == first else m + '_'}published_mean": value for m, value in figures.items()}
            rows.append(
                {"model": method, "dataset": dataset, "regime": method, "n": 0, "status": "quoted"} | quoted
            )
    return pd.DataFrame(rows)
