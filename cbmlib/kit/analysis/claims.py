"""Judging claims by the runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import product

import pandas as pd

from cbmlib.kit.analysis.differences import Arm, arms_of, compare, described, first_run, scores_of
from cbmlib.kit.analysis.frames import COLUMN, Row
from cbmlib.kit.analysis.metrics import METRICS, metric_named
from cbmlib.kit.analysis.published import figures
from cbmlib.kit.analysis.statistics import paired_difference
from cbmlib.kit.experiments.experiment import NOT_THE_PAPERS, Claim

VERDICTS = ("supported", "contradicted", "inconclusive", "no verdict", "not run")
RULE = (
    "Each comparison is a difference paired by seed, over exactly the seeds planned for both arms, with a "
    "95% t interval and no correction for their number. Supported: every comparison is complete and its "
    "interval lies above zero. Contradicted: the interval of a complete one lies below zero. "
    "No verdict: a comparison is begun and lacks planned seeds. Not run: none is begun, or only one point "
    "of each sweep. Inconclusive: anything else."
)


def judge(claims: Iterable[Claim], runs: pd.DataFrame) -> pd.DataFrame:
    """Return each claim's `verdict`, with what was `measured`. Only the planned seeds count.

    Where a claim spans several models and data sets, each complete one also gets a verdict of its own.
    """
    rows = []
    for claim in claims:
        # A frame of runs begins with the experiment's first metric.
        metric = claim.metric or next(name for name in runs if name.removeprefix("best_") in METRICS)
        columns, passed_over = {}, []
        for _, column in runs.groupby(COLUMN, sort=False):
            run = column.iloc[0]
            setting = f"{run.model_label}, {run.data_label}"
            if _matches(run.model, claim.models) and _matches(run.dataset, claim.datasets):
                columns[setting] = _comparisons(claim, arms_of(column), metric, setting)
            else:
                passed_over.append(run.data_label if _matches(run.model, claim.models) else run.model_label)
        is_evidence = bool(runs.is_evidence.all())
        whole = _judged(claim, [row for some in columns.values() for row in some], is_evidence)
        if not columns:
            whole["measured"] = f"{', '.join(dict.fromkeys(passed_over))} cannot show this"
        rows.append(whole)
        for setting, some in columns.items() if len(columns) > 1 else ():
            if some and all(row["outcome"] not in ("unfinished", "not run") for row in some):
                rows.append(_judged(claim, some, is_evidence, setting))
    names = ["claim", "verdict", "measured", "setting", "source", "comparisons"]
    return pd.DataFrame(rows, columns=names).set_index("claim").assign(profile=runs.profile.iloc[0])


def joined_from_parts(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Put in place of the claims that are `part_of` a wider one that claim, judged by all their runs."""
    rows: dict[str, Row] = {}
    for text, row in zip(verdicts.index, verdicts.to_dict("records"), strict=True):
        wider = "" if row["setting"] else row["source"].part_of
        if wider:
            comparisons = [*rows.get(wider, {}).get("comparisons", []), *row["comparisons"]]
            is_evidence = all(comparison["is_evidence"] for comparison in comparisons)
            row |= _judged(Claim(wider, []), comparisons, is_evidence)
        rows[wider or text] = {"claim": text} | row
    return pd.DataFrame(list(rows.values())).set_index("claim") if rows else verdicts


