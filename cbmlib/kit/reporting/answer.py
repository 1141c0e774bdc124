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
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import has_unequal_classes, model_fault
from cbmlib.kit.reporting.advice import predict_command, python_advice, rerun_command
from cbmlib.kit.reporting.captions import majority_text, recipe_text
from cbmlib.kit.support.project import short_path

# Guessing stays within this many standard errors of chance 19 times in 20.
_LUCKY_ERRORS = 1.645
_EFFECTS = {  # a phrase for the arms that had each, and what joins their names
    "helped": ("{} helped", " and "),
    "hurt": ("{} hurt", " and "),
    "unclear": ("these runs cannot tell whether {} helped", " or "),
    "unfinished": ("the runs of {} are unfinished", " and "),
}


def plain_answer(design: Design, runs: pd.DataFrame, sample: Path | None = None) -> str:
    """Return a paragraph for each model and data set. `sample` is a file for the example of predicting."""
    paragraphs = []
    for pair, column in runs.groupby(COLUMN, sort=False):
        conditions = {c.arm.name: c for c in design.conditions if c.pair == pair}
        paragraphs.append("\n".join(_answer(design, conditions, column, sample)))
    return "\n\n".join(paragraphs)


def first_model(design: Design, runs: pd.DataFrame) -> str:
    """Hand over a frozen model while the others are trained. Empty as long as there is none to offer."""
    for condition in (condition for condition in design.conditions if condition.is_frozen):
        name, (model, dataset) = condition.arm.name, condition.pair
        its_own = (runs.arm == name) & (runs.model == model) & (runs.dataset == dataset)
        for run in runs[its_own & (runs.status == "finished")].itertuples():
            guesses = _guesses_on_validation(run) or _guesses_on_the_scored_set(run)
            if not guesses and not model_fault(design.request, str(run.key)):
                command = predict_command(design.request, condition, str(run.key), None)
                return f"A first model ({run.label}) is ready while the others train:\n    {command}"
    return ""


def _answer(
    design: Design, conditions: dict[str, Condition], column: pd.DataFrame, sample: Path | None
) -> list[str]:
    finished = column[column.status == "finished"]
    if finished.empty:
        return ["No run has finished, so there is no answer yet."]
    arms, first, metric = arms_of(column), finished.iloc[0], design.experiment.metrics[0]
    frozen = [name for name, condition in conditions.items() if condition.is_frozen]
    notes = []
    if metric == "accuracy" and has_unequal_classes(first.labels):
        metric = "balanced_accuracy"
        notes.append("The classes are unequal, so this rests on balanced accuracy.")
        notes.append(majority_text(first.labels, first.classes))
    if (column.status != "finished").any():
        notes.append("Some runs are unfinished or have failed, so this may change.")

    effects, figures = {}, []
    for name, arm in arms.items():
        for baseline in first_run(arm).baselines[:1]:
            if baseline in arms:
                effect, sentence = _effect(arm, arms[baseline], metric)
                figures.append(sentence)
                if name not in frozen and baseline not in frozen:
                    effects[first_run(arm).label] = effect
    # Frozen features come first, so that they also win an exact tie in a metric that is no percentage.
    acting = {name: arms[name] for name in (*frozen, *arms) if not conditions[name].idle}
    candidates, ranking = _best_first(acting, frozen, metric)
    offer, advice = _offer(design.request, conditions, candidates, metric, sample)
    trained = recipe_text(conditions[first.arm], first.details.get("train_samples"))
    if frozen and first.arm not in frozen:
        trained += " Beside it, logistic regression on its frozen features."
    return [
        f"Trained: {trained}",
        _whether_it_helped(design, effects),
        *offer,
        "",
        *figures,
        *notes,
        ranking,
        *advice,
    ]


def _effect(arm: Arm, baseline: Arm, metric: str) -> tuple[str, str]:
    """Return a key of `_EFFECTS`, and a sentence with the figures."""
    row, named, run = compare(arm, baseline, metric), metric_named(metric), first_run(arm)
    opening = f"{row['label']} against {row['baseline_label']}"
    if not row["n"]:
        return "unfinished", f"{opening}: no pair of runs has finished."
    # Your next pictures are not these, so the size of the test set counts too.
    low, high = row["overall_low"], row["overall_high"]
    if math.isnan(low):
        low, high = row["low"], row["high"]
    interval = f"95% interval {low:+.{named.digits}f} to {high:+.{named.digits}f}"
    sentence = (
        f"{opening}: {row['difference']:+.{named.digits}f} {named.unit} of {named.phrase} "
        f"({'no interval, so add SEEDS' if math.isnan(low) else interval}; {row['n']} paired seed(s) "
        f"and {len(run.labels):,} {run.settings['evaluate_on']} samples)."
    )
    if row["outcome"] == "unfinished":
        return "unfinished", sentence
    if not (low > 0 or high < 0):
        return "unclear", sentence
    return "helped" if named.direction * row["difference"] > 0 else "hurt", sentence


