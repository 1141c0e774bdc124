"""What this machine offers."""

import os
import platform
import re
from pathlib import Path

import psutil
import torch

_WORKER_BYTES = 1.5 * 2**30


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_workers(threads: int) -> int:
    return max(1, min(usable_cores() // threads, int(psutil.virtual_memory().available / _WORKER_BYTES)))


def visible_gpus() -> list[str]:
    """Return the values of CUDA_VISIBLE_DEVICES that select each GPU that we may use."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def supports_bf16() -> bool:
    return torch.cuda.get_device_capability()[0] >= 8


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
