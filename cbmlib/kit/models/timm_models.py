"""Any classifier from timm."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from cbmlib.kit.models.normalisation import Renormalise
from cbmlib.kit.support.errors import UserError


def build(name: str, classes: int, side: int, weights: Path | None) -> nn.Module:
    arguments: dict[str, Any] = {"num_classes": classes}
    if weights is not None:
        arguments |= {
            "pretrained": True,
            "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False},
        }
    # Transformers must be told the size; convolutional networks refuse these arguments.
    any_size = {"img_size": side, "dynamic_img_size": True, "dynamic_img_pad": True}
    for sizing in (any_size, {"img_size": side}, {}):
        try:
            network: Any = timm.create_model(name, **arguments, **sizing)
            break
        except TypeError:
            if not sizing:
                raise
        except Exception as error:
            raise UserError(
                f"cannot build '{name}' from {weights or 'scratch'}: {str(error).splitlines()[0]}"
            ) from error
    if weights is None:
        return nn.Sequential(network)
    return nn.Sequential(Renormalise(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]), network)
