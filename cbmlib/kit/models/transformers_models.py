"""CvT and ViT from transformers, with CvT's stochastic depth corrected."""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import transformers
from torch import Tensor, nn
from transformers.models.cvt.modeling_cvt import CvtLayer

from cbmlib.kit.models.normalisation import HALF, IMAGENET, Renormalise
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


class Logits(nn.Module):
    def __init__(self, network: nn.Module, **arguments: bool) -> None:
        super().__init__()
        self.network, self.arguments = network, arguments

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(images, **self.arguments).logits
        return logits


class BranchDropLayer(nn.Module):
    """A CvT layer that drops its two branches, where transformers drops the residual sum."""

    def __init__(self, layer: CvtLayer, rate: float) -> None:
        super().__init__()
        self.layer, self.rate = layer, rate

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
    is_vit = name.startswith("vit")
    kind: Any = transformers.ViTForImageClassification if is_vit else transformers.CvtForImageClassification
    if weights is None:
        shape = {"cvt_mini": _CVT_MINI, "vit_mini": _VIT_MINI}.get(name, {})
        shape = {"image_size": side, **shape, **_shape_only(kind.config_class, config or {})}
        network = kind(kind.config_class(num_labels=classes, **shape))
    else:
        network = load_pretrained(kind, weights)
        network.classifier = nn.Linear(network.classifier.in_features, classes)
    if is_vit:
        return Logits(network, interpolate_pos_encoding=True).train()
    for stage, top_rate in zip(network.cvt.encoder.stages, network.config.drop_path_rate, strict=True):
        for block, layer in enumerate(stage.layers):
            stage.layers[block] = BranchDropLayer(layer, top_rate * block / max(len(stage.layers) - 1, 1))
    return Logits(network).train()


def config_of(model: nn.Module) -> dict[str, Any]:
    config = next(m.config for m in model.modules() if isinstance(m, transformers.PreTrainedModel))
    return _shape_only(type(config), config.to_dict())


def _shape_only(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the architecture's own fields. Those that all configurations share can name code to fetch."""
    return {name: values[name] for name in inspect.get_annotations(kind) if name in values}


def own_normalisation(name: str, folder: Path) -> Renormalise:
    """Return what the folder's image processor does, or without one what the published model's does."""
    path = folder / "preprocessor_config.json"
    if not path.is_file():
        return Renormalise(*(HALF if name == "vit" else IMAGENET))
    try:
        values = json.loads(path.read_bytes())
        return Renormalise(tuple(values["image_mean"]), tuple(values["image_std"]))
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} gives no image_mean and image_std; add them, or remove the file") from None


def load_pretrained(kind: Any, folder: Path) -> Any:
    """Load a saved model, refusing one that would leave any layer but the head random."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network, report = kind.from_pretrained(folder, local_files_only=True, output_loading_info=True)
    except Exception as error:
        raise UserError(
            f"{folder}: cannot load it as {kind.__name__} ({str(error).splitlines()[0]})"
        ) from error
    missing = sorted(key for key in report["missing_keys"] if not key.startswith(("classifier", "pooler")))
    if missing:
        raise UserError(
            f"{folder}: {len(missing)} weights are missing, such as {missing[0]}; is it another model?"
        )
    return network
