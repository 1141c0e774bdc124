"""The checks that keep a score honest, for pictures, volumes and detection alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from cbmlib.kit.data.copies import originals
from cbmlib.kit.data.images import ANIMATED
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.scale import FEW_GREYS, Levels, black_and_white, is_flattened

_FEWEST_TO_JUDGE = 4


@dataclass(kw_only=True, eq=False)
class Examined:
    """One sample, and what reading it has shown."""

    name: str
    split: str  # "train", "validation", "test", or "" until it is drawn
    digest: str = ""  # of the decoded pixels
    thumbnail: bytes = b""  # of a picture whose copies are to be looked for
    original: str = ""  # the digest that it shares with its copies, once `find_copies` has run
    inspection: Inspection = field(default_factory=Inspection)
    fault: str = ""  # why it cannot be read
    left_out_as: str = ""  # reads on from a number, as "training copies of test pictures" does

    @property
    def is_kept(self) -> bool:
        return not self.fault and not self.left_out_as


SomeSample = TypeVar("SomeSample", bound=Examined)


def kept(samples: Iterable[SomeSample]) -> list[SomeSample]:
    return [sample for sample in samples if sample.is_kept]


def faults_of(samples: Iterable[Examined]) -> list[str]:
    return [f"{sample.name}: {sample.fault}" for sample in samples if sample.fault]


def find_copies(samples: Sequence[Examined]) -> None:
    original_of = originals({sample.digest: sample.thumbnail for sample in samples if sample.thumbnail})
    for sample in samples:
        sample.original = original_of.get(sample.digest, sample.digest)


def leave_out_copies(samples: Sequence[Examined], noun: str) -> None:
    """Keep each picture in one split. The test set stays whole, and validation gives way to training."""
    in_test = {sample.original for sample in samples if sample.split == "test"}
    in_training = {sample.original for sample in samples if sample.split == "train"}
    for sample in samples:
        if sample.split == "train" and sample.original in in_test:
            sample.left_out_as = f"training copies of test {noun}"
        elif sample.split == "validation" and sample.original in in_test:
            sample.left_out_as = f"validation copies of test {noun}"
        elif sample.split == "validation" and sample.original in in_training:
            sample.left_out_as = f"validation copies of training {noun}"


def too_little_remains(samples: Sequence[Examined]) -> list[str]:
    training = [sample for sample in samples if sample.split == "train"]
    copies = [sample for sample in training if sample.left_out_as]
    if 2 * len(copies) <= len(training):
        return []
    return [
        f"{len(copies):,} of the {len(training):,} training samples are {copies[0].left_out_as}, such as "
        f"{copies[0].name}, and too little remains without them; give a test set of other samples"
    ]


def count_left_out(samples: Iterable[Examined]) -> dict[str, int]:
    reasons = (sample.left_out_as or "unreadable files" for sample in samples if not sample.is_kept)
    return dict(Counter(reasons))


def ruined_by_decoding(samples: Sequence[Examined], levels: Levels) -> list[str]:
    """Return a problem if most of a split has lost what tells its samples apart."""
    by_split = defaultdict(list)
    for sample in samples:
        by_split[sample.split].append(sample)
    for split, members in by_split.items():
        whole = f"the {len(members):,} {split} samples" if split else f"the {len(members):,} samples"
        if problem := _how_ruined(members, whole, levels):
            return [problem]
    return []


def _how_ruined(samples: list[Examined], whole: str, levels: Levels) -> str:
    half = len(samples) / 2
    flattened = [sample for sample in samples if is_flattened(sample.inspection.span, levels)]
    if len(flattened) > half:
        span = flattened[0].inspection.span
        assert span is not None
        black, white = black_and_white(span, levels)
        spans = {sample.name: sample.inspection.span for sample in samples if sample.inspection.span}
        widest = max(spans, key=lambda name: spans[name].high - spans[name].low)
        return (
            f"{len(flattened):,} of {whole} keep under {FEW_GREYS} grey levels on the set's one scale, "
            f"[{black:g}, {white:g}]: {flattened[0].name} spans {span.low:g} to {span.high:g}, and the "
            f"widest is {widest}; save all pictures on one scale, or convert them to 8 bits"
        )
    if len(samples) < _FEWEST_TO_JUDGE:
        return ""
    animations = [sample for sample in samples if ANIMATED in sample.inspection.notes]
    if len(animations) > half:
        return (
            f"{len(animations):,} of {whole} are animations, such as {animations[0].name}, and a first frame "
            "does not stand for them; save the frame that you mean as a picture"
        )
    digest, count = Counter(sample.digest for sample in samples).most_common(1)[0]
    if count > half:
        example = next(sample for sample in samples if sample.digest == digest)
        return (
            f"{count:,} of {whole} are one and the same once decoded, such as {example.name}; "
            "they are blank or copies, so look at how they were saved"
        )
    return ""


def flattened_pictures(samples: Sequence[Examined], levels: Levels) -> list[str]:
    """Return a warning of the few pictures that are far darker or flatter than the others."""
    names = [sample.name for sample in samples if is_flattened(sample.inspection.span, levels)]
    if not names:
        return []
    return [
        f"{len(names):,} file(s) keep under {FEW_GREYS} grey levels on the set's scale, such as {names[0]}"
    ]


def copies_in_training(samples: Sequence[Examined]) -> list[str]:
    """Return a warning of what leaks in a data set that is used as it is distributed."""
    in_training = {sample.digest for sample in samples if sample.split == "train"}
    leaked = [sample.name for sample in samples if sample.split != "train" and sample.digest in in_training]
    if not leaked:
        return []
    return [
        f"{len(leaked):,} held-out picture(s) also appear in the training set, such as {leaked[0]}; "
        "the set is used as it is distributed"
    ]


def repeats_within_splits(samples: Sequence[Examined]) -> list[str]:
    seen, repeated = set(), []
    for sample in samples:
        if (sample.split, sample.digest) in seen:
            repeated.append(sample.name)
        seen.add((sample.split, sample.digest))
    if not repeated:
        return []
    return [f"{len(repeated):,} picture(s) repeat another of their split, such as {repeated[0]}"]


def differences(samples: Sequence[Examined], levels: Levels) -> list[str]:
    """Say why runs that an earlier release made of these files may have seen other data."""
    copies = Counter(sample.left_out_as for sample in samples if sample.left_out_as)
    reasons = [f"{count:,} {what} are left out" for what, count in copies.items()]
    if any(sample.original != sample.digest for sample in kept(samples)):
        reasons.append("resized or recompressed copies of a picture stay in one split")
    if levels:
        reasons.append("the scale of the pixels comes from the training pictures alone")
    if any(sample.fault for sample in samples):
        reasons.append("files that would be read wrongly count as unreadable")
    return reasons


def left_out_text(left_out: dict[str, int]) -> str:
    """Return the end of a set's summary."""
    if not left_out:
        return ""
    return "; left out: " + ", ".join(f"{count:,} {what}" for what, count in left_out.items())
