"""Detection runs. ultralytics is imported here, late, once it has been told to stay offline."""

import os
from pathlib import Path

from cbmlib.kit.training.task import Outcome, Task


def keep_ultralytics_offline(configuration: Path) -> None:
    configuration.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(configuration)
    )


def train(task: Task) -> Outcome:
    keep_ultralytics_offline(task.data / "ultralytics")
    from cbmlib.kit.detection.trainer import RunTrainer

    trainer = RunTrainer(task)
    trainer.train()
    return trainer.outcome()
