"""What every measured figure carries: its protocol (how the runs were made), and its origin (where)."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from cbmlib.kit.analysis.comparisons import mixes_hardware, pair_label, with_baselines
from cbmlib.kit.analysis.published import label_of
from cbmlib.kit.analysis.scores import begun_runs
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.params import dotted
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.store.record import Record

_PRETRAINED_IN_THE_PAPER = ("cvt13", "vit", "yolov5s")


def listed(items: Iterable[object], separator: str = ", ") -> str:
    """Join `items`, each once."""
    return separator.join(dict.fromkeys(map(str, items)))


def sentences(*parts: str) -> str:
    """Join the parts that are not empty."""
    return " ".join(part for part in parts if part)


def seeds_text(seeds: Iterable[int]) -> str:
    """Return the seeds in order, with four or more in a row as a range."""
    rows: list[list[int]] = []
    for seed in sorted(set(seeds)):
        if rows and seed == rows[-1][-1] + 1:
            rows[-1].append(seed)
        else:
            rows.append([seed])
    return listed(f"{row[0]} to {row[-1]}" if len(row) > 3 else listed(row) for row in rows)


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
    return listed((condition.recipe.evaluate_on for condition in results.design.conditions), " or ")


def baselines_text(results: Results) -> str:
    """Name the baseline; where there are several, each with its arms."""
    arms_by_baseline = defaultdict(list)
    for result, baseline in with_baselines(results):
        arms_by_baseline[baseline.condition.arm.label].append(result.condition.arm.label)
    if len(arms_by_baseline) < 2:
        return listed(arms_by_baseline)
    return "; ".join(f"{baseline} for {listed(arms)}" for baseline, arms in arms_by_baseline.items())


def provenance(results: Results) -> str:
    return sentences(protocol(results), origin(results))


def origin(results: Results) -> str:
    """Give the profile, the seeds and the hardware."""
    profile = results.design.request.profile
    return sentences(
        f"Profile {profile.name}. {profile.note}",
        seeds_and_hardware("Measured", results.records),
        seeds_and_hardware("Paused,", results.paused_records),
        _hardware_mixes(results),
    )


def seeds_and_hardware(opening: str, records: list[Record]) -> str:
    if not records:
        return ""
    seeds = {record.run.seed for record in records}
    hardware = listed(sorted(record.hardware or "unrecorded hardware" for record in records))
    precision = listed(record.run.precision for record in records)
    noun = "seeds" if len(seeds) > 1 else "seed"
    return f"{opening} with {noun} {seeds_text(seeds)} on {hardware} in {precision}."


def protocol(results: Results) -> str:
    """Say how the runs were made, as far as it bears on what their figures mean."""
    design = results.design
    notes = []
    if results.records:
        notes.append(f"Trained for {size_text(results.records)}.")
    if results.paused_records:
        notes.append(f"Paused after {size_text(results.paused_records)}.")
    notes += sorted({f"{r.details['protocol']}." for r in results.records if r.details.get("protocol")})
    return sentences(
        *notes,
        _refreshed(results),
        *_left_out_of_the_data(results),
        *_small_copies(results),
        _from_scratch(design),
        *_substitutions(design),
        *departures(results),
        *idle_arms(results),
    )


def size_text(records: list[Record]) -> str:
    """Return, say, "30 epochs on 5,000 training samples". The runs are all finished or all paused."""
    epochs = _alternatives(sorted(record.run.recipe.epochs for record in records))
    if not records[0].is_finished:
        reached = sorted(len(record.history) for record in records)
        epochs = f"{listed([reached[0], reached[-1]], ' to ')} of {epochs}"
    counts = sorted(r.details["train_samples"] for r in records if "train_samples" in r.details)
    text = "1 epoch" if epochs == "1" else f"{epochs} epochs"
    if counts:
        text += f" on {_alternatives(counts)} training samples"
    return text


def _alternatives(numbers: list[int]) -> str:
    """Return, say, "10, 30 or 100"."""
    *others, last = dict.fromkeys(f"{number:,}" for number in numbers)
    return f"{listed(others)} or {last}" if others else last


def departures(results: Results) -> list[str]:
    """Say how the request departs from the experiment, and what a sweep's values were scored on."""
    design = results.design
    notes = []
    if design.narrowed:
        notes.append(f"This is narrowed to some of the experiment's {listed(design.narrowed)}.")
    given = dotted(design.request.settings)
    changed = []
    for name, overriding_arms in design.changed_settings.items():
        text = settings_text({name: given[name]})
        changed.append(f"{text} (overridden by {listed(overriding_arms)})" if overriding_arms else text)
    if changed:
        notes.append(f"Changed settings: {', '.join(changed)}.")
    return [*notes, *_sweep_notes(results)]


