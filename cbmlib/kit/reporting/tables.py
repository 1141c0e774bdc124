"""The tables that are saved of an experiment. docs/statistics.md lists their columns."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cbmlib.kit.analysis.differences import arms_of, paired, scores_by_epoch
from cbmlib.kit.analysis.frames import CELL, COLUMN, Row
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.published import label_of, published_for
from cbmlib.kit.analysis.statistics import cochran_q, holm_adjusted
from cbmlib.kit.experiments.arms import value_text
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.reporting.captions import listed, recipe_text, scored_on, sentences
from cbmlib.kit.reporting.files import NOTHING, Table, latex_text

_USAGE = {"hidden_share": "Pixels hidden (%)", "samples": "Samples used", "steps": "Steps"}
_SHIFT_HEADINGS: dict[Any, str] = {
    "none": "Undisturbed",
    "occluded, mean": "Occluded",
    "corrupted, mean": "Corrupted",
}
_ONLY_SHOWN = ["label", "model_label", "data_label", "epochs", "error", "is_summary"]
_ARROWS = {1: "↑", -1: "↓", 0: ""}


def results_table(
    runs: pd.DataFrame, table: pd.DataFrame, metrics: Sequence[str], title: str, design: Design
) -> Table:
    """Return a notebook's `table`, with each cell's provenance."""
    cells = _cells(runs, table, metrics)
    numbers = cells.drop(columns=_ONLY_SHOWN).rename(columns={"arm": "regime"})
    if "shift" in cells:
        cells = cells[cells.is_summary]
    what = metric_named(metrics[0]).label if len(metrics) == 1 else "Scores"
    what += f" on the {scored_on(runs)} set at the last epoch, mean ± sample deviation over"

    def shown(cell: Row, metric: str, prefix: str) -> str:
        return _measured_text(cell, metric, prefix) or (NOTHING if cell["n"] else "not run")

    # A paper gets bare figures, and the published ones only beside runs of their own protocol.
    counts = set(cells.n) - {0}
    marks = {metric: _marks(runs, cells, metric, prefix) for metric, prefix in _prefixes(metrics).items()}

    def printed(cell: Row, metric: str, prefix: str) -> str:
        text = latex_text(_measured_text(cell, metric, prefix, with_count=len(counts) > 1) or NOTHING)
        is_best, arrow = marks[metric][cell["place"]]
        return (rf"\textbf{{{text}}}" if is_best else text) + latex_text(arrow)

    profile = design.request.profile
    is_like_for_like = profile.name == "paper" and not design.changes_the_protocol
    in_print = [
        name for name in table if "published" not in name or is_like_for_like or "" in set(cells.profile)
    ]
    recipes = dict.fromkeys(recipe_text(condition) for condition in design.conditions)
    caption = sentences(
        f"{what} {f'n={min(counts)}' if len(counts) == 1 else 'n'} seeds; the best is bold, and ↑ and ↓ are "
        "above or below the baseline by a paired 95% interval.",
        *(recipes if len(recipes) == 1 else ()),
        "" if is_like_for_like else f"Profile {profile.name}.",
    )
    typeset = _laid_out(cells, metrics, in_print, printed, latex_text)
    typeset = typeset.drop(columns=["Model", "Data"] if len(recipes) == 1 else [], errors="ignore")
    typeset.columns = [name.removesuffix(", measured") for name in typeset]
    return Table(
        title,
        f"{what} n seeds.",
        _laid_out(cells, metrics, list(table), shown, str),
        numbers,
        typeset,
        caption,
    )


def _laid_out(
    cells: pd.DataFrame,
    metrics: Sequence[str],
    given: list[str],
    measured: Callable[[Row, str, str], str],
    escaped: Callable[[str], str],
) -> pd.DataFrame:
    """With one metric the data sets are columns, as in the paper. With several they are rows.

    Published figures, and what the runs used, stand where the notebook has `given` their columns.
    """
    data_in_columns = len(metrics) == 1 and "shift" not in cells
    rows: dict[Any, Row] = {}
    for place, cell in enumerate(cells.to_dict("records")):
        names = {"Model": cell["model_label"], "Data": cell["data_label"], "Regime": cell["label"]}
        if data_in_columns:
            del names["Data"]
        identity = cell["model"], "" if data_in_columns else cell["dataset"], cell["arm"]
        row = rows.setdefault(identity, {name: escaped(text) for name, text in names.items()})
        for metric, prefix in _prefixes(metrics).items():
            subject = cell["data_label"] if data_in_columns else metric_named(metric).label
            subject = _SHIFT_HEADINGS.get(cell.get("shift"), subject)
            row[f"{subject}, measured"] = measured(cell | {"place": place}, metric, prefix)
            if f"{prefix}published_mean" in given and not math.isnan(cell[f"{prefix}published_mean"]):
                row[f"{subject}, published"] = escaped(_spread(cell, f"{prefix}published_", metric))
        where = f"{cell['data_label']}, " if data_in_columns and cells.dataset.nunique() > 1 else ""
        for name in _USAGE:
            if name in given and cell["n"]:
                row[where + _USAGE[name]] = _usage_text(name, cell[name])
    return _filled(rows)


def _prefixes(metrics: Sequence[str]) -> dict[str, str]:
    """Return what the columns of each metric begin with."""
    return {metric: f"{metric}_" if number else "" for number, metric in enumerate(metrics)}


def differences_table(runs: pd.DataFrame, metrics: Sequence[str]) -> Table:
    gains = pd.concat([paired(runs, metric=metric) for metric in metrics]).reset_index()
    shown: dict[Any, Row] = {}
    for gain in gains.to_dict("records"):
        row = shown.setdefault(
            (gain["setting"], gain.get("shift"), gain["arm"], gain["baseline"]), _names(gain)
        )
        row[metric_named(gain["metric"]).label] = gain["text"]
    for row, time in zip(shown.values(), gains.relative_time, strict=False):
        row["Time (×)"] = NOTHING if math.isnan(time) else f"{time:.2f}"
    description = (
        "Each arm minus its baseline, with the 95% interval over the seeds that both have. On your own "
        "data, or where the seeds agree exactly, it also counts the size of the test set. Time is a "
        "multiple of the baseline's on like hardware and, on a CPU, at about the same hour."
    )
    numbers = _of_finished_runs(gains, ["metric", "difference", "low", "high", "n", "relative_time"])
    return Table("Differences and training time", description, _filled(shown), numbers)


def tests_table(runs: pd.DataFrame, metric: str) -> Table:
    gains = paired(runs, metric=metric).reset_index()
    gains["p_holm"] = holm_adjusted(list(gains.p))
    columns = {column: arms_of(some) for column, some in runs.groupby(COLUMN)}
    named, shown, cochran = metric_named(metric), {}, []
    for place, gain in enumerate(gains.to_dict("records")):
        arms = columns[gain["model"], gain["dataset"]]
        tests = _cochran_by_seed(arms[gain["arm"]], arms[gain["baseline"]])
        cochran.append((" ".join(f"{q:.6g}" for q, _ in tests), " ".join(f"{p:.3g}" for _, p in tests)))
        best = pd.Series(
            [getattr(run, f"best_{metric}", math.nan) for run in arms[gain["arm"]].values()]
        ).mean()
        overall = f"[{gain['overall_low']:+.{named.digits}f}, {gain['overall_high']:+.{named.digits}f}]"
        shown[place] = _names(gain) | {
            "Difference [95% interval]": gain["text"],
            "With the test set": NOTHING if math.isnan(gain["overall_low"]) else overall,
            "p, Holm-corrected": NOTHING if math.isnan(gain["p_holm"]) else f"{gain['p_holm']:.3f}",
            "Cochran's Q: p<0.05": f"{sum(p < 0.05 for _, p in tests)} of {len(tests)} seeds"
            if tests
            else NOTHING,
            "At the best epoch": NOTHING if math.isnan(best) else f"{best:.{named.digits}f}",
        }
    gains[["cochran_q", "cochran_p"]] = cochran
    description = (
        "Cochran's Q compares two trained models' right answers, and ignores the variation between runs. "
        "The best epoch is chosen on the scored set, as in the authors' code, so it decides nothing here."
    )
    names = [
        "difference",
        "low",
        "high",
        "n",
        "cochran_q",
        "cochran_p",
        "overall_low",
        "overall_high",
        "p",
        "p_holm",
    ]
    numbers = _of_finished_runs(gains, [*names, "metric"])
    return Table(f"Differences in {named.phrase}, and tests", description, _filled(shown), numbers)


def verdicts_table(verdicts: pd.DataFrame, title: str, description: str) -> Table:
    columns = verdicts.reset_index().rename(columns=str.capitalize)
    shown = columns[["Claim", "Verdict", "Measured"]]
    return Table(title, description, shown, columns[["Claim", "Verdict", "Profile", "Measured"]])


def _cells(runs: pd.DataFrame, table: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return a row for each cell. What `table` gives stands, and the rest is worked out from the runs."""
    keys = [*CELL, "shift"] if "shift" in runs else CELL
    first = metrics[0]
    prefixes = {first: "", f"best_{first}": "best_test_epoch_"} | _prefixes(metrics)
    papers = {prefix: published_for(runs, metric).to_dict("index") for metric, prefix in prefixes.items()}
    cells = {}
    for key, some in runs.groupby(keys, sort=False):
        cell = dict(zip(keys, key, strict=True))
        for metric, prefix in prefixes.items():
            scores = some[metric] if metric in some else pd.Series(dtype=float)
            cell |= {f"{prefix}mean": scores.mean(), f"{prefix}std": scores.std()}
            if not prefix:
                cell |= {"n": scores.count(), "published_mean": math.nan, "published_std": math.nan}
            cell |= {prefix + name: figure for name, figure in papers[prefix].get(key, {}).items()}
        cells[key] = cell | {"metric": first} | _provenance(some, first)
    for key, given in table.reorder_levels(keys).to_dict("index").items():
        cells[key] = cells.get(key, _without_runs(*key[:3])) | given
    frame = pd.DataFrame(list(cells.values()))
    return frame.assign(n=frame.n.fillna(0).astype(int))


