"""The one place where a run's kind of task is chosen: by its model."""

from cbmlib.kit.classification.kind import Classification, VolumeClassification
from cbmlib.kit.detection.kind import Detection
from cbmlib.kit.pretraining.kind import Pretraining
from cbmlib.kit.training.kind import TaskKind

CLASSIFICATION = Classification()
KINDS = (CLASSIFICATION, VolumeClassification(), Detection(), Pretraining())


def task_kind(model: str) -> TaskKind:
    for kind in KINDS:
        if model in kind.models:
            return kind
    return CLASSIFICATION
