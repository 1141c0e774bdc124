"""Model builders. Each returns a module that maps normalised images to logits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from cbmlib.kit.models.normalisation import HALF, Renormalise
from cbmlib.kit.support.errors import unknown
from cbmlib.kit.support.settings import Recipe


class AutoencoderShape(NamedTuple):
    patch: int
    width: int
    depth: int
    heads: int
    decoder_width: int
    decoder_depth: int
    decoder_heads: int
    module_depth: int  # of CL-MAE's masking module


AUTOENCODERS = {
    "mae_vit_b16": AutoencoderShape(16, 768, 12, 12, 512, 8, 16, 5),
    "mae_vit_mini": AutoencoderShape(8, 96, 4, 3, 64, 1, 2, 2),
}
DETECTORS = tuple(f"yolov5{size}" for size in "nsmlx")
VOLUME_MODELS = ("resnet18_3d", "resnet50_3d", "resnet101_3d")
LABELS = {
    "resnet18": "ResNet-18",
    "wide_resnet": "Wide-ResNet",
    "cvt13": "CvT-13",
    "cvt_mini": "CvT-mini",
    "vit": "ViT-B/16",
    "vit_mini": "ViT-mini",
    "mae_vit_b16": "MAE ViT-B/16",
    "mae_vit_mini": "MAE ViT-mini",
    "resnet18_3d": "3-D ResNet-18",
    "resnet50_3d": "3-D ResNet-50",
    "resnet101_3d": "3-D ResNet-101",
    **{name: name.replace("yolo", "YOLO") for name in DETECTORS},
}


def library_of(name: str) -> Literal["cbmlib", "timm", "transformers", "monai", "ultralytics"]:
    """Return whose code defines the network."""
    if name in DETECTORS:
        return "ultralytics"
    if name in VOLUME_MODELS:
        return "monai"
    if name in ("cvt13", "cvt_mini", "vit", "vit_mini"):
        return "transformers"
    return "cbmlib" if name in LABELS else "timm"


def check_model_name(name: str) -> None:
    """Accept our own keys and any timm name; `timm/` in front reaches timm's `resnet18`."""
    if name not in LABELS:
        import timm

        if not timm.is_model(name.removeprefix("timm/")):
            raise unknown("model", name, [*LABELS, *timm.list_models()], "MODELS")


def build_model(
    recipe: Recipe, classes: int, weights: Path | None = None, config: Mapping[str, Any] | None = None
) -> nn.Module:
    """Build `recipe.model`, from `weights` if they are given. Libraries are imported on demand.

    `config` is the shape of a transformers model that is built without its weights.
    """
    model = _build(recipe, classes, weights, config)
    for layer in model.modules():
        if isinstance(layer, (nn.Conv2d, nn.Conv3d)):
            _avoid_narrow_strided_kernel(layer)
    return model


def _avoid_narrow_strided_kernel(layer: nn.Conv2d | nn.Conv3d) -> None:
    """Subsample first where a strided 1x1 convolution has fewer channels than a vector register.

    The result is the same, but torch 2.14's channels-last CPU kernel for it corrupts memory.
    """
    if max(layer.kernel_size) == 1 and max(layer.stride) > 1 and layer.in_channels < 16:
        every_nth = (..., *(slice(None, None, stride) for stride in layer.stride))
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0][every_nth])
        layer.stride = (1,) * len(layer.stride)


def _build(recipe: Recipe, classes: int, weights: Path | None, config: Mapping[str, Any] | None) -> nn.Module:
    if recipe.model in ("resnet18", "wide_resnet"):
        from cbmlib.kit.models import resnets

        build = resnets.resnet18 if recipe.model == "resnet18" else resnets.wide_resnet
        return build(classes, recipe.width)
    if library_of(recipe.model) == "transformers":
        from cbmlib.kit.models import transformers_models

        model = transformers_models.build(recipe.model, classes, recipe.side, weights, config)
        if weights is None:
            return model
        own = transformers_models.own_normalisation(recipe.model, weights)
        # Only CvT can be kept at a normalisation that is not its own, because the paper does so.
        if recipe.normalisation == "half" and (recipe.model == "cvt13" or own == HALF):
            return model
        return nn.Sequential(Renormalise(*own), model)
    if recipe.model in AUTOENCODERS:
        from cbmlib.kit.models.mae import ProbedEncoder

        return ProbedEncoder(AUTOENCODERS[recipe.model], recipe.side, classes)
    if recipe.model in VOLUME_MODELS:
        from monai.networks import nets

        network: nn.Module = getattr(nets, recipe.model.removesuffix("_3d"))(
            spatial_dims=3,
            n_input_channels=1,
            num_classes=classes,
            conv1_t_stride=2,
            widen_factor=recipe.width,
        )
        return network
    from cbmlib.kit.models import timm_models

    return timm_models.build(recipe.model.removeprefix("timm/"), classes, recipe.side, weights)


def use_channels_last(model: nn.Module) -> None:
    """Training and use must share a layout: the kernels of another would round differently."""
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
