"""What ultralytics must be told before it is imported."""

import os
from pathlib import Path


def keep_ultralytics_offline(configuration: Path) -> None:
    configuration.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(configuration)
    )
