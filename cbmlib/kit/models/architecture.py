"""A model described in plain values, from which it is rebuilt with no original weights and no network."""

from typing import Any, Literal

from pydantic import BaseModel
from torch import Tensor, nn

from cbmlib.kit.models import DETECTORS, build_model, check_model_name, library_of
from cbmlib.kit.models.normalisation import Channels, Renormalise
from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.support.settings import Recipe


class Architecture(BaseModel):
    library: Literal["cbmlib", "timm", "transformers", "monai", "ultralytics"]
    name: str
    config: dict[str, Any] = {}  # of a transformers model
    # What the library's own network expects of pixels in [0, 1], where that is not 0.5 and 0.5.
    mean: Channels = ()
    std: Channels = ()


def describe(model: nn.Module, recipe: Recipe) -> Architecture:
    library = library_of(recipe.model)
    architecture = Architecture(library=library, name=recipe.model.removeprefix("timm/"))
    if library == "transformers":
        from cbmlib.kit.models.transformers_models import config_of

        architecture.config = config_of(model)
    for layer in model.children():
        if isinstance(layer, Renormalise):
            architecture.mean, architecture.std = layer.mean, layer.deviation
    return architecture


def rebuild(architecture: Architecture, recipe: Recipe, classes: int) -> nn.Module:
    """Return the model that `describe` was given, with random weights."""
    # timm would fetch a name such as hf-hub:owner/model.
    check_model_name(recipe.model)
    library = library_of(recipe.model)
    if recipe.model in DETECTORS:
        require_extra("detection")
        from cbmlib.kit.models import detectors

        return detectors.build(recipe.model, classes)
    if library == "monai":
        require_extra("volumes")
    model = build_model(recipe, classes, config=architecture.config)
    if not architecture.mean or library == "cbmlib":
        return model
    layers = model.children() if library == "timm" else [model]
    return nn.Sequential(Renormalise(architecture.mean, architecture.std), *layers)


def library_tensors(model: nn.Module, architecture: Architecture) -> dict[str, Tensor]:
    """Return the model's own tensors under the names by which its library alone loads them."""
    tensors = model.state_dict()
    if architecture.library not in ("timm", "transformers"):
        return tensors
    network = {"timm": "", "transformers": "network."}[architecture.library]
    if architecture.mean:
        del tensors["0.scale"], tensors["0.shift"]
        network = f"1.{network}"
    tensors = {name.removeprefix(network or "0."): tensor for name, tensor in tensors.items()}
    if architecture.name.startswith("cvt") and architecture.library == "transformers":
        return {name.replace(".layer.", "."): tensor for name, tensor in tensors.items()}
    return tensors