def idle_arms(results: Results) -> list[str]:
    notes = [f"In the arm {c.arm.label}, {c.idle}." for c in _begun_conditions(results) if c.idle]
    return list(dict.fromkeys(notes))


def _begun_conditions(results: Results) -> list[Condition]:
    return [result.condition for result in results.conditions if begun_runs(result)]


def _sweep_notes(results: Results) -> list[str]:
    swept = [result for result in results.conditions if result.condition.arm.sweep_point]
    on_test = [result for result in swept if result.condition.recipe.evaluate_on == "test"]
    if not swept:
        return []
    if not on_test:
        return ["The swept values are scored on validation data; none saw the test set."]
    if results.design.request.winners:
        return ["The swept values were chosen on validation data; only the winners meet the test set."]
    scored_points = {repr(result.condition.arm.sweep_point) for result in on_test if begun_runs(result)}
    if len(scored_points) > 1:
        return ["Several values were scored on the test set, so the best one's figure is optimistic."]
    return []


def _refreshed(results: Results) -> str:
    begun = _begun_conditions(results)
    refreshed = [condition.arm.label for condition in begun if condition.recipe.refresh_statistics]
    if not refreshed:
        return ""
    which = "" if len(refreshed) == len(begun) else f", for {listed(refreshed)}"
    return f"Any batch normalisation was measured anew on unmasked training images before scoring{which}."


def _left_out_of_the_data(results: Results) -> list[str]:
    notes = []
    for result in results.conditions:
        for record in begun_runs(result).values():
            left_out = record.details.get("left_out", {})
            counts = [f"{count:,} {what}" for what, count in left_out.items() if count]
            if counts:
                notes.append(f"Left out of {result.condition.dataset.label}: {listed(counts)}.")
    return list(dict.fromkeys(notes))


def _hardware_mixes(results: Results) -> str:
    mixed = [
        result.condition.arm.label
        for result, baseline in with_baselines(results)
        if mixes_hardware(result, baseline, result.runs)
    ]
    return f"Paired with a baseline run on other hardware: {listed(mixed, '; ')}." if mixed else ""


def _small_copies(results: Results) -> list[str]:
    """Name the size of a data set that has none of its own, since the profile then chooses it."""
    notes = []
    for condition in _begun_conditions(results):
        dataset = condition.dataset
        is_own_pictures = dataset.path and dataset.kind == "images"
        if dataset.kaggle or is_own_pictures:
            notes.append(f"{dataset.label} is used as a {condition.recipe.side} px copy.")
    return list(dict.fromkeys(notes))


def _from_scratch(design: Design) -> str:
    models = [
        condition.model_label
        for condition in design.conditions
        if condition.recipe.model in _PRETRAINED_IN_THE_PAPER and not condition.recipe.pretrained
    ]
    return f"Trained from scratch, unlike in the paper: {listed(models)}." if models else ""


def _substitutions(design: Design) -> list[str]:
    """Name each stand-in, and what is left out because its stand-in is in the experiment anyway."""
    used = {name: condition for condition in design.conditions for name in condition.pair}
    papers = (*design.experiment.models, *design.experiment.datasets)
    notes, left_out = [], []
    for substitute, originals in design.stands_in_for.items():
        absent = listed(label_of(name) for name in originals if name not in used)
        if not absent:
            continue
        if substitute in papers or substitute not in used:
            left_out.append(absent)
        elif substitute in CATALOG:
            notes.append(f"{label_of(substitute)} stands in for {absent}.")
        elif used[substitute].recipe.pretrained:
            notes.append(f"{label_of(substitute)}, pretrained, stands in for {absent}.")
        else:
            notes.append(f"{label_of(substitute)} from scratch stands in for {absent}.")
    if left_out:
        notes.append(f"Not run here: {listed(left_out)}.")
    return notes
