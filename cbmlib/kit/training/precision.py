"""Half precision. Only a model's own layers run in it: masks, saliency and losses' weights stay in fp32."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch.amp import GradScaler

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    if precision == "fp32":
        return nullcontext()
    # The cast cache would outlive a CUDA graph's capture.
    return torch.autocast(device.type, DTYPES[precision], cache_enabled=False)


def loss_scaler(device: torch.device, precision: str) -> GradScaler:
    """In fp16 it keeps small gradients from vanishing, and skips a step that overflows. Else it is idle."""
    return GradScaler(device.type, enabled=precision == "fp16")
