"""The one place where a run's kind of task is chosen: by its model."""

from cbmlib.kit.classification.kind import Classification, VolumeClassification
from cbmlib.kit.detection.kind import Detection
from cbmlib.kit.pretraining.kind import Pretraining

KINDS = (Classification(), VolumeClassification(), Detection(), Pretraining())


def task_kind(model: str) -> Classification:
    return next((kind for kind in KINDS if model in kind.models), KINDS[0])
