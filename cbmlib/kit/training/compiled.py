"""The step compiled and, on a GPU, replayed as a CUDA graph, once it has agreed with eager."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cbmlib.kit.training.step import Objective, Step

Runner = Callable[..., None]

# Relative error allowed in the loss, and in the gradient.
TOLERANCES = {"fp32": (0.01, 0.1), "bf16": (0.05, 0.5)}
_WARMUP_STEPS = 3


def compile_objective(step: Step) -> Objective:
    # With eager's random kernels, dropout draws the same masks in both forms.
    return torch.compile(step.objective, fullgraph=True, dynamic=False, options={"fallback_random": True})


class CompiledStep:
    """Stands in for a `Step`. Any failure or disagreement falls back to it, with a warning."""

    def __init__(self, step: Step) -> None:
        torch.compiler.reset()  # An earlier run's graphs would count against the recompile limit.
        self.step = step
        self.fell_back = False
        self._objective: Objective | None = None
        self._phase: Hashable = None
        self._runner: Runner | None = None

    def __call__(self, *inputs: Tensor) -> None:
        # The odd batch at an epoch's end is not worth a second graph.
        if self.fell_back or len(inputs[0]) != self.step.context.recipe.batch_size:
            return self.step(*inputs)
        phase = tuple(regime.phase() for regime in self.step.regimes)
        if self._runner is None or phase != self._phase:
            self._runner = None  # Frees the last phase's graph before the next is captured.
            self._phase, self._runner = phase, self._checked_runner(inputs)
        return self._runner(*inputs)

    def _checked_runner(self, inputs: tuple[Tensor, ...]) -> Runner:
        expected = self._trial(self.step, inputs)
        try:
            with self._undone():
                runner = self._build_runner(inputs)
            found = self._trial(runner, inputs)
            for name, ours, theirs, tolerance in zip(
                ("loss", "gradient"), found, expected, TOLERANCES[self.step.precision], strict=True
            ):
                if not (ours - theirs).norm() <= tolerance * theirs.norm() + 1e-6:
                    raise ArithmeticError(f"its {name} disagrees with the eager step's")
        except Exception as error:  # Compilers fail in many ways, and none should cost the run.
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            warnings.warn(f"the compiled step is not used ({reason}); training eagerly", stacklevel=2)
            self.fell_back = True
            return self.step
        return runner

    def _build_runner(self, inputs: tuple[Tensor, ...]) -> Runner:
        objective = self._objective = self._objective or compile_objective(self.step)
        if not inputs[0].is_cuda:
            return lambda *batch: self.step.update(objective, *batch)
        static = [tensor.clone() for tensor in inputs]
        side_stream = torch.cuda.Stream()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            for _ in range(_WARMUP_STEPS):
                self.step.update(objective, *static)
        torch.cuda.current_stream().wait_stream(side_stream)
        self.step.optimiser.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step.update(objective, *static)

        def replay(*batch: Tensor) -> None:
            for slot, tensor in zip(static, batch, strict=True):
                slot.copy_(tensor)
            graph.replay()

        return replay

    def _trial(self, runner: Runner, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """Return the loss and the gradient of one step, leaving no trace of it."""
        with self._undone():
            self.step.totals.zero_()
            runner(*inputs)
            gradients = [p.grad.flatten() for p in self.step.model.parameters() if p.grad is not None]
            return self.step.totals[0].clone(), torch.cat(gradients)

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Restore model, optimiser and generators in place: a graph holds their addresses."""
        saved = {tensor: tensor.detach().clone() for tensor in self._state()}
        device = self.step.context.device
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                yield
        finally:
            for tensor in self._state():
                # Optimiser state made meanwhile starts from zero, as it would have.
                tensor.detach().copy_(saved[tensor] if tensor in saved else torch.zeros_like(tensor))

    def _state(self) -> list[Tensor]:
        step = self.step
        moments = [
            v for state in step.optimiser.state.values() for v in state.values() if isinstance(v, Tensor)
        ]
        return [*step.model.parameters(), *step.model.buffers(), *moments, step.totals]
