"""What a kept model's file says about its tensors. docs/models.md lists the fields."""

from typing import Any, Literal

from pydantic import BaseModel, field_validator

from cbmlib.kit.models.architecture import Architecture
from cbmlib.kit.support.settings import Recipe

FORMAT = 2  # Format 1 had no checksum.


class LastingRegime(BaseModel):
    """A regime that still changes the model's output when training is over."""

    name: str
    options: dict[str, Any]
    applied: dict[str, float]  # in the last epoch


class Description(BaseModel):
    format: int = FORMAT
    key: str
    classes: list[str]
    architecture: Architecture
    # A `Dataset.reading`: how a file is stored, before it is scaled to [-1, 1] and enlarged to the side.
    preprocessing: dict[str, Any]
    recipe: Recipe
    train_samples: int
    device: str
    hardware: str = ""  # Its run's record may name another, since a run can be trained again for its model.
    precision: Literal["fp32", "bf16"]
    metrics: dict[str, float]
    regimes: list[LastingRegime] = []
    rebuildable: bool = True

    @field_validator("preprocessing")
    @classmethod
    def _whole_reading(cls, reading: dict[str, Any]) -> dict[str, Any]:
        needed = {"images": ("side", "levels"), "volumes": ("shape", "fit")}
        if any(name not in reading for name in needed[reading["kind"]]):
            raise ValueError("incomplete")
        return reading

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of a sample as the model sees it, without channels."""
        if self.preprocessing["kind"] == "volumes":
            return tuple(self.preprocessing["shape"])
        return self.recipe.side, self.recipe.side

    @property
    def detects(self) -> bool:
        return self.architecture.library == "ultralytics"
