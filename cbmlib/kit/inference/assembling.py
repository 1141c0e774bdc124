"""Putting a kept model together from its description and tensors, with the regimes still at work in it."""

import torch
from torch import nn

from cbmlib.kit.inference.description import Description
from cbmlib.kit.inference.model_file import Tensors
from cbmlib.kit.models.architecture import library_tensors, rebuild
from cbmlib.kit.regimes import Context, Regime, build_regime
from cbmlib.kit.training.epochs import regime_states, start_regimes


def state_name(regime: str, name: str) -> str:
    """Return the name in the file of a tensor from a regime's `state()`."""
    return f"regimes/{regime}/{name}"


def assemble(description: Description, tensors: Tensors, device: torch.device) -> nn.Module:
    """Return the network in evaluation mode. Raises ValueError if a tensor does not fit it."""
    recipe = description.recipe
    with torch.random.fork_rng([]):
        model = rebuild(description.architecture, recipe, len(description.classes), tensors).to(device)
        if not description.detects:
            _use_channels_last(model)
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


def _use_channels_last(model: nn.Module) -> None:
    """This is the trainer's layout. The kernels of another would round differently."""
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)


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
