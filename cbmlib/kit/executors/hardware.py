"""What this machine offers."""

import gc
import os
import platform
import re
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil
import torch
from joblib import cpu_count

from cbmlib.kit.store.record import Precision
from cbmlib.kit.support.extras import PIP_INSTALL

_WORKER_BYTES = 1.5 * 2**30
_LEAST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version
_CUDA_12_WHEELS = "https://download.pytorch.org/whl/cu126"


def cpu_workers(threads: int) -> int:
    return max(1, min(cpu_count() // threads, int(psutil.virtual_memory().available / _WORKER_BYTES)))


def visible_gpus() -> list[str]:
    """Return the values of CUDA_VISIBLE_DEVICES that select each GPU that we may use."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def supports_bf16() -> bool:
    return torch.cuda.get_device_capability()[0] >= 8


def best_precision(device: str) -> Precision:
    if device == "cpu":
        return "fp32"
    return "bf16" if supports_bf16() else "fp16"


def processor_has_bf16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and bool({"avx512_bf16", "amx_bf16"} & set(info.read_text().split()))


@cache
def gpu_problem() -> str | None:
    """Name a GPU or driver that the installed torch cannot use, and the remedy."""
    build = f"torch {torch.__version__}"
    version = torch.__version__.partition("+")[0]
    older_build = (
        f"{PIP_INSTALL} --force-reinstall torch=={version} torchvision --index-url {_CUDA_12_WHEELS}"
    )
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            for index in range(torch.cuda.device_count() if torch.version.cuda else 0):
                major, minor = torch.cuda.get_device_capability(index)
                if not _has_kernels_for(10 * major + minor, torch.cuda.get_arch_list()):
                    remedy = older_build if major < 8 else f"{PIP_INSTALL} --upgrade torch torchvision"
                    name = torch.cuda.get_device_name(index)
                    return f"{build} has no kernels for the {name} (sm_{major}{minor}); {remedy}"
            return None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    name, _, driver = answer.stdout.partition("\n")[0].rpartition(", ")
    if answer.returncode or not name:
        return None
    if torch.version.cuda is None:
        return f"{build} is built without CUDA and cannot use the {name}; {older_build}"
    needed = _LEAST_DRIVERS.get(torch.version.cuda.partition(".")[0], 0)
    if int(driver.partition(".")[0]) >= needed:
        return f"{build} cannot start CUDA on the {name} (driver {driver}); check CUDA_VISIBLE_DEVICES"
    return (
        f"the {name} has driver {driver}, and {build} (CUDA {torch.version.cuda}) needs {needed} or later; "
        f"update the driver, or {older_build}"
    )


def _has_kernels_for(capability: int, architectures: list[str]) -> bool:
    """Machine code runs on later chips of its own generation, and PTX on any later chip."""
    for name in architectures:
        built_for = int(re.sub(r"\D", "", name))
        is_ptx = name.startswith("compute")
        if built_for <= capability and (is_ptx or built_for // 10 == capability // 10):
            return True
    return not architectures


def set_up_torch(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.cuda.empty_cache()  # What an earlier run left there would not count as room for this one's data.
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def memory_given_back() -> Iterator[None]:
    """Afterwards free the block's model, data and graphs, which sit in cycles of references."""
    gc.freeze()  # Spares the collection every library's objects.
    try:
        yield
    finally:
        torch.compiler.reset()
        gc.collect()
        gc.unfreeze()


def peak_memory_mb() -> int:
    """Return this process's peak resident memory, or where the system keeps none its present one."""
    # Not getrusage, whose peak a child inherits from its parent.
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(peak[1]) // 2**10 if peak else psutil.Process().memory_info().rss // 2**20


def describe_hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next(
        (line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    return f"CPU ({name}, {torch.backends.cpu.get_cpu_capability()})"
