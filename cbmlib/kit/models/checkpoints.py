"""Reading pretrained tensors as people save them, and loading all of them or none."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from cbmlib.kit.support.errors import UserError

Tensors = dict[str, Tensor]


def read_tensors(path: Path) -> Tensors:
    """Return each tensor in a safetensors or torch file by its dotted name, with fractions as float32."""
    from timm.models import load_state_dict

    try:
        content = load_state_dict(str(path), weights_only=True)
    except Exception as error:  # Each format meets damage with errors of its own.
        raise UserError(
            f"{path}: cannot read weights from it ({str(error).partition(chr(10))[0] or 'it is cut short'}); "
            "copy it again, or save the model's state_dict() alone"
        ) from error
    return _flattened(content, "")


def _flattened(content: Mapping[Any, Any], prefix: str) -> Tensors:
    tensors = {}
    for name, value in content.items():
        if isinstance(value, Tensor):
            tensors[f"{prefix}{name}"] = value.float() if value.is_floating_point() else value
        elif isinstance(value, Mapping):
            tensors |= _flattened(value, f"{prefix}{name}.")
    return tensors


def unwrapped(tensors: Tensors, wanted: Collection[str], path: Path) -> Tensors:
    """Take off the prefix, such as Lightning's `model.`, behind which most of the `wanted` names stand."""
    found: Counter[str] = Counter()
    for name in tensors:
        starts = [0] + [place + 1 for place, letter in enumerate(name) if letter == "."]
        found.update(name[:start] for start in starts if name[start:] in wanted)
    most = max(found.values(), default=0)
    if most <= len(wanted) / 2 or found[""] == most:
        return tensors
    prefix, *others = [prefix for prefix, count in found.items() if count == most]
    if others:
        raise UserError(
            f"{path} holds more than one network, under '{prefix}' and '{others[0]}'; "
            "save the state_dict() of the one that you want"
        )
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def load_whole(network: nn.Module, tensors: Tensors, head: tuple[str, ...], model: str, path: Path) -> None:
    """Load `tensors`, or raise UserError. Only names that begin as in `head` may stay random."""
    places = network.state_dict()
    fitting = {
        name: tensors[name] for name in places if name in tensors and _fits(tensors[name], places[name])
    }
    # Integers are counters and indices, which older files lack.
    body = [name for name in places if places[name].is_floating_point() and not name.startswith(head)]
    lacking = [name for name in body if name not in fitting]
    unused = [name for name in tensors if name not in places and not name.startswith(head)]
    refuse_unless_whole(path, model, body, lacking, unused)
    nn.Module.load_state_dict(network, fitting, strict=False)


def _fits(tensor: Tensor, place: Tensor) -> bool:
    same_kind = tensor.is_floating_point() == place.is_floating_point()
    return same_kind and tensor.shape == place.shape and not tensor.isnan().any()


def refuse_unless_whole(
    path: Path, model: str, body: list[str], lacking: list[str], unused: list[str]
) -> None:
    """`body` names the tensors that the network needs, and `unused` those that it did not take."""
    remedy = f"is it another model than {model}? Give that model's own weights"
    if lacking:
        raise UserError(
            f"{path}: {len(lacking)} of the {len(body)} tensors of {model} are missing from it or do not "
            f"fit, such as {lacking[0]}; {remedy}"
        )
    # A deeper network of the same family fills every place, and has layers left over. Other heads do no harm.
    parts = {name.partition(".")[0] for name in body}
    left_over = [name for name in unused if name.partition(".")[0] in parts and name.endswith(".weight")]
    if left_over:
        raise UserError(
            f"{path}: {len(left_over)} of its layers have no place in {model}, "
            f"such as {left_over[0]}; {remedy}"
        )
