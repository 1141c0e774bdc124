"""From a listing to a data set: decode it, split it, leave out what would leak, and describe the rest."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from cbmlib.kit.data import soundness
from cbmlib.kit.data.geometry import Geometry, unlike_scans, usual_geometry
from cbmlib.kit.data.inspection import counted_notes
from cbmlib.kit.data.pixels import PixelFile, Sample
from cbmlib.kit.data.scale import Levels, common_levels, scale_fault, scale_notes
from cbmlib.kit.data.soundness import faults_of, kept
from cbmlib.kit.data.source import Listing, check_class_count, refuse, unless_skipped
from cbmlib.kit.data.splits import held_for_validation, held_out
from cbmlib.kit.support.files import digest_of


def decode_listing(
    listing: Listing, name: str, path: Path, skip_unreadable: bool, as_distributed: bool
) -> dict[str, Any]:
    """Write the samples to `path` and return their index.

    With `as_distributed`, which is for the paper's data sets, every readable sample stays where it is.
    """

    def stop_at(problems: list[str]) -> None:
        refuse(name, problems, listing.warnings)

    check_class_count(name, len(listing.classes))
    file = PixelFile(path, listing, name, as_distributed)
    listed = file.decode_all()
    stop_at(listing.problems + _unreadable(listing, listed, skip_unreadable))
    samples = kept(listed)
    stop_at(_classes_without_training(listing, listed))

    # Copies are found, and a split is drawn, by the decoded pixels. So these need a first scale.
    levels = common_levels(sample.inspection.span for sample in samples if sample.split in ("train", ""))
    file.rescale(samples, levels)
    geometry = _usual_geometry(samples)
    if not as_distributed:
        stop_at(soundness.ruined_by_decoding(samples, levels) + _unlike_scans(listing, samples, geometry))

    soundness.find_copies(samples)
    _name_groups(samples)
    split_drawn = not any(sample.split for sample in samples)
    if split_drawn:
        _draw_test_set(samples, listing.test_share)

    if not as_distributed:
        _leave_out_leaks(samples, "scans" if listing.volume_form else "pictures")
        stop_at(soundness.too_little_remains(samples) or _classes_without_training(listing, listed))
        levels = common_levels(sample.inspection.span for sample in _never_scored(kept(samples)))
        file.rescale(kept(samples), levels)
        for sample in kept(samples):
            sample.fault = scale_fault(sample.inspection.span, levels)
        stop_at(_unreadable(listing, listed, skip_unreadable))
        samples = kept(samples)
    if not any(sample.split == "test" for sample in samples):
        stop_at(["nothing is left for a test set; each class needs two different samples or subjects"])

    file.keep_only(samples)
    if form := listing.volume_form:
        reading = {"kind": "volumes", **form._asdict(), "geometry": geometry}
    else:
        reading = {"kind": "images", "side": file.shape[0], "levels": levels, "lenient": as_distributed}
    content = sorted((sample.split, sample.item.label, sample.digest, sample.group) for sample in samples)
    return {
        "fingerprint": digest_of([len(listing.classes), content]),
        "classes": listing.classes,
        "class_names": listing.class_names or listing.classes,
        "shape": file.shape,
        "dtype": file.dtype,
        "reading": reading,
        "split_drawn": split_drawn,
        "warnings": _warnings(listing, listed, levels),
        "left_out": soundness.count_left_out(listed) | listing.left_out,
        "differences": [] if as_distributed else listing.differences + soundness.differences(listed, levels),
        "names": [sample.name for sample in samples],
        "labels": [sample.item.label for sample in samples],
        "splits": [sample.split for sample in samples],
        "digests": [sample.digest for sample in samples],
        "groups": [sample.group for sample in samples],
    }


def _unreadable(listing: Listing, samples: list[Sample], skip_unreadable: bool) -> list[str]:
    faults = listing.dropped + faults_of(samples)
    if not kept(samples):  # Skipping would leave nothing.
        return faults
    return unless_skipped(faults, skip_unreadable)


def _classes_without_training(listing: Listing, samples: list[Sample]) -> list[str]:
    training = [sample for sample in samples if sample.split in ("train", "")]
    trained = {sample.item.label for sample in kept(training)}
    lost = {sample.item.label: sample for sample in training if sample.item.label not in trained}
    return [
        f"class '{listing.classes[label]}' has no training sample left, as its own are "
        f"{sample.left_out_as or 'unreadable'}; add others, or remove the class"
        for label, sample in lost.items()
    ]


def _usual_geometry(samples: list[Sample]) -> Geometry | None:
    training = [sample for sample in samples if sample.split in ("train", "")]
    geometries = [sample.inspection.geometry for sample in training if sample.inspection.geometry]
    return usual_geometry(geometries) if geometries else None


def _unlike_scans(listing: Listing, samples: list[Sample], usual: Geometry | None) -> list[str]:
    if usual is None or listing.volume_form is None:
        return []
    geometries = {sample.name: sample.inspection.geometry for sample in samples if sample.inspection.geometry}
    return unlike_scans(geometries, usual, listing.volume_form)


def _name_groups(samples: list[Sample]) -> None:
    """A group is a subject, or else the copies of one picture."""
    digests_of = defaultdict(list)
    for sample in samples:
        if sample.item.subject:
            digests_of[sample.item.subject].append(sample.digest)
    # A subject is named after its content, so that renaming it does not move it to another split.
    group_of = {subject: min(digests) for subject, digests in digests_of.items()}
    for sample in samples:
        sample.group = group_of.get(sample.item.subject, sample.original)


def _draw_test_set(samples: list[Sample], share: float) -> None:
    labels, groups = [sample.item.label for sample in samples], [sample.group for sample in samples]
    for sample, is_held in zip(samples, held_out(labels, groups, share, "test"), strict=True):
        sample.split = "test" if is_held else "train"


def _leave_out_leaks(samples: list[Sample], noun: str) -> None:
    soundness.leave_out_copies(samples, noun)

    validation = [sample for sample in samples if sample.split == "validation"]
    remaining = kept(validation)
    if {sample.item.label for sample in remaining} != {sample.item.label for sample in validation}:
        for sample in remaining:
            sample.left_out_as = f"other validation {noun}, too few to choose on"

    # Validation is held out of training by group, so a picture may stay in one group only.
    if not kept(validation):
        training = [sample for sample in kept(samples) if sample.split == "train"]
        group_of: dict[str, str] = {}
        for sample in sorted(training, key=lambda sample: sample.group):
            if group_of.setdefault(sample.original, sample.group) != sample.group:
                sample.left_out_as = f"training copies of another subject's {noun}"


def _never_scored(samples: list[Sample]) -> list[Sample]:
    """Return the training samples, without those that serve for validation where the set has none."""
    training = [sample for sample in samples if sample.split == "train"]
    if any(sample.split == "validation" for sample in samples):
        return training
    labels, groups = [sample.item.label for sample in training], [sample.group for sample in training]
    held = held_for_validation(labels, groups)
    return [sample for sample, is_held in zip(training, held, strict=True) if not is_held]


def _warnings(listing: Listing, listed: list[Sample], levels: Levels) -> list[str]:
    samples = kept(listed)
    return [
        *listing.warnings,
        *(f"skipped {fault}" for fault in listing.dropped + faults_of(listed)),
        *scale_notes(levels),
        *counted_notes({sample.name: sample.inspection for sample in samples}),
        *soundness.flattened_pictures(samples, levels),
        *soundness.copies_in_training(samples),
        *_in_two_classes(samples, listing.classes),
        *soundness.repeats_within_splits(samples),
    ]


def _in_two_classes(samples: list[Sample], classes: list[str]) -> list[str]:
    names_by_label: dict[str, dict[int, str]] = defaultdict(dict)
    for sample in samples:
        names_by_label[sample.digest][sample.item.label] = sample.name
    contradicting = [names for names in names_by_label.values() if len(names) > 1]
    if not contradicting:
        return []
    example = " and ".join(f"{name} ('{classes[label]}')" for label, name in contradicting[0].items())
    return [f"{len(contradicting):,} picture(s) appear in more than one class, such as {example}"]
