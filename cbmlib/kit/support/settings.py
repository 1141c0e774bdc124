"""The typed settings of a run. Every field is described in docs/settings.md."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
)

from cbmlib.kit.support.errors import UserError, unknown

MAX_EPOCHS = 100_000
MAX_SIDE = 4096
MAX_VOLUME_SIDE = 512
MAX_WIDTH = 16

Epochs = Annotated[int, Field(gt=0, le=MAX_EPOCHS)]
VolumeSide = Annotated[int, Field(gt=0, le=MAX_VOLUME_SIDE)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


class Settings(BaseModel):
    """A frozen group of settings that refuses unknown names and wrong types."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    # Settings added after a release, each with the value that earlier runs implied. At that value a
    # setting stays out of records and keys. The values are frozen, whatever the defaults become.
    IMPLIED: ClassVar[Mapping[str, Any]] = {}

    @model_serializer(mode="wrap")
    def _without_implied(self, serialise: SerializerFunctionWrapHandler) -> Any:
        implied = {name for name, value in self.IMPLIED.items() if getattr(self, name) == value}
        return {name: value for name, value in serialise(self).items() if name not in implied}

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_type_it(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("should not be true or false")
        if isinstance(value, str) and get_origin(annotation) is Literal:
            return value.strip().lower()
        return value

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str = "", prefix: str = "") -> Self:
        """Validate `values`; a fault becomes one line that names `where` it stands."""
        for name in values:
            if name not in cls.model_fields:
                raise unknown("setting", f"{prefix}{name}", [prefix + n for n in cls.model_fields], where)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            choices = cls.model_fields[name].annotation
            if get_origin(choices) is Literal and isinstance(fault["input"], str):
                raise unknown(prefix + name, fault["input"], get_args(choices), where) from None
            reason = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
            reason = reason.split(", unable to")[0]
            got = "" if fault["type"] == "missing" else f", got {values.get(name)!r}"
            place = f"{where}: " if where else ""
            raise UserError(f"{place}{prefix}{name} {reason}{got}") from None


class Recipe(Settings):
    """Everything about a run that its regimes share. All of it is part of the run's identity."""

    model: str = "resnet18"
    width: Annotated[float, Field(gt=0, le=MAX_WIDTH)] = 1.0
    pretrained: bool = False

    dataset: str = "cifar10"
    side: Annotated[int, Field(ge=8, le=MAX_SIDE)] = 32
    volume_shape: tuple[VolumeSide, VolumeSide, VolumeSide] = (96, 112, 96)
    volume_fit: Literal["pad", "resize"] = "pad"
    volume_spacing: Positive | None = None
    train_images: PositiveInt | None = None
    test_images: PositiveInt | None = None
    evaluate_on: Literal["test", "validation"] = "test"
    hold_out_validation: bool = False
    label_noise: Annotated[float, Field(ge=0, lt=1)] = 0.0
    augmentation: Literal["none", "crop_flip", "randaugment", "resized_crop", "rigid", "yolo"] = "none"

    epochs: Epochs = 200
    reference_epochs: Epochs = 200
    batch_size: Annotated[int, Field(ge=2)] = 64
    optimizer: Literal["sgd", "adamax", "adamw"] = "sgd"
    learning_rate: Positive = 0.1
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegative = 0.0
    rate_drops: tuple[Share, ...] = ()
    warmup_epochs: NonNegative = 0.0
    evaluate_every: PositiveInt = 1
    rate_schedule: Literal["step", "cosine"] = "step"
    nesterov: bool = False
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    class_weights: Literal["none", "balanced"] = "none"
    normalisation: Literal["half", "pretrained"] = "half"
    refresh_statistics: bool = False
    freeze_statistics: bool = False
    fit_head: Literal["none", "first", "only"] = "none"
    probe_epochs: Epochs = 90
    probe_batch_size: Annotated[int, Field(ge=2)] = 512
    probe_rate: Positive = 0.1
    probe_views: PositiveInt | None = None

    IMPLIED = {
        "rate_schedule": "step",
        "nesterov": False,
        "label_smoothing": 0.0,
        "class_weights": "none",
        "normalisation": "half",
        "refresh_statistics": False,
        "probe_epochs": 90,
        "probe_batch_size": 512,
        "probe_rate": 0.1,
        "probe_views": None,
        "volume_spacing": None,
        "hold_out_validation": False,
        "freeze_statistics": False,
        "fit_head": "none",
    }

    @property
    def pace(self) -> float:
        """Epochs of the full-length recipe that one epoch of a shortened run stands for."""
        return max(1.0, (self.reference_epochs - 1) / max(self.epochs - 1, 1))

    @property
    def drop_epochs(self) -> list[int]:
        """The 0-based epochs at whose start the rate is divided by 10."""
        return [max(1, round(share * self.epochs)) for share in self.rate_drops]


class Resources(Settings):
    """Where a run finds its inputs and how it is executed."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    compile: bool | None = None
    threads: PositiveInt = 1
    weights: str | None = None
    similarity_file: str | None = None
    skip_unreadable: bool = False
    complete_data: bool = False
    encoding: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    subject_column: str | None = None
    subject_pattern: str | None = None
    image_folder: str | None = None
    tensorboard: bool = False

    @field_validator("path_column", "label_column", "split_column", "subject_column", mode="before")
    @classmethod
    def _a_number_may_be_a_name(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value
