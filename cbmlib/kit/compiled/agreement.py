"""Whether a faster form of the step does what the eager one does, judged by one step from one state."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cbmlib.kit.compiled.graphs import Replay
from cbmlib.kit.compiled.undoing import undone
from cbmlib.kit.regimes import Batch
from cbmlib.kit.training.holdings import holdings
from cbmlib.kit.training.step import Step

Runner = Callable[..., None]

# Relative error allowed in the loss and in the gradient, on top of what rounding does to this model.
TOLERANCES = {"fp32": (0.002, 0.01), "bf16": (0.02, 0.05)}
_BATCH_TOLERANCE = 0.005
_ROUNDING = {"fp32": 1e-5, "bf16": 2**-9}
_NUDGES, _MARGIN = 3, 2


class Agreement:
    """Rounding moves the gradient of one model by 1% and of another by 30%, so it is measured:
    by how far the eager step itself moves when the weights are nudged by as much.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self._shown = torch.zeros(2, device=step.context.device)
        step.on_batch = self._note_batch
        loss, gradient = TOLERANCES[step.precision]
        self.tolerances = dict.fromkeys(("images", "targets"), _BATCH_TOLERANCE)
        self.tolerances |= {"loss": loss, "gradient": gradient, "step size": gradient}
        self.spreads = dict.fromkeys(self.tolerances, 0.0)
        self.replaced: list[str] = []

    def expect(self, inputs: Sequence[Tensor]) -> None:
        """Try the eager step on `inputs`, and note what it replaces in the regimes, as no graph can."""
        self.inputs = inputs
        before = self._held()

        def watched(*batch: Tensor) -> None:
            self.step(*batch)
            self.replaced = [name for name, held in self._held().items() if not _same(held, before.get(name))]

        self.expected = self._trial(watched)

    def fault_of(self, runner: Runner) -> str | None:
        """Return what `runner` gets wrong on the expected inputs, if anything."""
        gaps = self._gaps(self._trial(runner))
        if self._beyond(gaps):
            nudged = [self._gaps(self._trial(self.step, nudge)) for nudge in range(1, _NUDGES + 1)]
            self.spreads = {name: max(some[name] for some in nudged) for name in gaps}
        return self._beyond(gaps)

    def _note_batch(self, batch: Batch) -> None:
        """Keep the mean squares of the images and targets that the model is shown."""
        self._shown.copy_(torch.stack([part.detach().square().mean() for part in batch[:2]]))

    def _beyond(self, gaps: dict[str, float]) -> str | None:
        allowed = {name: least + _MARGIN * self.spreads[name] for name, least in self.tolerances.items()}
        return next((name for name, gap in gaps.items() if not gap <= allowed[name]), None)

    def _gaps(self, found: dict[str, Tensor]) -> dict[str, float]:
        # A loss or a gradient near 0, late in training, has no relative precision.
        least = {"loss": 0.05, "gradient": 1e-4}
        return {
            name: float((found[name] - value).norm() / (value.norm() + least.get(name, 1e-7)))
            for name, value in self.expected.items()
        }

    def _trial(self, runner: Runner, nudge: int = 0) -> dict[str, Tensor]:
        step = self.step
        with undone(step):
            weights = [parameter.detach() for parameter in step.model.parameters()]
            if nudge:
                size = _ROUNDING[step.precision]
                generator = torch.Generator(step.context.device).manual_seed(nudge)
                for weight in weights:
                    weight.mul_(torch.empty_like(weight).uniform_(1 - size, 1 + size, generator=generator))
            before = _flat(weights)
            step.totals.zero_()
            runner(*self.inputs)
            images, targets = self._shown.clone()
            return {
                "images": images,
                "targets": targets,
                "loss": step.totals[0] / len(self.inputs[0]),
                "gradient": _flat(runner.gradients if isinstance(runner, Replay) else step.gradients()),
                "step size": (_flat(weights) - before).norm(),
            }

    def _held(self) -> dict[str, object]:
        held: dict[str, object] = {}
        for regime in self.step.regimes:
            held |= {f"{regime.name}.{path}": value for path, value in holdings(regime).items()}
        return held


def _same(one: object, other: object) -> bool:
    if isinstance(one, (int, float)) and isinstance(other, (int, float)):
        return one is other or one == other
    return one is other


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
