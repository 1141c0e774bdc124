"""The optimiser, and the rate of each layer in each epoch."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from cbmlib.kit.regimes import Regime, overrides
from cbmlib.kit.regimes.base import scheduled_rate
from cbmlib.kit.support.settings import Recipe


def scales_rates(regimes: list[Regime]) -> bool:
    return any(overrides(type(regime), "rate_scale") for regime in regimes)


def rate_scale(regimes: list[Regime], depth: float) -> float:
    return math.prod(regime.rate_scale(depth) for regime in regimes)


def layer_depths(model: nn.Module, example: Tensor) -> dict[nn.Parameter, float]:
    """Return each parameter's depth, 0 to 1, in the order in which `model` runs its layers.

    A layer is a module with a weight matrix or kernel; a normalisation joins the layer before it.
    """
    called: dict[nn.Module, None] = {}

    def note(module: nn.Module, inputs: object) -> None:
        called.setdefault(module)

    hooks = [module.register_forward_pre_hook(note) for module in model.modules()]
    was_training = model.training
    with torch.no_grad():
        model.eval()(example)
    model.train(was_training)
    for hook in hooks:
        hook.remove()

    positions: dict[nn.Parameter, int] = {}
    layer = -1
    for module in [*called, *model.modules()]:
        own = [p for p in module.parameters(recurse=False) if p not in positions]
        if module in called and any(p.ndim > 1 and p.requires_grad for p in own):
            layer += 1
        positions |= dict.fromkeys(own, max(layer, 0))
    return {parameter: position / max(layer, 1) for parameter, position in positions.items()}


def build_optimiser(
    model: nn.Module, recipe: Recipe, regimes: list[Regime], example: Tensor
) -> torch.optim.Optimizer:
    depths = layer_depths(model, example) if scales_rates(regimes) else dict.fromkeys(model.parameters(), 0.0)
    on_gpu = example.is_cuda
    rate, decay = recipe.learning_rate, recipe.weight_decay
    fused = not example.is_meta
    groups: list[dict[str, Any]] = []
    for depth in sorted(set(depths.values())):
        parameters = [parameter for parameter in depths if depths[parameter] == depth]
        # A CUDA graph freezes Python numbers.
        own_rate = torch.tensor(rate, device=example.device) if on_gpu else rate
        groups.append({"params": parameters, "depth": depth, "lr": own_rate})
    if recipe.optimizer == "sgd":
        sgd = torch.optim.SGD(
            groups, rate, momentum=recipe.momentum, weight_decay=decay, nesterov=recipe.nesterov, fused=fused
        )
        # If an overflow skips its first step, fused SGD goes on with uninitialised memory as its momentum.
        for parameter in depths if recipe.momentum else ():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=fused, capturable=on_gpu)
    # torch has no fused Adamax.
    return torch.optim.Adamax(groups, rate, weight_decay=decay, foreach=fused, capturable=on_gpu)


def base_rate(recipe: Recipe, regimes: list[Regime], epoch: int) -> float:
    """Return the rate of the 0-based `epoch`, before the regimes' factors."""
    return scheduled_rate(recipe, epoch, warm_up=not any(regime.replaces_warmup for regime in regimes))


def set_rates(optimiser: torch.optim.Optimizer, recipe: Recipe, regimes: list[Regime], epoch: int) -> None:
    base = base_rate(recipe, regimes, epoch)
    for group in optimiser.param_groups:
        rate = base * rate_scale(regimes, group["depth"])
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate
