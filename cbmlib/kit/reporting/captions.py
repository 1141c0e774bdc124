"""What every measured figure carries: profile, protocol, seeds, hardware, substitutes and departures."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from cbmlib.kit.analysis.comparisons import with_baselines
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.params import dotted
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.models import LABELS
from cbmlib.kit.store.record import Record


def listed(items: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, items)))


def seeds_text(seeds: Iterable[int]) -> str:
    """Return the seeds in order, with four or more in a row as a range."""
    parts = []
    for _, group in groupby(enumerate(sorted(set(seeds))), lambda item: item[1] - item[0]):
        row = [seed for _, seed in group]
        parts.append(f"{row[0]} to {row[-1]}" if len(row) > 3 else listed(row))
    return listed(parts)


def pair_label(condition: Condition) -> str:
    return f"{condition.model_label}, {condition.dataset.label}"


def arms_label(arms: dict[str, ConditionResult]) -> str:
    """Return the model and data set that a group of `Results.by_pair` shares."""
    return pair_label(next(iter(arms.values())).condition)


def settings_text(tree: dict[str, Any]) -> str:
    """Return `tree` as dotted names and values, with file paths left out."""
    return ", ".join(
        name if name in ("weights", "similarity_file") else f"{name}={value}"
        for name, value in dotted(tree).items()
    )


def scored_on(results: Results) -> str:
    return listed(condition.recipe.evaluate_on for condition in results.design.conditions).replace(
        ", ", " or "
    )


def provenance(results: Results) -> str:
    design = results.design
    profile = design.request.profile
    parts = [f"Profile {profile.name}. {profile.note}"]
    parts += _measured("Measured", results.records) + _measured("Paused,", results.paused_records)
    parts += _hardware_mixes(results) + _small_copies(results)
    scratch = [
        c.model_label
        for c in design.conditions
        if c.recipe.model in ("cvt13", "vit", "yolov5s") and not c.recipe.pretrained
    ]
    parts += [f"Trained from scratch, unlike in the paper: {listed(scratch)}."] if scratch else []
    parts += _substitutions(design) + departures(design) + idle_arms(results)
    return " ".join(parts)


def changed_settings(design: Design) -> dict[str, list[str]]:
    return design.changed_settings if design.request.settings else {}


def departures(design: Design) -> list[str]:
    """Say how the request departs from the experiment."""
    given, notes = dotted(design.request.settings), []
    if design.narrowed:
        notes.append(f"This is narrowed to some of the experiment's {listed(design.narrowed)}.")
    changed = [
        settings_text({name: given[name]}) + (f" (overridden by {listed(arms)})" if arms else "")
        for name, arms in changed_settings(design).items()
    ]
    notes += [f"Changed settings: {', '.join(changed)}."] if changed else []
    swept = [
        condition
        for condition in design.conditions
        if condition.arm.sweep_point and condition.recipe.evaluate_on == "test"
    ]
    if swept and design.request.winners:
        notes.append("The swept values were chosen on validation data; only the winners saw the test set.")
    elif swept:
        notes.append("Every value was scored on the test set, so the best one's figure is optimistic.")
    return notes


def idle_arms(results: Results) -> list[str]:
    begun = [result.condition for result in results.conditions if result.finished or result.paused]
    return list(
        dict.fromkeys(
            f"In the arm {condition.arm.label}, {condition.idle}." for condition in begun if condition.idle
        )
    )


def _measured(opening: str, records: list[Record]) -> list[str]:
    if not records:
        return []
    counts = sorted({r.details["train_samples"] for r in records if "train_samples" in r.details})
    epochs = " or ".join(map(str, sorted({r.run.recipe.epochs for r in records})))
    if not records[0].is_finished:
        reached = sorted({len(record.history) for record in records})
        epochs = f"{reached[0]}{f' to {reached[-1]}' * (len(reached) > 1)} of {epochs}"
    samples = f", {' or '.join(f'{count:,}' for count in counts)} training samples" if counts else ""
    seeds = {r.run.seed for r in records}
    hardware = listed(sorted(r.hardware or "unrecorded hardware" for r in records))
    return [
        f"{opening} with seed{'s' * (len(seeds) > 1)} {seeds_text(seeds)} on {hardware} "
        f"in {listed(r.run.precision for r in records)}: {epochs} epochs{samples}.",
        *sorted({f"{r.details['protocol']}." for r in records if r.details.get("protocol")}),
    ]


def _hardware_mixes(results: Results) -> list[str]:
    def mixes(first: ConditionResult, second: ConditionResult) -> bool:
        ours, theirs = first.finished | first.paused, second.finished | second.paused
        return any(len({ours[s].hardware, theirs[s].hardware} - {""}) > 1 for s in ours.keys() & theirs)

    mixed = [first.condition.arm.label for first, second in with_baselines(results) if mixes(first, second)]
    return [f"Paired with a baseline run on other hardware: {listed(mixed)}."] if mixed else []


def _small_copies(results: Results) -> list[str]:
    """Name the size of a data set that has none of its own, since the profile then chooses it."""
    conditions = [result.condition for result in results.conditions if result.finished or result.paused]
    sized = [c for c in conditions if c.dataset.kaggle or c.dataset.path and c.dataset.kind == "images"]
    return list(dict.fromkeys(f"{c.dataset.label} is used as a {c.recipe.side} px copy." for c in sized))


def _substitutions(design: Design) -> list[str]:
    def label(name: str) -> str:
        return CATALOG[name].label if name in CATALOG else LABELS.get(name, name)

    used = {name: condition for condition in design.conditions for name in condition.pair}
    papers = (*design.experiment.models, *design.experiment.datasets)
    notes, left_out = [], []
    for substitute, originals in design.stands_in_for.items():
        absent = listed(label(name) for name in originals if name not in used)
        if absent and substitute in used and substitute not in papers:
            origin = ", pretrained," if used[substitute].recipe.pretrained else " from scratch"
            notes.append(f"{label(substitute)}{origin * (substitute not in CATALOG)} stands in for {absent}.")
        elif absent:
            left_out.append(absent)
    return [*notes, f"Not run here: {listed(left_out)}."] if left_out else notes
