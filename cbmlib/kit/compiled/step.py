"""The step compiled and, on a GPU, replayed as a CUDA graph, for as long as it agrees with eager."""

import warnings
from collections.abc import Callable, Hashable
from functools import partial

import torch
from torch import Tensor

from cbmlib.kit.compiled import graphs
from cbmlib.kit.compiled.agreement import Agreement, Runner
from cbmlib.kit.support.tracebacks import first_line
from cbmlib.kit.training.interface import SpoiltProcessError
from cbmlib.kit.training.step import Objective, Step


def compile_objective(step: Step) -> Objective:
    # With eager's random kernels, dropout draws the same masks in both forms.
    return torch.compile(step.objective, fullgraph=True, dynamic=False, options={"fallback_random": True})


class CompiledStep:
    """Stands in for a `Step`, and is checked against it before each epoch's first step.

    Where it fails or disagrees it warns, and goes from the compiled step to a graph of the eager one,
    and from that to the eager step itself. `before_capture` is called if an epoch starts with a capture.
    """

    def __init__(self, step: Step, before_capture: Callable[[], None] = lambda: None) -> None:
        torch.compiler.reset()  # An earlier run's graphs would count against the recompile limit.
        self.step, self.before_capture = step, before_capture
        self.compiled = True
        self.replayed = graphs.can_capture(step.context.device)
        self.runner: Runner | None = None
        self._agreement = Agreement(step)
        self._objective: Objective | None = None
        self._phase: Hashable = None
        self._at_start = True

    @property
    def fell_back(self) -> bool:
        return not (self.compiled or self.replayed)

    def start_epoch(self) -> None:
        self._at_start = True

    def __call__(self, *inputs: Tensor) -> None:
        at_start = self._at_start
        self._at_start = False
        # The odd batch at an epoch's end is not worth a second graph.
        if self.fell_back or len(inputs[0]) != self.step.context.recipe.batch_size:
            return self.step(*inputs)
        phase = tuple(regime.phase() for regime in self.step.regimes)
        if phase != self._phase:
            self._phase = phase
            self.runner = None  # Frees the last phase's graph before the next is captured.
        if at_start and self.runner is None and self.replayed:
            self.before_capture()
        if at_start or self.runner is None:
            self._settle(inputs)
        return (self.runner or self.step)(*inputs)

    def _settle(self, inputs: tuple[Tensor, ...]) -> None:
        """Leave in `runner` the fastest form that agrees with the eager step."""
        self._agreement.expect(inputs)
        if replaced := self._agreement.replaced:
            self._give_up(f"the step replaces {replaced[0]}; keep it in a tensor, updated in place")
        elif self.runner is not None and (fault := self._fault(inputs)):
            self._give_up(
                f"{fault}, though it agreed earlier; does a regime read a number that changes by epoch?"
            )
        while self.runner is None and not self.fell_back:
            if fault := self._fault(inputs):
                self._give_up(fault, keep_graph=self.compiled and self.replayed)

    def _fault(self, inputs: tuple[Tensor, ...]) -> str | None:
        try:
            self.runner = self.runner or self._build(inputs)
            differing = self._agreement.fault_of(self.runner)
        except SpoiltProcessError:
            raise
        except Exception as error:  # Compilers fail in many ways, and none should cost the run.
            return first_line(error)
        return f"it disagrees with the eager step on the {differing}" if differing else None

    def _build(self, inputs: tuple[Tensor, ...]) -> Runner:
        objective: Objective = self.step.objective
        if self.compiled:
            if self._objective is None:
                self._objective = compile_objective(self.step)
            objective = self._objective
        if self.replayed:
            return graphs.Replay(self.step, objective, inputs)
        return partial(self.step.update, objective)

    def _give_up(self, reason: str, keep_graph: bool = False) -> None:
        self.runner = None
        self.compiled = False
        self.replayed = keep_graph
        instead = "replaying a graph of the eager step" if keep_graph else "training eagerly"
        warnings.warn(f"the compiled step is not used ({reason}); {instead}", stacklevel=1)