def _provenance(cell: pd.DataFrame, metric: str) -> Row:
    finished, paused, failed = (cell[cell.status == status] for status in ("finished", "paused", "failed"))
    status = "paused" if len(paused) else "missing"
    if len(finished):
        status = "complete" if len(finished) == len(cell) else "partial"
    scored = [some for some in (scores_by_epoch(run, metric) for run in paused.itertuples()) if some]
    epoch = max(set.intersection(*map(set, scored)), default=None) if scored else None
    run = cell.iloc[0]
    return {
        "status": "failed" if len(failed) else status,
        "failed": len(failed),
        "profile": run.profile,
        "seeds": " ".join(map(str, finished.seed)),
        "hardware": listed(sorted((finished if len(finished) else paused).hardware)),
        "runs": " ".join(finished.key),
        "paused_epoch": epoch or math.nan,
        "paused_mean": np.mean([some[epoch] for some in scored]) if epoch else math.nan,
        "paused_n": (len(scored) if epoch else len(paused)) or math.nan,
        "paused_runs": " ".join(paused.key),
        **{name: finished[name].mean(skipna=False) for name in _USAGE},
        **{setting: value_text(value) for setting, value in run.sweep_point.items()},
        **run[["label", "model_label", "data_label"]],
        "is_summary": run.get("is_summary"),
        "epochs": run.settings["epochs"],
        "error": "diverged" if failed.error.str.startswith("diverged").any() else "failed",
    }


