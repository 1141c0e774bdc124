"""python -m benchmarks [part ...]"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from joblib import cpu_count

from benchmarks.core import core
from benchmarks.gpu import gpu
from benchmarks.planning import planning
from benchmarks.preparation import decoding, preparation
from benchmarks.training import cached, memory, recommended, regimes, saving, sweep
from cbmlib.kit.executors.hardware import describe_hardware

PARTS: dict[str, Callable[[Path], None]] = {
    "core": lambda scratch: core(),
    "recommended": recommended,
    "regimes": regimes,
    "sweep": sweep,
    "memory": memory,
    "saving": saving,
    "cached": cached,
    "planning": planning,
    "decoding": decoding,
    "preparation": preparation,
    "gpu": gpu,
}

if not set(sys.argv[1:]) <= set(PARTS):
    sys.exit(f"name any of these parts, or none for all: {' '.join(PARTS)}")
print(f"Measured on {describe_hardware('cpu')}, {cpu_count()} cores, torch {torch.__version__}", flush=True)
with tempfile.TemporaryDirectory(prefix="cbm-bench") as folder:
    for name in sys.argv[1:] or PARTS:
        PARTS[name](Path(folder))