def remark(comparison: Row) -> str:
    """Say if another test set could overturn an outcome, or what an undecided interval rules out."""
    metric, difference = metric_named(comparison["metric"]), comparison["deciding"]
    digits, unit = metric.digits, metric.unit
    if (
        comparison["outcome"] in ("better", "worse")
        and comparison["overall_low"] <= 0 <= comparison["overall_high"]
    ):
        interval = f"[{comparison['overall_low']:+.{digits}f}, {comparison['overall_high']:+.{digits}f}]"
        return f"once the size of the test set is counted, the interval {interval} includes zero"
    if comparison["outcome"] != "undecided" or not difference.interval:
        return ""
    largest_gain = max(metric.direction * end for end in difference.interval)
    parts = [f"rules out a gain above {largest_gain:.{digits}f} {unit}"] if largest_gain < 100 else []
    if (size := comparison["published_gain"]) > 0:
        where = f", on {comparison['published_on']}" if comparison["published_on"] else ""
        gain = f"a gain of the published size ({size:.{digits}f} {unit}{where})"
        seeds = difference.seeds_to_decide(size)
        if seeds is None:
            need = "a larger test set" if difference.test_error else "thousands of seeds"
            parts.append(f"deciding {gain} needs {need}")
        elif seeds <= difference.n:
            parts.append(f"these seeds were enough to show {gain}")
        else:
            parts.append(f"about {float(f'{seeds:.2g}'):,.0f} seeds would decide {gain}")
    return "; ".join(parts)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _comparisons(claim: Claim, arms: dict[str, Arm], metric: str, setting: str) -> list[Row]:
    any_run = first_run(next(iter(arms.values())))
    rows = []
    for first, second in _pairs(claim, list(arms)):
        row = described(None, metric, 0) | {"label": first, "baseline_label": second, "setting": setting}
        quoted = figures(metric).get((second, any_run.dataset, second))
        if first in arms and second in arms:
            seeds = set(first_run(arms[first]).planned_seeds) & set(first_run(arms[second]).planned_seeds)
            row = compare(arms[first], arms[second], metric, seeds)
        elif first in arms and quoted:  # It has no runs, so it counts as exact.
            run = first_run(arms[first])
            difference = paired_difference(
                scores_of(arms[first], metric), dict.fromkeys(run.planned_seeds, quoted[0])
            )
            names = {
                "label": run.label,
                "baseline_label": f"{second.upper()}'s quoted figure",
                "setting": setting,
            }
            row = described(difference, metric, len(run.planned_seeds)) | names
        run = first_run(arms[first]) if first in arms else any_run
        rows.append(row | {"arm": first, "is_swept": bool(run.sweep_point), "is_evidence": run.is_evidence})
    # One point of a sweep is Table 2's own run, which says nothing of other settings.
    begun = {row["arm"] for row in rows if row["n"]}
    if len(rows) > 1 and len(begun) < 2 and all(row["is_swept"] for row in rows):
        return [row | {"n": 0, "outcome": "not run"} for row in rows]
    return rows


def _pairs(claim: Claim, arms: list[str]) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    for first, second in claim.pairs:
        others = [name for name in arms if name not in (first, second, *claim.leave_out)]
        pairs += product(others if first == "*" else [first], others if second == "*" else [second])
    return pairs


def _judged(claim: Claim, comparisons: list[Row], is_evidence: bool, setting: str = "") -> Row:
    text = claim.text + (f", with {setting}" if setting else "") + (NOT_THE_PAPERS if claim.ours else "")
    verdict = _verdict(claim, comparisons) if is_evidence else "no verdict"
    measured = _measured(comparisons, is_evidence and not claim.aim)
    about = {"setting": setting, "source": claim, "comparisons": comparisons}
    return {"claim": text, "verdict": verdict, "measured": measured} | about


def _verdict(claim: Claim, comparisons: list[Row]) -> str:
    outcomes = {comparison["outcome"] for comparison in comparisons}
    if outcomes <= {"not run"}:
        return "not run"
    if "worse" in outcomes and not claim.aim:
        return "contradicted"
    if "unfinished" in outcomes:
        return "no verdict"
    if not claim.aim:
        return "supported" if outcomes == {"better"} else "inconclusive"
    if "not run" in outcomes:
        return "no verdict"
    if claim.margin is None:
        return "met" if outcomes == {"better"} else "missed"
    gains = [metric_named(row["metric"]).direction * row["difference"] for row in comparisons]
    return "met" if min(gains) >= -claim.margin else "missed"


def _measured(comparisons: list[Row], with_remark: bool) -> str:
    """Give the one comparison that a verdict rests on, or count the outcomes of several."""
    begun = [row for row in comparisons if row["n"]]
    if not begun:
        return "–"
    if len(begun) > 1:
        counts = Counter(row["outcome"] for row in comparisons)
        return "comparisons: " + ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
    (row,) = begun
    text = "; ".join(filter(None, [row["text"], remark(row) if with_remark else ""]))
    if len(comparisons) == 1:
        return text
    which = f"{row['setting']}, {row['label']} against {row['baseline_label']}"
    return f"{which}: {text}; {len(comparisons) - 1} not run"