def _without_runs(model: str, dataset: str, arm: str) -> Row:
    """Return a row that has figures from a paper alone."""
    is_quoted = model == arm
    labels = {"model_label": arm.upper() if is_quoted else label_of(model), "data_label": label_of(dataset)}
    row = {"model": model, "dataset": dataset, "arm": arm, "label": "quoted" if is_quoted else arm.upper()}
    return row | labels | {"status": "quoted" if is_quoted else "published", "profile": "", "failed": 0}


def _spread(cell: Row, prefix: str, metric: str) -> str:
    digits, mean, deviation = metric_named(metric).digits, cell[f"{prefix}mean"], cell[f"{prefix}std"]
    return f"{mean:.{digits}f}" + ("" if math.isnan(deviation) else f" ± {deviation:.{digits}f}")


def _measured_text(cell: Row, metric: str, prefix: str, with_count: bool = True) -> str:
    """Return the finished runs' mean and the paused runs' score. Empty if the cell has no such runs."""
    parts = []
    if not math.isnan(cell[f"{prefix}mean"]):
        failures = f", {cell['failed']} {cell['error']}" if cell["failed"] else ""
        count = f" (n={cell['n']}{failures})" if with_count or failures else ""
        parts.append(_spread(cell, prefix, metric) + count)
    elif cell["failed"]:
        parts.append(cell["error"])
    if not prefix and not math.isnan(cell["paused_epoch"]):
        digits = 1 if metric_named(metric).in_percent else 3  # fewer than a result gets
        place = f"epoch {cell['paused_epoch']:.0f} of {cell['epochs']:.0f}"
        parts.append(f"{cell['paused_mean']:.{digits}f} at {place} (n={cell['paused_n']:.0f})")
    if not parts and not math.isnan(cell["paused_n"]):
        return "paused"
    return "; ".join(parts)


