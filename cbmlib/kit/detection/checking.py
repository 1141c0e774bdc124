"""From a detection set's files to its index: read each, leave out what would leak, and describe the rest."""

import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cbmlib.kit.data import soundness
from cbmlib.kit.data.copies import thumbnail
from cbmlib.kit.data.images import open_image
from cbmlib.kit.data.inspection import Inspection, counted_notes
from cbmlib.kit.data.parallel import map_in_order
from cbmlib.kit.data.scale import FULL_RANGE, Levels, common_levels, scale_fault, scale_notes
from cbmlib.kit.data.soundness import faults_of, kept
from cbmlib.kit.data.source import refuse, unless_skipped
from cbmlib.kit.data.subjects import subjects_in_paths, subjects_in_two_splits
from cbmlib.kit.detection.annotations import Annotated, Annotations
from cbmlib.kit.detection.boxes import Box
from cbmlib.kit.support.files import digest_of, file_digest


@dataclass(kw_only=True, eq=False)
class _Scene(soundness.Examined):
    path: str
    file_digest: str = ""
    size: tuple[int, int] = (0, 0)
    boxes: list[Box] = field(default_factory=list)


def check_annotations(
    found: Annotations, name: str, skip_unreadable: bool, as_distributed: bool, by_subject: bool
) -> dict[str, Any]:
    """Return the set's index, or raise one error with everything wrong with it."""

    def stop_at(problems: list[str]) -> None:
        refuse(name, problems, found.warnings)

    read = partial(_read, root=found.root, as_distributed=as_distributed)
    listed = list(map_in_order(read, found.files, f"Checking {Path(name).name}"))
    soundness.find_copies(kept(listed))
    if found.with_test and _mostly_scores_training_images(kept(listed)):
        return check_annotations(found.with_test, name, skip_unreadable, as_distributed, by_subject)
    stop_at(unless_skipped(found.dropped + faults_of(listed), skip_unreadable))

    scenes = kept(listed)
    if not as_distributed:
        soundness.leave_out_copies(scenes, "pictures")
    levels = common_levels(scene.inspection.span for scene in kept(scenes) if scene.split == "train")
    if not as_distributed:
        stop_at(soundness.ruined_by_decoding(scenes, levels) or soundness.too_little_remains(scenes))
        for scene in kept(scenes):
            scene.fault = scale_fault(scene.inspection.span, levels)
        stop_at(unless_skipped(faults_of(listed), skip_unreadable))
    scenes = kept(scenes)
    if by_subject:
        names, splits = [scene.name for scene in scenes], [scene.split for scene in scenes]
        stop_at(subjects_in_two_splits(subjects_in_paths(names), splits, names, from_paths=True))

    # In the order of their content, so that the files' names change nothing.
    scenes.sort(key=lambda scene: (scene.file_digest, scene.boxes, scene.path))
    by_split = {split: [scene for scene in scenes if scene.split == split] for split in ("train", "test")}
    stop_at(_without_objects(by_split))
    differences = [found.protocol] if found.protocol else []
    return {
        "fingerprint": _fingerprint(found.classes, by_split, levels),
        "classes": found.classes,
        "warnings": _warnings(found, listed, levels),
        "left_out": soundness.count_left_out(listed) | found.left_out,
        "differences": [] if as_distributed else differences + soundness.differences(listed, levels),
        "protocol": found.protocol,
        "levels": levels,
        "lenient": as_distributed,
        "samples": {split: list(map(_row, some)) for split, some in by_split.items()},
    }


def _read(file: Annotated, root: Path, as_distributed: bool) -> _Scene:
    scene = _Scene(name=os.path.relpath(file.image, root), split=file.split, path=str(file.image))
    scene.inspection = Inspection(lenient=as_distributed)
    being_read = file.image
    try:
        picture = open_image(file.image, scene.inspection)
        scene.size = picture.size
        scene.file_digest = file_digest(file.image)[:16]
        # The pixels of a picture of over 8 bits depend on a scale that is not known yet.
        is_deep = scene.inspection.span is not None
        scene.digest = scene.file_digest if is_deep else hashlib.sha256(picture.tobytes()).hexdigest()
        if not as_distributed:
            scene.thumbnail = thumbnail(picture)
        being_read = file.annotation
        scene.boxes = file.read_boxes(*scene.size, scene.inspection)
        scene.fault = file.fault
    except (ValueError, OSError) as error:
        reason = "the file is missing" if isinstance(error, FileNotFoundError) else str(error)
        scene.name = os.path.relpath(being_read, root)
        scene.fault = reason.removeprefix(f"{being_read}: ")
    return scene


def _mostly_scores_training_images(scenes: list[_Scene]) -> bool:
    in_training = {scene.original for scene in scenes if scene.split == "train"}
    scored = [scene.original for scene in scenes if scene.split == "test"]
    return 2 * sum(original in in_training for original in scored) > len(scored)


def _without_objects(by_split: dict[str, list[_Scene]]) -> list[str]:
    problems = []
    for split, scenes in by_split.items():
        if all(box.difficult for scene in scenes for box in scene.boxes):
            problems.append(
                f"the {split} images have no labelled object; put each one's labels in a .txt of its name, "
                "beside it or under labels/ in place of images/"
            )
    return problems


def _row(scene: _Scene) -> tuple[str, list[Box], str, int, int]:
    return scene.file_digest, scene.boxes, scene.path, *scene.size


def _fingerprint(classes: list[str], by_split: dict[str, list[_Scene]], levels: Levels) -> str:
    content = {}
    for split, scenes in by_split.items():
        content[split] = [(scene.file_digest, scene.boxes) for scene in scenes]
    # The digests are of files, so a scale of the set's own has to be named beside them.
    scales = [[kind, *scale] for kind, scale in levels.items() if scale != FULL_RANGE[kind]]
    return digest_of([classes, content, *scales])


def _warnings(found: Annotations, listed: list[_Scene], levels: Levels) -> list[str]:
    scenes = kept(listed)
    warnings = [found.protocol] if found.protocol else []
    return [
        *warnings,
        *found.warnings,
        *(f"skipped {fault}" for fault in found.dropped + faults_of(listed)),
        *scale_notes(levels),
        *counted_notes({scene.name: scene.inspection for scene in scenes}),
        *soundness.flattened_pictures(scenes, levels),
        *soundness.copies_in_training(scenes),
        *_with_other_boxes(scenes),
        *soundness.repeats_within_splits(scenes),
    ]


def _with_other_boxes(scenes: list[_Scene]) -> list[str]:
    versions: dict[str, dict[frozenset[Box], str]] = defaultdict(dict)
    for scene in scenes:
        versions[scene.digest][frozenset(scene.boxes)] = scene.name
    contradicting = [list(names.values()) for names in versions.values() if len(names) > 1]
    if not contradicting:
        return []
    example = " and ".join(contradicting[0])
    return [f"{len(contradicting):,} picture(s) have copies with other boxes, such as {example}"]
