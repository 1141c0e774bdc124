"""What every measured figure carries: how its runs were made, where, and what they lack."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cbmlib.kit.analysis.differences import arms_of
from cbmlib.kit.analysis.frames import COLUMN
from cbmlib.kit.analysis.published import label_of
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.data.classes import positive_class
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.params import dotted
from cbmlib.kit.experiments.results import Results, has_unequal_classes
from cbmlib.kit.support.project import project_folder

_PRETRAINED_IN_THE_PAPER = ("cvt13", "vit", "yolov5s")
OPTIMISERS = {"sgd": "SGD", "adamax": "Adamax", "adamw": "AdamW"}


def listed(items: Iterable[object], separator: str = ", ") -> str:
    """Join `items`, each once."""
    return separator.join(dict.fromkeys(map(str, items)))


def sentences(*parts: str) -> str:
    return listed(filter(None, parts), " ")


def seeds_text(seeds: Iterable[int]) -> str:
    """Return the seeds in order, with four or more in a row as a range."""
    rows: list[list[int]] = []
    for seed in sorted(set(seeds)):
        if rows and seed == rows[-1][-1] + 1:
            rows[-1].append(seed)
        else:
            rows.append([seed])
    return listed(f"{row[0]} to {row[-1]}" if len(row) > 3 else listed(row) for row in rows)


def scored_on(runs: pd.DataFrame) -> str:
    return listed((settings["evaluate_on"] for settings in runs.settings), " or ")


def recipe_text(condition: Condition, samples: int | None = None) -> str:
    """Say in one sentence how a condition is trained."""
    recipe, size = condition.recipe, condition.dataset.size[1]
    samples = samples or min(filter(None, (recipe.train_images, size)), default=None)
    shape = (
        "×".join(map(str, recipe.volume_shape)) + " voxels"
        if condition.dataset.kind == "volumes"
        else f"{recipe.side} px"
    )
    augmentation = (
        "no augmentation" if recipe.augmentation == "none" else f"augmentation {recipe.augmentation}"
    )
    how = f"{recipe.epochs} epochs of {OPTIMISERS[recipe.optimizer]}, with {augmentation}"
    return (
        f"{condition.model_label}, {'pretrained' if recipe.pretrained else 'from scratch'}, on "
        f"{f'{samples:,}' if samples else 'the'} training samples of {condition.dataset.label} at {shape}: "
        f"{'logistic regression on its frozen features' if condition.is_frozen else how}."
    )


def protocol(results: Results) -> list[str]:
    """Return a sentence for each recipe of the begun runs; if none is begun, of the planned ones."""
    begun = [result for result in results.conditions if any(result.runs.values())]
    lines = []
    for result in begun or results.conditions:
        details = next((record.details for record in result.finished.values()), {})
        lines.append(recipe_text(result.condition, details.get("train_samples")))
    return list(dict.fromkeys(lines))


def origin(results: Results, runs: pd.DataFrame) -> str:
    """Give the protocol, the profile, the seeds and the hardware."""
    profile = results.design.request.profile
    # Such a profile's note is about the paper's data sets.
    note = "" if profile.evidence and results.design.on_own_data else profile.note
    return sentences(*protocol(results), f"Profile {profile.name}.", note, seeds_and_hardware(runs))


def provenance(results: Results, runs: pd.DataFrame) -> str:
    """Give all that bears on what a table's figures mean."""
    design = results.design
    counts = listed(
        f"{count} with {cause}" for cause, count in results.left_out.items() if cause != "other seeds"
    )
    return sentences(
        origin(results, runs),
        _mixes(runs),
        *_about_the_data(design, runs[runs.status == "finished"]),
        *_substitutions(design),
        *departures(design, runs),
        design.experiment.note,
        *what_is_lacking(results, runs),
        f"Stored runs left out: {counts}." if counts else "",
    )


def seeds_and_hardware(runs: pd.DataFrame) -> str:
    parts = []
    for status, opening in (("finished", "Measured"), ("paused", "Paused,")):
        if len(some := runs[runs.status == status]):
            seeds = f"{'seeds' if some.seed.nunique() > 1 else 'seed'} {seeds_text(some.seed)}"
            hardware = listed(sorted(some.hardware.replace("", "unrecorded hardware")))
            counts = some.drop_duplicates("key").precision.value_counts().sort_index()
            mixed = "mixed precisions: " + listed(f"{n} run(s) in {name}" for name, n in counts.items())
            parts.append(
                f"{opening} with {seeds} on {hardware} in {mixed if len(counts) > 1 else counts.index[0]}."
            )
    return sentences(*parts)


def majority_text(labels: np.ndarray, classes: tuple[str, ...]) -> str:
    counts = np.bincount(labels)
    return (
        f'Always answering "{classes[counts.argmax()]}" scores {100 * counts.max() / counts.sum():.1f}% '
        f"accuracy and {100 / np.count_nonzero(counts):.1f}% balanced accuracy."
    )