def _marks(runs: pd.DataFrame, cells: pd.DataFrame, metric: str, prefix: str) -> list[tuple[bool, str]]:
    """Return for each cell whether it is the best, and an arrow if it is above or below its baseline."""
    named, groups = metric_named(metric), [*COLUMN, "shift"] if "shift" in runs else COLUMN
    gains = paired(runs, metric=metric).reset_index().drop_duplicates([*groups, "arm"])
    decided = gains[gains.outcome.isin(["better", "worse"]) & runs.is_evidence.all()]
    arrows = decided.set_index([*groups, "arm"]).deciding.map(lambda difference: _ARROWS[difference.sign])
    # Arms with wrong labels have another task, and so their own best.
    noise = {run.arm: run.settings["label_noise"] for run in runs.itertuples()}
    means = (named.direction * cells[f"{prefix}mean"]).round(named.digits)
    rivals = means.groupby([*(cells[name] for name in groups), cells.arm.map(noise).fillna(0)])
    is_best = (means == rivals.transform("max")) & (rivals.transform("count") > 1)
    keys = cells[[*groups, "arm"]].itertuples(index=False, name=None)
    return list(zip(is_best, (arrows.to_dict().get(key, "") for key in keys), strict=True))


def _usage_text(name: str, value: float) -> str:
    if math.isnan(value):
        return "unknown"
    return f"{100 * value:.1f}" if name == "hidden_share" else f"{value:,.0f}"


def _filled(rows: dict[Any, Row]) -> pd.DataFrame:
    """Return the rows as text, with the columns of one subject together."""
    frame = pd.DataFrame(list(rows.values())).fillna(NOTHING)
    subjects = [column.removesuffix(", published").removesuffix(", measured") for column in frame]
    order = sorted(range(len(subjects)), key=lambda place: subjects.index(subjects[place]))
    return frame.iloc[:, order]


def _names(gain: Row) -> Row:
    shift = {"Shift": gain["shift"]} if "shift" in gain else {}
    return {"Setting": gain["setting"], **shift, "Regime": gain["label"], "Against": gain["baseline_label"]}


def _of_finished_runs(gains: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Give the difference of paused runs columns of its own, so that nobody takes it for a result."""
    is_paused = gains.paused_epoch.notna()
    numbers = gains[[*CELL, "baseline", *names, *gains.columns.intersection(["shift"])]].copy()
    numbers["paused_epoch"] = gains.paused_epoch
    numbers[["paused_difference", "paused_n"]] = gains[["difference", "n"]].where(is_paused)
    numbers.loc[is_paused, ["difference", "low", "high"]] = math.nan
    numbers.loc[is_paused, "n"] = 0
    return numbers.rename(columns={"arm": "regime"})


def _cochran_by_seed(ours: dict[int, Any], theirs: dict[int, Any]) -> list[tuple[float, float]]:
    """Test each seed's pair of models. Pooling seeds would count every test image several times."""
    tests = []
    for first, second in ((run, theirs[seed]) for seed, run in ours.items() if seed in theirs):
        if len(first.labels) and np.array_equal(first.labels, second.labels):
            tests.append(cochran_q(np.stack([run.predictions == run.labels for run in (first, second)], 1)))
    return tests
