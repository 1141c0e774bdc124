"""Tables by class: counts and scores, and which classes are taken for which."""

from typing import Any

import numpy as np
import pandas as pd

from cbmlib.kit.analysis.scores import confusion, first_classified, majority_text
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captions import arms_label, pair_label, provenance
from cbmlib.kit.reporting.text_table import NOTHING, Table

_MOST_COLUMNS, _MOST_CONFUSIONS = 12, 10


def classes_table(results: Results) -> Table:
    """Return each class's counts and score, with a column for each arm."""
    labels = {result.condition.arm.name: result.condition.arm.label for result in results.conditions}
    rows: list[tuple[dict[str, str], list[str]]] = []
    notes = []
    for arms in results.by_pair().values():
        by_arm = {name: _class_scores(result) for name, result in arms.items()}
        first = next((result for result in arms.values() if result.finished), None)
        if first is None:
            continue
        record = first_classified(arms.values()) or next(iter(first.finished.values()))
        records = [run for result in arms.values() for run in result.finished.values()]
        counts: dict[str, Any] = {
            "Training samples": next(
                (r.details["class_counts"] for r in records if "class_counts" in r.details), []
            ),
            "Test samples": np.bincount(record.labels, minlength=len(record.classes))
            if record.packed_labels
            else [],
        }
        notes += [majority_text(record)] if record.packed_labels else []
        digits = 2 if "%" in first.condition.kind.class_score_title else 3
        for index, name in enumerate(record.classes):
            for protocol in by_arm[first.condition.arm.name]:
                names = {"Setting": arms_label(arms), "Class": name} | (
                    {"Protocol": protocol} if protocol else {}
                )
                names |= {heading: str(some[index]) for heading, some in counts.items() if len(some)}
                means = [by_arm[arm][protocol][index] if by_arm.get(arm) else None for arm in labels]
                texts = [
                    "missing" if m is None else NOTHING if np.isnan(m) else f"{m:.{digits}f}" for m in means
                ]
                rows.append((names, texts))
    leading = list(dict.fromkeys(["Setting", "Class", *(heading for names, _ in rows for heading in names)]))
    caption = ["Means over seeds; a dash marks a class with no test sample.", *dict.fromkeys(notes)]
    return Table(
        f"{results.design.experiment.name}_classes",
        results.design.conditions[0].kind.class_score_title,
        " ".join([*caption, provenance(results)]),
        [*leading, *labels.values()],
        [[*(names.get(heading, NOTHING) for heading in leading), *texts] for names, texts in rows],
        keys=2,
    )


def confusion_table(results: Results) -> Table:
    """Return each arm's confusion matrix; with many classes, its most frequent mistakes."""
    matrices = [
        (result, record.classes, confusion(result))
        for result in results.conditions
        if (record := first_classified([result]))
    ]
    classes = list(dict.fromkeys(name for _, names, _ in matrices for name in names))
    rows, numbers, square = [], [], len(classes) <= _MOST_COLUMNS
    for result, names, counts in matrices:
        keys = [pair_label(result.condition), result.condition.arm.label]
        entries = [(names[i], names[j], float(counts[i, j])) for i, j in np.argwhere(counts)]
        numbers += [(*result.condition.pair, result.condition.arm.name, *entry) for entry in entries]
        if square:
            for name, line in zip(names, counts, strict=True):
                texts = {other: f"{count:.1f}" for other, count in zip(names, line, strict=True)}
                rows.append([*keys, name, *(texts.get(other, NOTHING) for other in classes)])
        else:
            mistakes = sorted((e for e in entries if e[0] != e[1]), key=lambda e: -e[2])[:_MOST_CONFUSIONS]
            rows += [[*keys, true, predicted, f"{count:.1f}"] for true, predicted, count in mistakes]
    what = (
        "by true class (rows) and answer (columns)"
        if square
        else "in the commonest mistakes; the CSV has all"
    )
    return Table(
        f"{results.design.experiment.name}_confusion",
        "Confusion matrix",
        f"Test samples {what}, as means over seeds. {provenance(results)}",
        ["Setting", "Regime", "True class", *(classes if square else ["Answer", "Samples"])],
        rows,
        pd.DataFrame(numbers, columns=["model", "dataset", "regime", "true", "predicted", "samples"]),
        keys=3,
    )


def _class_scores(result: ConditionResult) -> dict[str, np.ndarray]:
    runs = [result.condition.kind.class_scores(record) for record in result.finished.values()]
    return {
        protocol: np.array([run[protocol] for run in runs], dtype=float).mean(0)
        for protocol in (runs[0] if runs else ())
    }
