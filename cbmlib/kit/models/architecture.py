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
            architecture.mean = layer.mean
            architecture.std = layer.deviation
    return architecture


def rebuild(
    architecture: Architecture, recipe: Recipe, classes: int, tensors: dict[str, Tensor]
) -> nn.Module:
    """Return the model that `describe` was given, with random weights in the shapes of `tensors`."""
    # timm would fetch a name such as hf-hub:owner/model.
    check_model_name(recipe.model)
    library = library_of(recipe.model)
    if recipe.model in DETECTORS:
        require_extra("detection")
        from cbmlib.kit.models import detectors

        return detectors.build(recipe.model, classes, tensors)
    if library == "monai":
        require_extra("volumes")
    model = build_model(recipe, classes, config=architecture.config)
    if not architecture.mean or library == "cbmlib":
        return model
    renormalise = Renormalise(architecture.mean, architecture.std)
    if library == "timm":
        return nn.Sequential(renormalise, *model.children())
    return nn.Sequential(renormalise, model)


def library_tensors(model: nn.Module, architecture: Architecture) -> dict[str, Tensor]:
    """Return the model's own tensors under the names by which its library alone loads them."""
    tensors = model.state_dict()
    if architecture.library not in ("timm", "transformers"):
        return tensors
    # Take off our wrappers: a Sequential that may begin with Renormalise, and Logits.
    if architecture.mean:
        del tensors["0.scale"], tensors["0.shift"]
        prefix = "1." if architecture.library == "timm" else "1.network."
    else:
        prefix = "0." if architecture.library == "timm" else "network."
    tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    if architecture.library == "transformers" and architecture.name.startswith("cvt"):
        # Each of its layers is wrapped in a BranchDropLayer.
        return {name.replace(".layer.", "."): tensor for name, tensor in tensors.items()}
    return tensors