def _whether_it_helped(design: Design, effects: dict[str, str]) -> str:
    profile = design.request.profile
    if not effects:
        return "Masking: no masker stands beside a baseline, so nothing is compared; name more in REGIMES."
    if not profile.evidence:
        return f"Masking: the {profile.name} profile is too short for a verdict; use PROFILE=cpu or paper."
    parts = []
    for effect, (phrase, conjunction) in _EFFECTS.items():
        if labels := [label for label in effects if effects[label] == effect]:
            parts.append(phrase.format(conjunction.join(labels)))
    return f"Masking: {'; '.join(parts)}."


def _best_first(arms: dict[str, Arm], frozen: list[str], metric: str) -> tuple[list[Any], str]:
    """Order the finished runs by their arm's validation score and then by their own, and say how."""
    named = metric_named(metric)
    scores = {name: _validation_scores(arm, metric) for name, arm in arms.items()}
    means = {name: fmean(by_seed.values()) for name, by_seed in scores.items() if by_seed}
    merits = {name: named.direction * mean for name, mean in means.items()}
    # By luck alone, the best of several arms often leads by a sample. The simplest model wins such a tie.
    for name in frozen:
        if name in merits and named.in_percent:
            samples = max(run.details.get("validation_samples", 0) for run in arms[name].values())
            merits[name] += 100 / (samples or math.inf) + 1e-6  # so that rounding cannot decide
    # Sorting is stable, so any other tie goes to the earlier arm or seed.
    ranked = sorted(arms, key=lambda name: -merits.get(name, -math.inf))
    runs = []
    for name in ranked:
        seeds = sorted(arms[name], key=lambda seed: -named.direction * scores[name].get(seed, 0))
        runs += [arms[name][seed] for seed in seeds if arms[name][seed].status == "finished"]
    if not means:
        return runs, "These runs have no validation scores, so the first arm's first seed is taken."
    ranking = [
        f"{first_run(arms[name]).label} {means[name]:.{named.digits}f}" for name in ranked if name in means
    ]
    sentence = f"The choice rests on mean validation {named.phrase} alone: {'; '.join(ranking)}."
    if ranked[0] in frozen:
        sentence += " To replace frozen features, an arm must lead them by more than one sample."
    return runs, sentence


def _offer(
    request: Request,
    conditions: dict[str, Condition],
    candidates: list[Any],
    metric: str,
    sample: Path | None,
) -> tuple[list[str], list[str]]:
    """Return the lines that hand over the first usable model, and advice to follow them."""
    named, advice = metric_named(metric), list[str]()
    for run in candidates:
        condition, name = conditions[run.arm], f"{run.label}, seed {run.seed}"
        if _guesses_on_validation(run):
            continue
        if _guesses_on_the_scored_set(run):  # To take another in its place would be to choose by that set.
            return [f"No model is offered: the one chosen ({name}) does no better than guessing."], advice
        if fault := model_fault(request, run.key):
            advice.append(f"The model of {name}, {fault}. This trains it again:")
            advice.append(f"    {rerun_command(request, condition, run.key)}")
            continue
        score = f"{named.phrase} {getattr(run, metric):.{named.digits}f}{'%' if named.in_percent else ''}"
        path = short_path(request.model_file(run.key))
        offer = [
            f"Model to use: {path} ({name}), with {run.settings['evaluate_on']} {score}.",
            "This labels one file; give your new files or folders in its place:",
            f"    {predict_command(request, condition, run.key, sample)}",
        ]
        return offer, [*advice, python_advice(condition)]
    return ["No model is offered: none is whole and better than guessing. Try more epochs or data."], advice


def _validation_scores(arm: Arm, metric: str) -> dict[int, float]:
    is_scored_there = first_run(arm).settings["evaluate_on"] == "validation"
    return scores_of(arm, metric if is_scored_there else f"validation_{metric}")


def _guesses_on_validation(run: Any) -> bool:
    if run.settings["evaluate_on"] == "validation":
        return _guesses_on_the_scored_set(run)
    classes, samples = max(len(run.classes), 1), run.details.get("validation_samples", math.inf)
    lucky = 100 * (1 + _LUCKY_ERRORS * math.sqrt((classes - 1) / samples)) / classes
    return bool(getattr(run, "validation_balanced_accuracy", math.nan) <= lucky + 1e-6)


def _guesses_on_the_scored_set(run: Any) -> bool:
    """Say whether its answers could reach their score, with luck, if they were dealt out at random."""
    if not len(run.labels):
        return False
    classes, sizes = np.unique(run.labels, return_counts=True)
    answered = np.bincount(run.predictions, minlength=classes.max() + 1)[classes] / sizes.sum()
    error = np.sqrt((answered * (1 - answered) / sizes).sum())
    return bool(run.balanced_accuracy <= 100 * (1 + _LUCKY_ERRORS * error) / len(classes) + 1e-6)
