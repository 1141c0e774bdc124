"""Tables by class: counts and scores, and which classes are taken for which."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cbmlib.kit.analysis.comparisons import pair_label
from cbmlib.kit.analysis.scores import confusion, first_classified, majority_text
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captions import arms_label, provenance, scored_on, sentences
from cbmlib.kit.reporting.text_table import NOTHING, Table
from cbmlib.kit.store.record import Record

_MOST_COLUMNS = 12
_MOST_CONFUSIONS = 10


class _ClassRow(NamedTuple):
    about: dict[str, str]  # its names and counts, by heading
    scores: dict[str, str]  # by arm


class _Confusion(NamedTuple):
    true: str
    predicted: str
    samples: float


def classes_table(results: Results) -> Table:
    """Return each class's counts and score, with a column for each arm."""
    split = scored_on(results)
    labels = {result.condition.arm.name: result.condition.arm.label for result in results.conditions}
    rows: list[_ClassRow] = []
    notes = [f"Means over seeds; a dash marks a class with no {split} sample."]
    for arms in results.by_pair().values():
        rows += _class_rows(arms, split)
        classified = first_classified(arms.values())
        if classified:
            notes.append(majority_text(classified))
    headings = ["Setting", "Class"]
    for row in rows:
        headings += [heading for heading in row.about if heading not in headings]
    body = []
    for row in rows:
        about = [row.about.get(heading, NOTHING) for heading in headings]
        body.append(about + [row.scores.get(arm, "missing") for arm in labels])
    return Table(
        f"{results.design.experiment.name}_classes",
        results.design.conditions[0].kind.class_score_title,
        sentences(*dict.fromkeys(notes)),
        header=[*headings, *labels.values()],
        rows=body,
        keys=2,
        provenance=provenance(results),
    )


def confusion_table(results: Results) -> Table:
    """Return each arm's confusion matrix; with many classes, its most frequent mistakes."""
    classified = [(result, first_classified([result])) for result in results.conditions]
    classes_of = [(result, record.classes) for result, record in classified if record]
    all_classes = list(dict.fromkeys(name for _, classes in classes_of for name in classes))
    fits_as_matrix = len(all_classes) <= _MOST_COLUMNS

    rows, numbers = [], []
    for result, classes in classes_of:
        condition = result.condition
        counts = confusion(result)
        found = [_Confusion(classes[i], classes[j], float(counts[i, j])) for i, j in np.argwhere(counts)]
        numbers += [(*condition.pair, condition.arm.name, *entry) for entry in found]
        lines = _matrix_lines(counts, classes, all_classes) if fits_as_matrix else _mistake_lines(found)
        rows += [[pair_label(condition), condition.arm.label, *line] for line in lines]

    if fits_as_matrix:
        what, headings = "by true class (rows) and answer (columns)", all_classes
    else:
        what, headings = "in the commonest mistakes (the CSV has all)", ["Answer", "Samples"]
    return Table(
        f"{results.design.experiment.name}_confusion",
        "Confusion matrix",
        f"{scored_on(results).capitalize()} samples {what}, as means over seeds.",
        header=["Setting", "Regime", "True class", *headings],
        rows=rows,
        frame=pd.DataFrame(numbers, columns=["model", "dataset", "regime", *_Confusion._fields]),
        keys=3,
        provenance=provenance(results),
    )


def _class_rows(arms: dict[str, ConditionResult], split: str) -> list[_ClassRow]:
    """Return a row for each class of one model and data set; for a detector, also for each protocol."""
    finished = {name: result for name, result in arms.items() if result.finished}
    if not finished:
        return []
    records = [record for result in finished.values() for record in result.finished.values()]
    counts = _class_counts(records, split)
    kind = next(iter(finished.values())).condition.kind
    digits = 2 if "%" in kind.class_score_title else 3
    means_by_arm = {name: _mean_class_scores(result) for name, result in finished.items()}

    rows = []
    for index, name in enumerate(records[0].classes):
        for protocol in kind.class_scores(records[0]):
            about = {"Setting": arms_label(arms), "Class": name}
            if protocol:
                about["Protocol"] = protocol
            about |= {heading: str(numbers[index]) for heading, numbers in counts.items()}
            scores = {}
            for arm, means in means_by_arm.items():
                mean = means[protocol][index]
                scores[arm] = NOTHING if np.isnan(mean) else f"{mean:.{digits}f}"
            rows.append(_ClassRow(about, scores))
    return rows


def _class_counts(records: list[Record], split: str) -> dict[str, list[int]]:
    counts: dict[str, list[int]] = {}
    for record in records:
        if "class_counts" in record.details:
            counts.setdefault("Training samples", record.details["class_counts"])
        if record.packed_labels:
            scored = np.bincount(record.labels, minlength=len(record.classes))
            counts.setdefault(f"{split.capitalize()} samples", scored.tolist())
    return counts


def _mean_class_scores(result: ConditionResult) -> dict[str, np.ndarray]:
    """Return each class's mean over the seeds, by protocol."""
    runs = [result.condition.kind.class_scores(record) for record in result.finished.values()]
    return {protocol: np.array([run[protocol] for run in runs], dtype=float).mean(0) for protocol in runs[0]}


def _matrix_lines(counts: np.ndarray, classes: list[str], columns: list[str]) -> list[list[str]]:
    lines = []
    for true, row in zip(classes, counts, strict=True):
        texts = {answer: f"{count:.1f}" for answer, count in zip(classes, row, strict=True)}
        lines.append([true, *(texts.get(answer, NOTHING) for answer in columns)])
    return lines


def _mistake_lines(found: list[_Confusion]) -> list[list[str]]:
    mistakes = [entry for entry in found if entry.true != entry.predicted]
    mistakes.sort(key=lambda entry: -entry.samples)
    return [[entry.true, entry.predicted, f"{entry.samples:.1f}"] for entry in mistakes[:_MOST_CONFUSIONS]]
