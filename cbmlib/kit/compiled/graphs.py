"""Recording a step as a CUDA graph, and replaying it on new batches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cbmlib.kit.compiled.undoing import undone
from cbmlib.kit.support.tracebacks import first_line
from cbmlib.kit.training.interface import SpoiltProcessError
from cbmlib.kit.training.step import Objective, Step

_WARMUP_STEPS = 3

Work = Callable[[], None]


class Replay:
    """Calling it takes a step. Python numbers stay as they were at the capture, and tensors are read anew."""

    def __init__(self, step: Step, objective: Objective, inputs: Sequence[Tensor]) -> None:
        slots = [tensor.clone() for tensor in inputs]
        self.slots = slots

        def work() -> None:
            step.update(objective, *slots)

        # Compiling happens here, where a failure does no harm.
        with undone(step):
            warm_up(work)
        step.optimiser.zero_grad()
        try:
            self.replay = capture(work)
        except Exception as error:
            raise SpoiltProcessError(f"capturing a CUDA graph failed ({first_line(error)})") from error
        # The graph goes on writing to these, whatever an eager step makes of `grad`.
        self.gradients = step.gradients()

    def __call__(self, *inputs: Tensor) -> None:
        for slot, tensor in zip(self.slots, inputs, strict=True):
            slot.copy_(tensor)
        self.replay()


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def warm_up(work: Work) -> None:
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side_stream):
            for _ in range(_WARMUP_STEPS):
                work()
    finally:
        torch.cuda.current_stream().wait_stream(side_stream)


def capture(work: Work) -> Work:
    """Record `work` without doing it. A failure leaves the stream and the generator unusable."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay
