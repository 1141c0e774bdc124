"""The plain answer of `compare`: whether masking helped, and which model to use.

The test set measures, and never chooses. Validation scores alone pick the arm and its model.
"""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from cbmlib.kit.analysis.differences import Arm, arms_of, compare, first_run, scores_of
from cbmlib.kit.analysis.frames import COLUMN
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.results import has_unequal_classes, model_fault
from cbmlib.kit.reporting.advice import predict_command, python_advice, rerun_command
from cbmlib.kit.reporting.captions import listed, majority_text, recipe_text
from cbmlib.kit.support.project import short_path

# Guessing stays within this many standard errors of chance 19 times in 20.
_LUCKY_ERRORS = 1.645


def plain_answer(design: Design, runs: pd.DataFrame, sample: Path | None = None) -> str:
    """Return a paragraph for each model and data set. `sample` is a file for the example of predicting."""
    paragraphs = []
    for pair, column in runs.groupby(COLUMN, sort=False):
        conditions = {c.arm.name: c for c in design.conditions if c.pair == pair}
        paragraphs.append("\n".join(_answer(design, conditions, column, sample)))
    return "\n\n".join(paragraphs)


def _answer(
    design: Design, conditions: dict[str, Condition], column: pd.DataFrame, sample: Path | None
) -> list[str]:
    finished = column[column.status == "finished"]
    if finished.empty:
        return ["No run has finished, so there is no answer yet."]
    arms, first, metric = arms_of(column), finished.iloc[0], design.experiment.metrics[0]
    notes = []
    if metric == "accuracy" and has_unequal_classes(first.labels):
        metric = "balanced_accuracy"
        notes.append(
            f"The classes are unequal, so this rests on balanced accuracy. {majority_text(first.labels, first.classes)}"
        )
    if (column.status != "finished").any():
        notes.append("Some runs are unfinished or have failed, so this may change.")
    effects = {}
    for name, arm in arms.items():
        if baseline := next((arms[other] for other in first_run(arm).baselines if other in arms), None):
            effects[name] = _effect(arm, baseline, metric)
    trained = f"Trained: {recipe_text(conditions[first.arm], first.details.get('train_samples'))}"
    summary = _whether_it_helped(
        design, {first_run(arms[name]).label: word for name, (word, _) in effects.items()}
    )
    acting = {name: arm for name, arm in arms.items() if not conditions[name].idle}
    offer, reasons = _offer(design, conditions, acting, metric, sample)
    return [trained, summary, *offer, "", *(sentence for _, sentence in effects.values()), *notes, *reasons]


def _effect(arm: Arm, baseline: Arm, metric: str) -> tuple[str, str]:
    """Return helped, hurt, unclear or unfinished, and a sentence with the figures."""
    row, named = compare(arm, baseline, metric), metric_named(metric)
    opening = f"{row['label']} against {row['baseline_label']}"
    if not row["n"]:
        return "unfinished", f"{opening}: no pair of runs has finished."
    # Your next pictures are not these, so the size of the test set counts too.
    low, high = (
        (row["low"], row["high"])
        if math.isnan(row["overall_low"])
        else (row["overall_low"], row["overall_high"])
    )
    interval = (
        "no interval; add SEEDS"
        if math.isnan(low)
        else f"95% interval {low:+.{named.digits}f} to {high:+.{named.digits}f}"
    )
    run = first_run(arm)
    basis = f"{row['n']} paired seed(s) and {len(run.labels):,} {run.settings['evaluate_on']} samples"
    sentence = f"{opening}: {row['difference']:+.{named.digits}f} {named.unit} of {named.phrase} ({interval}; {basis})."
    if row["outcome"] == "unfinished":
        return "unfinished", sentence
    sign = named.direction * (int(low > 0) - int(high < 0))
    return {1: "helped", -1: "hurt", 0: "unclear"}[sign], sentence


