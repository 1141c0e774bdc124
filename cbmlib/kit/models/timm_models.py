"""Any classifier from timm."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import timm
import torch
from torch import nn

from cbmlib.kit.models.checkpoints import Tensors, load_whole, read_tensors, unwrapped
from cbmlib.kit.models.normalisation import Renormalise
from cbmlib.kit.support.errors import UserError


def build(name: str, classes: int, side: int, weights: Path | None) -> nn.Module:
    try:
        return _build(name, classes, side, weights)
    except Exception as error:  # timm's networks meet a wrong side with errors of many kinds.
        own_side = _own_side(name)
        if side != own_side and _builds(name, classes, own_side, weights):
            raise UserError(
                f"{name} cannot take pictures of {side} px; set side={own_side}, which it was made for"
            ) from error
        if isinstance(error, UserError):
            raise
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"cannot build '{name}' from {weights or 'scratch'}: {cause}") from error


def _own_side(name: str) -> int:
    """Return the side at which the weights were learnt, or 224 where timm does not say."""
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # An unknown tag.
        config = None
    return int(config.input_size[-1]) if config else 224


def _builds(name: str, classes: int, side: int, weights: Path | None) -> bool:
    try:
        _build(name, classes, side, weights)
    except Exception:
        return False
    return True


def _build(name: str, classes: int, side: int, weights: Path | None) -> nn.Module:
    # The trial network must not use up the random numbers of the real one.
    with torch.random.fork_rng([]), torch.no_grad():
        trial, arguments = _create_at_side(name, classes, side)
        trial.eval()(torch.zeros(1, 3, side, side))
    if weights is None:
        return nn.Sequential(timm.create_model(name, **arguments))
    network = _create_pretrained(name, arguments, weights, trial)
    return nn.Sequential(Renormalise(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]), network)


def _create_at_side(name: str, classes: int, side: int) -> tuple[Any, dict[str, Any]]:
    """Return a network and its arguments. Transformers must be told the side, and others refuse it."""
    any_side = {"img_size": side, "dynamic_img_size": True, "dynamic_img_pad": True}
    for sizing in (any_side, {"img_size": side}):
        arguments: dict[str, Any] = {"num_classes": classes, **sizing}
        try:
            return timm.create_model(name, **arguments), arguments
        except TypeError:
            continue
    return timm.create_model(name, num_classes=classes), {"num_classes": classes}


def _create_pretrained(name: str, arguments: dict[str, Any], weights: Path, trial: Any) -> Any:
    tensors = unwrapped(read_tensors(weights), trial.state_dict().keys(), weights)
    if not tensors:  # Given none, timm would download its own.
        raise UserError(f"{weights} holds no tensors; save the model's state_dict()")
    classifiers = trial.pretrained_cfg["classifier"] or ()
    if isinstance(classifiers, str):
        classifiers = [classifiers]
    head = tuple(f"{classifier.partition('.')[0]}." for classifier in classifiers)

    def load(network: nn.Module, converted: Tensors, strict: bool) -> Any:
        load_whole(network, converted, head, name, weights)
        return SimpleNamespace(missing_keys=[], unexpected_keys=[])

    # timm converts other naming schemes and resizes position embeddings. Its last step would then
    # leave whatever is missing random, without a word, so ours takes its place.
    with mock.patch.object(type(trial), "load_state_dict", load):
        return timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay={"state_dict": tensors}, **arguments
        )
