"""The first step of `make gpu-check`: say whether torch can use a GPU here."""

import sys

import torch

from cbmlib.kit.executors.hardware import gpu_problem

if __name__ == "__main__":
    problem = gpu_problem()
    if problem or not torch.cuda.is_available():
        sys.exit(problem or "gpu-check needs a CUDA GPU")
    total = float(torch.ones(8, device="cuda").sum())
    print(f"torch {torch.__version__} runs on the {torch.cuda.get_device_name()}: 8 ones sum to {total:g}")