def _whether_it_helped(design: Design, words: dict[str, str]) -> str:
    profile = design.request.profile
    if not words:
        return "Masking: one arm was trained, so nothing is compared; name more in REGIMES."
    if not profile.evidence:
        return f"Masking: the {profile.name} profile is too short for a verdict; use PROFILE=cpu or paper."
    phrases = {
        "helped": "{} helped",
        "hurt": "{} hurt",
        "unclear": "these runs cannot tell whether {} helped",
    }
    phrases["unfinished"] = "the runs of {} are unfinished"
    arms = {
        word: listed(
            (label for label in words if words[label] == word), " or " if word == "unclear" else " and "
        )
        for word in phrases
    }
    return f"Masking: {'; '.join(phrases[word].format(labels) for word, labels in arms.items() if labels)}."


def _offer(
    design: Design, conditions: dict[str, Condition], arms: dict[str, Arm], metric: str, sample: Path | None
) -> tuple[list[str], list[str]]:
    """Return the lines that hand a model over, and the reasons for the choice."""
    request, named = design.request, metric_named(metric)
    validation = {name: _validation_scores(arm, metric) for name, arm in arms.items()}
    means = {name: fmean(scores.values()) for name, scores in validation.items() if scores}
    # Sorting is stable, so a tie goes to the earlier arm, and runs with no validation scores to the first.
    ranked = sorted(arms, key=lambda name: -named.direction * means[name] if name in means else math.inf)
    ranking = listed(
        (f"{first_run(arms[name]).label} {means[name]:.{named.digits}f}" for name in ranked if name in means),
        "; ",
    )
    reasons = [
        f"Validation scores alone chose the arm and its seed. Mean validation {named.phrase}: {ranking}."
    ]
    if not means:
        reasons = ["These runs have no validation scores, so the first arm's first seed is taken."]
    for name in ranked:
        seeds = sorted(arms[name], key=lambda seed: -named.direction * validation[name].get(seed, 0))
        for run in (arms[name][seed] for seed in seeds if arms[name][seed].status == "finished"):
            if _guesses_on_validation(run):
                continue
            if _guesses_on_the_scored_set(
                run
            ):  # To take another in its place would be to choose by that set.
                return [
                    f"No model is offered: the one chosen ({run.label}, seed {run.seed}) does no better than guessing."
                ], reasons
            if fault := model_fault(request, run.key):
                command = rerun_command(request, conditions[name], run.key)
                reasons.append(
                    f"The model of {run.label}, seed {run.seed}, {fault}. This trains it again:\n    {command}"
                )
                continue
            scores = f"{run.settings['evaluate_on']} {named.phrase} {getattr(run, metric):.{named.digits}f}{'%' * named.in_percent}"
            offer = [
                f"Model to use: {short_path(request.model_file(run.key))} ({run.label}, seed {run.seed}), with {scores}.",
                "This labels one file; give your new files or folders in its place:",
                f"    {predict_command(request, conditions[name], run.key, sample)}",
            ]
            return offer, [*reasons, python_advice(conditions[name])]
    return [
        "No model is offered: none is whole and better than guessing. Try more epochs or more data."
    ], reasons


def _validation_scores(arm: Arm, metric: str) -> dict[int, float]:
    is_scored_there = first_run(arm).settings["evaluate_on"] == "validation"
    return scores_of(arm, metric if is_scored_there else f"validation_{metric}")


def _guesses_on_validation(run: Any) -> bool:
    if run.settings["evaluate_on"] == "validation":
        return _guesses_on_the_scored_set(run)
    classes, samples = len(run.classes), run.details.get("validation_samples", math.inf)
    lucky = 100 * (1 + _LUCKY_ERRORS * math.sqrt((classes - 1) / samples)) / max(classes, 1) if classes else 0
    return bool(getattr(run, "validation_balanced_accuracy", math.nan) <= lucky + 1e-6)


def _guesses_on_the_scored_set(run: Any) -> bool:
    """Say whether its answers could reach their score, with luck, if they were dealt out at random."""
    if not len(run.labels):
        return False
    classes, sizes = np.unique(run.labels, return_counts=True)
    answered = np.bincount(run.predictions, minlength=classes.max() + 1)[classes] / sizes.sum()
    error = np.sqrt((answered * (1 - answered) / sizes).sum())
    return bool(run.balanced_accuracy <= 100 * (1 + _LUCKY_ERRORS * error) / len(classes) + 1e-6)
