"""Putting a kept model together, and finding by trial which regimes it needs to answer as it was trained."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from cbmlib.kit.inference.model_file import Description, LastingRegime, Tensors
from cbmlib.kit.models import use_channels_last
from cbmlib.kit.models.architecture import library_tensors, rebuild
from cbmlib.kit.regimes import REGISTRY, Context, Regime, build_regime, overrides
from cbmlib.kit.training.hooks import regime_states, start_regimes
from cbmlib.kit.training.interface import Outcome, Task

_ROUNDING = 1e-4  # of the largest output


def state_name(regime: str, name: str) -> str:
    """Return the name in the file of a tensor from a regime's `state()`."""
    return f"regimes/{regime}/{name}"


def assemble(description: Description, tensors: Tensors, device: torch.device) -> nn.Module:
    """Return the network in evaluation mode. Raises ValueError if a tensor does not fit it."""
    recipe = description.recipe
    with torch.random.fork_rng([]):
        model = rebuild(description.architecture, recipe, len(description.classes), tensors).to(device)
        if not description.detects:
            use_channels_last(model)
        regimes = _attach_regimes(description, model, device)

    places = library_tensors(model, description.architecture)
    for regime, state in regime_states(regimes).items():
        for name, tensor in state.items():
            places[state_name(regime, name)] = tensor.detach()
    for name in sorted({*places, *tensors}):
        if name not in places or name not in tensors or places[name].shape != tensors[name].shape:
            raise ValueError(
                f"its tensor {name} does not fit {recipe.model} as this machine's libraries build it"
            )
        places[name].copy_(tensors[name])
    return model.eval()


def _attach_regimes(description: Description, model: nn.Module, device: torch.device) -> list[Regime]:
    """Attach the lasting regimes, and set them to the run's last epoch."""
    context = Context(
        description.recipe,
        len(description.classes),
        description.train_samples,
        description.shape,
        device,
        detection=description.detects,
    )
    regimes = [build_regime(lasting.name, lasting.options, context) for lasting in description.regimes]
    for regime in regimes:
        regime.attach(model)
    start_regimes(regimes, description.recipe.epochs - 1)
    return regimes


def with_lasting_regimes(
    description: Description, weights: Tensors, outcome: Outcome, task: Task
) -> Description:
    """Add the fewest regimes that give the closest answers. If none do, mark the model not rebuildable."""
    assert outcome.model is not None
    attached = [
        LastingRegime(name=name, options=dict(options), applied=_applied(name, outcome.history[-1]))
        for name, options in task.regimes.items()
        if overrides(REGISTRY[name], "attach")
    ]
    if not attached:
        return description

    probe = _random_samples(description.shape).to(task.device)
    wanted = _answer(outcome.model.eval(), probe)
    best = description.model_copy(update={"regimes": attached, "rebuildable": False})
    least_error = _ROUNDING
    for count in range(len(attached) + 1):
        for regimes in combinations(attached, count):
            tried = description.model_copy(update={"regimes": list(regimes)})
            error = _error(tried, weights | regime_tensors(regimes, outcome), probe, wanted)
            if error == 0:
                return tried
            if error < least_error:
                best = tried
                least_error = error
    return best


def regime_tensors(regimes: Sequence[LastingRegime], outcome: Outcome) -> Tensors:
    """Return the last state of `regimes`, under the names that the file gives it."""
    tensors = {}
    for regime in regimes:
        for name, tensor in outcome.regime_states.get(regime.name, {}).items():
            tensors[state_name(regime.name, name)] = tensor.detach()
    return tensors


def _applied(regime: str, epoch: Mapping[str, float]) -> dict[str, float]:
    prefix = f"{regime}."
    return {name.removeprefix(prefix): value for name, value in epoch.items() if name.startswith(prefix)}


def _random_samples(shape: tuple[int, ...]) -> Tensor:
    channels = 3 if len(shape) == 2 else 1
    return torch.rand(2, *shape, channels, generator=torch.Generator().manual_seed(0)).movedim(-1, 1)


def _error(description: Description, tensors: Tensors, probe: Tensor, wanted: Tensor) -> float:
    try:
        answer = _answer(assemble(description, tensors, probe.device), probe)
        return float((answer - wanted).abs().max() / wanted.abs().max().clamp(min=1e-12))
    except Exception:  # Outside its run, a regime may fail in any way.
        return math.inf


@torch.no_grad()
def _answer(model: nn.Module, probe: Tensor) -> Tensor:
    output = model(probe)
    answer: Tensor = output if isinstance(output, Tensor) else output[0]
    return answer.float()