def departures(design: Design, runs: pd.DataFrame) -> list[str]:
    """Say how the request departs from the experiment, and what a sweep's values were scored on."""
    notes = (
        [f"This is narrowed to some of the experiment's {listed(design.narrowed)}."]
        if design.narrowed
        else []
    )
    given, changed = dotted(design.request.settings), []
    for name, overriding in design.changed_settings.items():
        text = (
            name if name in ("weights", "similarity_file", "image_folder") else f"{name}={given[name]}"
        )  # No paths.
        changed.append(f"{text} (overridden by {listed(overriding)})" if overriding else text)
    if changed:
        notes.append(f"Changed settings: {listed(changed)}.")
    swept = runs[runs.swept_from != ""]
    if len(swept) and scored_on(swept) == "validation":
        notes.append("The swept values are scored on validation data; none saw the test set.")
    elif design.request.winners:
        notes.append("The swept values were chosen on validation data; only the winners meet the test set.")
    elif swept[swept.status != "missing"].arm.nunique() > 1:
        notes.append("Several values were scored on the test set, so the best one's figure is optimistic.")
    begun = set(runs[runs.status != "missing"].arm)
    return notes + [
        f"In the arm {c.arm.label}, {c.idle}." for c in design.conditions if c.arm.name in begun and c.idle
    ]


def what_is_lacking(results: Results, runs: pd.DataFrame) -> list[str]:
    runs, notes = runs.drop_duplicates([*COLUMN, "arm", "seed"]), []
    diverged = runs.error.str.startswith("diverged")
    if lacking := ((runs.status != "finished") & ~diverged).sum():
        notes.append(f"{lacking} of {len(runs)} runs are not finished.")
    if len(paused := runs[runs.status == "paused"]):
        notes.append("A paused figure is from partway through the full schedule, and gives no verdict.")
        if lost := len(set(paused.key) - results.checkpoints):
            notes.append(f"{lost} paused run(s) have no checkpoint here, and would start again.")
    outcome = ", so it loses" if results.design.request.is_trial else ""
    notes += [
        f"{label} diverged (its loss or output was not finite){outcome}." for label in runs[diverged].label
    ]
    begun = set(runs[runs.status != "missing"].dataset)
    for result in results.conditions:
        entry = result.condition.dataset
        if result.unavailable:
            notes.append(result.unavailable.replace(f"{project_folder()}/", "").rstrip(".") + ".")
        elif entry.kaggle and entry.name not in begun:
            address = f"https://www.kaggle.com/datasets/{entry.kaggle}"
            notes.append(f"{entry.label} is not run: download {address} by hand, into data/{entry.name}.")
    return notes


def _mixes(runs: pd.DataFrame) -> str:
    mixed = []
    for _, column in runs[runs.hardware != ""].groupby(COLUMN, sort=False):
        arms = arms_of(column)
        for run in column.itertuples():
            others = [arms.get(baseline, {}).get(run.seed, run) for baseline in run.baselines]
            mixed += [run.label for other in others if other.hardware != run.hardware]
    return f"Paired with a baseline run on other hardware: {listed(mixed, '; ')}." if mixed else ""


def _about_the_data(design: Design, finished: pd.DataFrame) -> list[str]:
    notes = []
    data_notes: dict[object, list[str]] = {}
    for run in finished.itertuples():
        if run.details.get("protocol"):
            notes.append(f"{run.details['protocol']}.")
        if counts := [
            f"{count:,} {what}" for what, count in run.details.get("left_out", {}).items() if count
        ]:
            notes.append(f"Left out of {run.data_label}: {listed(counts)}.")
        if found := run.details.get("data_notes"):
            # A count of copies can differ by one between machines, so the first run speaks for its data.
            first = data_notes.setdefault(run.data_label, found)
            notes += [f"In {run.data_label}, {note}." for note in first]
        if has_unequal_classes(run.labels):
            notes.append(majority_text(run.labels, run.classes))
        if len(run.classes) == 2 and "sensitivity" in design.experiment.metrics:
            notes.append(f"Positive class: {run.classes[positive_class(run.classes)]}.")
    refreshed = [run.label for run in finished.itertuples() if run.settings["refresh_statistics"]]
    if refreshed:
        which = "" if len(refreshed) == len(finished) else f", for {listed(refreshed)}"
        notes.append(
            f"Any batch normalisation was measured anew on unmasked training images before scoring{which}."
        )
    return notes


def _substitutions(design: Design) -> list[str]:
    """Name each stand-in, and what is left out because its stand-in is in the experiment anyway."""
    used = {name: condition for condition in design.conditions for name in condition.pair}
    papers = (*design.experiment.models, *design.experiment.datasets)
    notes, left_out = [], []
    for substitute, originals in design.stands_in_for.items():
        absent = listed(label_of(name) for name in originals if name not in used)
        if absent and (substitute in papers or substitute not in used):
            left_out.append(absent)
        elif absent:
            how = "" if substitute in CATALOG or used[substitute].recipe.pretrained else " from scratch"
            notes.append(f"{label_of(substitute)}{how} stands in for {absent}.")
    if left_out and not design.on_own_data:
        notes.append(f"Not run here: {listed(left_out)}.")
    unlike = [
        c for c in design.conditions if c.recipe.model in _PRETRAINED_IN_THE_PAPER and not c.recipe.pretrained
    ]
    if unlike:
        notes.append(f"Trained from scratch, unlike in the paper: {listed(c.model_label for c in unlike)}.")
    return notes
