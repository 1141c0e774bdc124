"""From a listing to a set that scores honestly. Pictures, volumes and detection all pass through here."""

import csv
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from cbmlib.kit.data import leaks, scale
from cbmlib.kit.data.cache import INDEX, LEFT_OUT, PIXELS, cached_folder
from cbmlib.kit.data.decoding import Decoder, Sample, grouped, kept
from cbmlib.kit.data.images import ANIMATED
from cbmlib.kit.data.inspection import VolumeForm, counted_notes
from cbmlib.kit.data.names import some_of
from cbmlib.kit.data.source import Listing, Source, check_class_count
from cbmlib.kit.data.subjects import ask_about_subjects, name_subjects
from cbmlib.kit.data.volumes import unlike_scans, usual_geometry
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text
from cbmlib.kit.support.settings import Resources

_MOST_PROBLEMS_SHOWN = 100
_FEWEST_TO_JUDGE = 4
_BEAR_ON_THE_CHECK = {"skip_unreadable", "subject_column", "subject_pattern", "encoding"}


@dataclass
class Check:
    name: str
    resources: Resources
    as_distributed: bool  # A published set is only read: every readable sample stays where it is.

    def folder(self, source: Source, cache: Path, describe: Callable[["Check"], dict[str, Any]]) -> Path:
        """Return the cache's folder of the checked set, or raise one error with everything wrong with it.

        `describe` gives the part of the index that depends on the task.
        """

        def build(folder: Path) -> None:
            self._read(source.read(), folder)
            is_learnt = 2 * len(leaks.also_in_training(self.samples, "test")) > len(self.kept("test"))
            if is_learnt and self.listing.otherwise:
                self._read(self.listing.otherwise, folder)
            self._settle()
            write_text(folder / INDEX, json.dumps(self._index() | describe(self)))
            with (folder / LEFT_OUT).open("w", encoding="utf-8", errors="replace", newline="") as file:
                csv.writer(file).writerows([("file", "left out as", "copy of"), *self._left_out()])

        # One folder may serve both as a known set and as the user's own, and each keeps its cache.
        location = f"{source.location} as distributed" if self.as_distributed else source.location
        stamp = [source.stamp, self.resources.model_dump(include=_BEAR_ON_THE_CHECK)]
        return cached_folder(cache, location, stamp, build)

    def kept(self, *splits: str) -> list[Sample]:
        return kept(self.samples, *splits)

    def stop_at(self, *problems: str) -> None:
        """Raise the problems, if there are any, with the warnings that may explain them."""
        if problems:
            count = f"{self.name}: {len(problems):,} problem{'s' * (len(problems) > 1)}"
            more = [f"and {rest:,} more"] if (rest := len(problems[_MOST_PROBLEMS_SHOWN:])) else []
            warnings = [f"warning: {warning}" for warning in self.listing.warnings]
            raise UserError("\n  ".join([count, *problems[:_MOST_PROBLEMS_SHOWN], *more, *warnings]))

    def _read(self, listing: Listing, folder: Path) -> None:
        """Decode the samples, and find the copies among them."""
        check_class_count(self.name, len(listing.classes))
        self.listing, self.noun = listing, "scans" if isinstance(listing.form, VolumeForm) else "pictures"
        if not self.as_distributed:
            name_subjects(listing, self.resources)
        self.decoder = Decoder(folder / PIXELS, listing, self.name, self.as_distributed)
        self.samples = self.decoder.samples
        self.stop_at(*listing.problems, *(self._unreadable() + self._classes_without_training(self.samples)))
        # Copies are found, and a split is drawn, by the decoded pixels. So these need a first scale.
        self.levels = self.decoder.scale_by(self.kept("train", ""))
        usual = [geometry for sample in self.kept("train", "") if (geometry := sample.inspection.geometry)]
        self.geometry = usual_geometry(usual) if usual else None
        if not self.as_distributed:
            leaks.leave_out_masks(self.kept())
            self.stop_at(*self._ruined())
            if self.geometry and isinstance(listing.form, VolumeForm):
                scans = {s.item.name: s.inspection.geometry for s in self.kept() if s.inspection.geometry}
                self.stop_at(*unlike_scans(scans, self.geometry, listing.form))
        listing.warnings += leaks.find_copies(self.kept(), self.decoder.sketches)

    def _settle(self) -> None:
        """Split the samples, and leave out those that would leak."""
        samples, self.is_drawn = self.kept(), bool(self.kept(""))
        if not self.as_distributed:
            self.stop_at(*ask_about_subjects(self.listing, samples, self.resources))
        leaks.name_groups(samples, self.as_distributed)
        if self.is_drawn:
            held = leaks.held_out(*_labels_and_groups(samples), "test", self.listing.test_share)
            for sample, is_held in zip(samples, held, strict=True):
                sample.split = "test" if is_held else "train"
        if not self.as_distributed:
            self.stop_at(*leaks.leave_out_copies(samples, self.noun))
            never_scored = self.kept("train")
            if self.listing.form and not self.kept("validation"):  # A part of training may serve as one.
                held = leaks.held_out(*_labels_and_groups(never_scored), "validation")
                never_scored = [s for s, is_held in zip(never_scored, held, strict=True) if not is_held]
            self.levels = self.decoder.scale_by(never_scored)
            for sample in self.kept():
                sample.fault = scale.scale_fault(sample.inspection.span, self.levels)
        self.stop_at(*(self._unreadable() or self._classes_without_training(self.kept())))
        self.stop_at(*self._classes_without_test())
        self.decoder.keep_only(self.kept())

    def _faults(self) -> list[str]:
        return self.listing.dropped + [f"{s.item.name}: {s.fault}" for s in self.samples if s.fault]

    def _unreadable(self) -> list[str]:
        emptied = {s.split for s in self.samples} - {s.split for s in self.samples if not s.fault}
        if emptied - {"validation"}:  # Skipping them would leave nothing of a split.
            return self._faults()
        remedy = "(or leave it out with skip_unreadable=true)"
        return [] if self.resources.skip_unreadable else [f"{fault} {remedy}" for fault in self._faults()]

    def _classes_without_training(self, samples: list[Sample]) -> list[str]:
        classes, trained = self.listing.classes, {s.item.label for s in samples if s.split in ("train", "")}
        if self.listing.form and len(classes) < 2:
            found = f"a single class, '{classes[0]}'" if classes else "no class folders or labels"
            return [f"{found}; classification needs at least two, as folders or in a CSV of labels"]
        lost = {s.item.label: s for s in reversed(self.samples) if s.item.label not in trained}
        reasons = {s.item.label: s.left_out_as or "bad files" for s in self.samples if s.split == "train"}
        return [
            f"class '{classes[label]}' has no training sample left, only {reasons[label]}; add others"
            if label in reasons
            else f"{sample.item.name}: its class '{classes[label]}' is unknown in training; correct it"
            for label, sample in lost.items()
        ]

    def _classes_without_test(self) -> list[str]:
        """A given test set may lack a few classes. A drawn one lacks a class only where that is too small."""
        classes, tested = self.listing.classes, {sample.item.label for sample in self.kept("test")}
        untested = [name for label, name in enumerate(classes) if label not in tested]
        if not self.listing.form or not untested or (self.as_distributed and tested):
            return []
        sizes = Counter(classes[sample.item.label] for sample in self.kept())
        problems = [
            f"class '{name}' has one sample, and is nearly called '{close[0]}'; correct its name, or add more"
            for name in untested[:_MOST_PROBLEMS_SHOWN]
            if sizes[name] == 1 and (close := get_close_matches(name, set(classes) - {name}, 1, 0.65))
        ]
        lack = f"{len(untested):,} of {len(classes):,} classes have no test sample: {some_of(untested, 30)}"
        if self.is_drawn or 2 * len(untested) > len(classes):
            problems.append(f"{lack}; give each more samples (no copies, several subjects), or remove it")
        else:
            self.listing.warnings.append(lack)
        return problems

    def _ruined(self) -> list[str]:
        """Return a problem if most of a split has lost what tells its samples apart."""
        for samples in grouped(self.kept(), lambda sample: sample.split):
            spans = {s.item.name: span.high - span.low for s in samples if (span := s.inspection.span)}
            widest = max(spans, key=spans.__getitem__, default="")
            flattened = [s for s in samples if scale.is_flattened(s.inspection.span, self.levels)]
            animations = [sample for sample in samples if ANIMATED in sample.inspection.notes]
            equal = max(grouped(samples, lambda sample: sample.digest), key=len)
            for some, state, remedy in (
                (
                    flattened,
                    scale.FLATTENED,
                    f"the widest is {widest}, so save all on one scale or in 8 bits",
                ),
                (animations, "are animations", "save the frame that you mean as a picture"),
                (equal, "are one and the same once decoded", "look at how they were saved"),
            ):
                if len(samples) < 2 * len(some) and (some is flattened or len(samples) >= _FEWEST_TO_JUDGE):
                    whole = f"{len(samples):,} {samples[0].split}".strip()
                    example = some[0].item.name
                    return [f"{len(some):,} of the {whole} samples {state}, such as {example}; {remedy}"]
        return []

    def _left_out(self) -> list[tuple[str, str, str]]:
        """Return the name of each file that is not used, the reason, and what it is a copy of."""
        kept_as = {sample.original: sample.item.name for sample in self.kept()}
        lost = [sample for sample in self.samples if sample.fault or sample.left_out_as]
        rows = [(s.item.name, s.left_out_as or "unreadable files", kept_as.get(s.original, "")) for s in lost]
        return rows + [(name, reason, "") for name, reason in self.listing.left_out.items()]

    def _index(self) -> dict[str, Any]:
        """Return what `Checked` reads."""
        listing, samples = self.listing, self.kept()
        subjects = {sample.subject for sample in samples} - {""}
        for sample in samples:
            if scale.is_flattened(sample.inspection.span, self.levels):
                sample.inspection.notes.append(scale.FLATTENED)
        warnings = listing.warnings + [f"skipped {fault}" for fault in self._faults()]
        warnings += counted_notes({sample.item.name: sample.inspection for sample in samples})
        return {
            "classes": listing.classes,
            "class_names": listing.class_names or listing.classes,
            "counts": Counter(sample.split for sample in samples),
            "split_source": "a draw by class with a fixed seed" if self.is_drawn else listing.split_source,
            "subjects": f"{len(subjects):,}, from {listing.subject_source}" if subjects else "",
            "left_out": Counter(reason for _, reason, _ in self._left_out()),
            "notes": [
                f"{len(copied):,} of the {len(self.kept(split)):,} {split} {self.noun} have copies in the "
                "training set, which is used as it is distributed"
                for split in ("validation", "test")
                if (copied := leaks.also_in_training(samples, split))
            ],
            "warnings": warnings + scale.scale_notes(self.levels) + leaks.repeats(samples),
            "levels": self.levels,
            "lenient": self.as_distributed,
        }


def _labels_and_groups(samples: list[Sample]) -> tuple[list[int], list[str]]:
    return [sample.item.label for sample in samples], [sample.group for sample in samples]
