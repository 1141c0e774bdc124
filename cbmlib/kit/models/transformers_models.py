"""CvT and ViT from transformers, with CvT's stochastic depth corrected."""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.models.cvt.modeling_cvt import CvtLayer

from cbmlib.kit.models.checkpoints import read_tensors, refuse_unless_whole, unwrapped
from cbmlib.kit.models.normalisation import HALF, IMAGENET, Channels
from cbmlib.kit.models.weights import weights_file
from cbmlib.kit.support.errors import UserError

# What the small profiles train from scratch in place of the pretrained models.
_CVT_MINI: dict[str, Any] = {
    "embed_dim": [16, 32, 64],
    "num_heads": [1, 2, 4],
    "depth": [1, 2, 3],
    "patch_sizes": [3, 3, 3],
    "patch_stride": [2, 2, 1],
    "patch_padding": [1, 1, 1],
}
_VIT_MINI: dict[str, Any] = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 4,
    "patch_size": 4,
}
_MINI_SHAPES = {"cvt_mini": _CVT_MINI, "vit_mini": _VIT_MINI}
# Whatever stands before this name in a file is a wrapper's prefix.
_FIRST_TENSORS = {
    "vit": "embeddings.cls_token",
    "cvt": "encoder.stages.0.embedding.convolution_embeddings.projection.weight",
}
_PROCESSOR_DEFAULTS = {
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}


class Logits(nn.Module):
    def __init__(self, network: nn.Module, **arguments: bool) -> None:
        super().__init__()
        self.network = network
        self.arguments = arguments

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(images, **self.arguments).logits
        return logits


class BranchDropLayer(nn.Module):
    """A CvT layer that drops its two branches, where transformers drops the residual sum."""

    def __init__(self, layer: CvtLayer, rate: float) -> None:
        super().__init__()
        self.layer = layer
        self.rate = rate

    def forward(self, tokens: Tensor, height: int, width: int) -> Tensor:
        layer = self.layer
        tokens = tokens + self._drop(layer.attention(layer.layernorm_before(tokens), height, width))
        hidden = layer.intermediate(layer.layernorm_after(tokens))
        return tokens + self._drop(layer.output.dropout(layer.output.dense(hidden)))

    def _drop(self, branch: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return branch
        # Not timm's DropPath, which draws other numbers on a GPU and so would change those runs.
        return branch * nn.functional.dropout(branch.new_ones(len(branch), 1, 1), self.rate)


def build(
    name: str, classes: int, side: int, weights: Path | None, config: Mapping[str, Any] | None = None
) -> nn.Module:
    """`config` is the shape of a kept model, which is rebuilt without its original weights."""
    is_vit = name.startswith("vit")
    kind: Any = transformers.ViTForImageClassification if is_vit else transformers.CvtForImageClassification
    if weights is None:
        shape = (
            {"image_size": side} | _MINI_SHAPES.get(name, {}) | _shape_only(kind.config_class, config or {})
        )
        network = kind(kind.config_class(num_labels=classes, **shape))
    else:
        network = _pretrained(kind, name, weights)
        features = network.config.hidden_size if is_vit else network.config.embed_dim[-1]
        network.classifier = nn.Linear(features, classes)
    if not is_vit:
        _correct_stochastic_depth(network)
        return Logits(network).train()
    # A plan builds `vit` without its weights too, and their patch may be another than the default.
    if weights is not None or (name in _MINI_SHAPES and config is None):
        _check_side(name, side, network.vit.embeddings.patch_embeddings.patch_size[0])
    return Logits(network, interpolate_pos_encoding=True).train()


def _correct_stochastic_depth(network: Any) -> None:
    """Let the rate rise over each stage's blocks, as in the original CvT."""
    for stage, top_rate in zip(network.cvt.encoder.stages, network.config.drop_path_rate, strict=True):
        last_block = max(len(stage.layers) - 1, 1)
        for block, layer in enumerate(stage.layers):
            stage.layers[block] = BranchDropLayer(layer, top_rate * block / last_block)


def _check_side(name: str, side: int, patch: int) -> None:
    if side % patch:
        raise UserError(
            f"side={side} is no multiple of the {patch} px patches of {name}, which would not see the "
            f"picture's edge; set side={side + patch - side % patch}"
        )


def _pretrained(kind: Any, name: str, weights: Path) -> Any:
    """Load a saved model's folder, or a file of tensors. With no config.json it has the published shape."""
    file = weights_file(weights)
    base = kind.base_model_prefix
    tensors = unwrapped(read_tensors(file), [_FIRST_TENSORS[base]], file)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = kind.config_class()
        if (file.parent / "config.json").is_file():
            config = kind.config_class.from_json_file(file.parent / "config.json")
        with torch.random.fork_rng([]):  # What it draws is for a head that we replace.
            network, report = kind.from_pretrained(
                None,
                config=config,
                state_dict=tensors,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{weights}: cannot load it as {kind.__name__} ({cause})") from error

    unfilled = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    body = [key for key, tensor in network.base_model.state_dict().items() if tensor.is_floating_point()]
    lacking = [key for key in body if f"{base}.{key}" in unfilled]
    unused = sorted(key.removeprefix(f"{base}.") for key in report["unexpected_keys"])
    refuse_unless_whole(file, name, body, lacking, unused)
    return network


def config_of(model: nn.Module) -> dict[str, Any]:
    config = next(m.config for m in model.modules() if isinstance(m, transformers.PreTrainedModel))
    return _shape_only(type(config), config.to_dict())


def _shape_only(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the architecture's own fields. Those that all configurations share can name code to fetch."""
    return {name: values[name] for name in inspect.get_annotations(kind) if name in values}


def own_normalisation(name: str, weights: Path) -> tuple[Channels, Channels]:
    """Return the mean and deviation, for pixels in [0, 1], of the image processor saved with the weights.

    Without one, they are the published model's.
    """
    path = weights_file(weights).with_name("preprocessor_config.json")
    if not path.is_file():
        return HALF if name == "vit" else IMAGENET
    try:
        values = _PROCESSOR_DEFAULTS | json.loads(path.read_bytes())
        white = 255 * values["rescale_factor"] if values["do_rescale"] else 255
        mean = values["image_mean"] if values["do_normalize"] else 0
        deviation = values["image_std"] if values["do_normalize"] else 1
        return _each_channel(mean, white), _each_channel(deviation, white)
    except (ValueError, TypeError):
        raise UserError(
            f"{path}: image_mean and image_std must each be one number or three; correct or remove the file"
        ) from None


def _each_channel(values: float | list[float], white: float) -> Channels:
    return tuple(float(value) / white for value in np.broadcast_to(values, 3))
