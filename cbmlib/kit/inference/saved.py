"""A trained model as one safetensors file: tensors and JSON, never code. See docs/models.md."""

import json
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from pydantic import BaseModel, ValidationError, field_validator
from torch import Tensor, nn

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.data.images import from_array, open_image
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.reading import read_sample
from cbmlib.kit.inference.samples import from_values, upright_values
from cbmlib.kit.models.architecture import Architecture, describe, library_tensors, rebuild
from cbmlib.kit.regimes import REGISTRY, Context, build_regime, load_regime_file, overrides
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import atomic_write
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.epochs import regime_states, start_regimes
from cbmlib.kit.training.task import Outcome, Task

Tensors = dict[str, Tensor]

FORMAT = 1
_METADATA = "cbmlib"
_ROUNDING = 1e-4  # of the largest output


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
    precision: Literal["fp32", "bf16"]
    metrics: dict[str, float]
    regimes: list[LastingRegime] = []
    rebuildable: bool = True

    @field_validator("preprocessing")
    @classmethod
    def _whole_reading(cls, reading: dict[str, Any]) -> dict[str, Any]:
        needed = {"images": {"side", "levels"}, "volumes": {"shape", "fit"}}
        if not needed[reading["kind"]] <= reading.keys():
            raise ValueError("incomplete")
        return reading

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a sample as the model sees it, without channels."""
        return tuple(self.preprocessing.get("shape") or (self.recipe.side, self.recipe.side))


class SavedModel(nn.Module):
    """Maps a batch of preprocessed samples to logits, in the order of `classes`."""

    def __init__(self, network: nn.Module, description: Description) -> None:
        super().__init__()
        self.network, self.description, self.classes = network, description, description.classes

    @property
    def detects(self) -> bool:
        return self.description.architecture.library == "ultralytics"

    def forward(self, samples: Tensor) -> Any:
        return self.network(samples)

    def preprocess(self, sample: Image.Image | np.ndarray | str | Path) -> Tensor:
        """Return one picture or volume, in memory or in a file, as the model takes it, with no batch axis."""
        reading = self.description.preprocessing
        sample = upright_values(sample) if isinstance(sample, Image.Image) else sample
        if self.detects:
            from cbmlib.kit.models.detectors import letterbox

            image = (
                from_array(sample, Inspection({}))
                if isinstance(sample, np.ndarray)
                else open_image(Path(sample))
            )
            return letterbox(image, reading["side"])
        stored = (
            from_values(sample, reading)
            if isinstance(sample, np.ndarray)
            else read_sample(Path(sample), reading)
        )
        return self.normalise(stored[None])[0]

    def normalise(self, stored: np.ndarray) -> Tensor:
        """Return the model's input for a batch of samples as the cache stores them."""
        return normalise(torch.tensor(stored).movedim(-1, 1), self.description.recipe.side)


def save_model(path: Path, outcome: Outcome, task: Task) -> None:
    """Write `outcome.model`, with all that `load_model` needs to make it answer as it was scored."""
    assert outcome.model is not None
    recipe, architecture = task.recipe, describe(outcome.model, task.recipe)
    letterboxed = {"kind": "images", "side": recipe.side, "levels": {}, "letterbox": True}
    description = Description(
        key=task.key,
        classes=outcome.classes,
        architecture=architecture,
        preprocessing=letterboxed if architecture.library == "ultralytics" else Dataset(task.data).reading,
        recipe=recipe,
        train_samples=outcome.details["train_samples"],
        device=torch.device(task.device).type,
        precision="bf16" if task.precision == "bf16" else "fp32",
        metrics={name: value for name, value in outcome.metrics.items() if math.isfinite(value)},
    )
    tensors = _copies(library_tensors(outcome.model, architecture))
    states = {name: _copies(state, _state_prefix(name)) for name, state in outcome.regime_states.items()}
    description = _with_lasting_regimes(description, tensors, states, outcome, task)
    tensors = _with_states(tensors, states, description.regimes)
    if not description.rebuildable:
        warnings.warn(_not_rebuildable(path, description), stacklevel=2)
    with atomic_write(Path(path)) as file:
        file.write(
            safetensors.torch.save(tensors, {"format": "pt", _METADATA: description.model_dump_json()})
        )


def load_model(path: str | Path, regime_files: Iterable[str | Path] = (), device: str = "cpu") -> SavedModel:
    """Return a kept model in evaluation mode, with `.classes` and `.preprocess`.

    Nothing in the file is executed. If a regime of your own is still at work in the model, name its
    file in `regime_files`.
    """
    description = read_description(Path(path))
    for file in regime_files:
        load_regime_file(Path(file).absolute())
    if not description.rebuildable:
        raise UserError(_not_rebuildable(path, description))
    for regime in description.regimes:
        if regime.name not in REGISTRY:
            raise UserError(
                f"{path}: the regime '{regime.name}' is still at work in this model, and a model file holds "
                "no code; name the .py file that defines it (--regime-file, or regime_files in load_model)"
            )
    try:
        network = _assemble(description, safetensors.torch.load_file(path), torch.device(device))
    except (RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"{path}: cannot rebuild the model: {str(error).splitlines()[0]}") from error
    return SavedModel(network, description).eval()


def read_description(path: Path) -> Description:
    """Return what the file says of its model, without reading the tensors."""
    remedy = "give a .safetensors file that a run kept, under RESULTS/PROFILE/models"
    if not path.is_file():
        raise UserError(f"{path}: no such file; {remedy}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_METADATA)
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"{path}: not a whole safetensors file ({error}); {remedy}") from None
    if text is None:
        raise UserError(f"{path}: it holds weights, but no classes or architecture; {remedy}")
    try:
        values = json.loads(text)
        newer = values["format"] > FORMAT
        if not newer:
            return Description.model_validate(values | {"recipe": {**Recipe.IMPLIED, **values["recipe"]}})
    except (json.JSONDecodeError, KeyError, TypeError, ValidationError):
        raise UserError(f"{path}: its description is damaged; copy the file again, or train again") from None
    raise UserError(f"{path}: a newer cbmlib wrote it; upgrade cbmlib")


def _assemble(description: Description, tensors: Tensors, device: torch.device) -> nn.Module:
    recipe, shape, classes = description.recipe, description.shape, len(description.classes)
    detection = description.architecture.library == "ultralytics"
    with torch.random.fork_rng([]):
        model = rebuild(description.architecture, recipe, classes).to(device)
        # The trainer's layout, since the kernels of another round differently.
        for parameter in model.parameters():
            if parameter.ndim == 4 and not detection:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        context = Context(recipe, classes, description.train_samples, shape, device, detection=detection)
        regimes = [build_regime(lasting.name, lasting.options, context) for lasting in description.regimes]
        for regime in regimes:
            regime.attach(model)
        # The epoch first: the state is that of the epoch's end.
        start_regimes(regimes, recipe.epochs - 1)
    own = library_tensors(model, description.architecture)
    for owner, state in regime_states(regimes).items():
        own |= {_state_prefix(owner) + name: tensor.detach() for name, tensor in state.items()}
    for name in sorted({*own, *tensors}):
        if name not in own or name not in tensors or own[name].shape != tensors[name].shape:
            raise ValueError(
                f"its tensor {name} does not fit {recipe.model} as this machine's libraries build it"
            )
        own[name].copy_(tensors[name])
    return model.eval()


def _with_lasting_regimes(
    description: Description, tensors: Tensors, states: Mapping[str, Tensors], outcome: Outcome, task: Task
) -> Description:
    """Find by trial the fewest regimes with which the rebuilt model answers as the trained one does."""
    assert outcome.model is not None
    attached = [
        LastingRegime(name=name, options=dict(options), applied=_applied(name, outcome.history[-1]))
        for name, options in task.regimes.items()
        if overrides(REGISTRY[name], "attach")
    ]
    if not attached:
        return description
    shape, device = description.shape, torch.device(task.device)
    probe = torch.rand(2, *shape, 3 if len(shape) == 2 else 1, generator=torch.Generator().manual_seed(0))
    probe = probe.movedim(-1, 1).to(device)
    wanted = _answer(outcome.model.eval(), probe)

    def difference(regimes: Sequence[LastingRegime]) -> float:
        try:
            tried = description.model_copy(update={"regimes": regimes})
            model = _assemble(tried, _with_states(tensors, states, regimes), device)
            return float((_answer(model, probe) - wanted).abs().max() / wanted.abs().max().clamp(min=1e-12))
        except Exception:  # Outside its run, a regime may fail in any way.
            return math.inf

    least, best = _ROUNDING, None
    for regimes in (some for size in range(len(attached) + 1) for some in combinations(attached, size)):
        if least > 0 and (found := difference(regimes)) < least:
            least, best = found, list(regimes)
    return description.model_copy(
        update={"regimes": attached, "rebuildable": False} if best is None else {"regimes": best}
    )


def _copies(tensors: Tensors, prefix: str = "") -> Tensors:
    """safetensors takes neither channels-last nor shared memory."""
    return {
        prefix + name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def _state_prefix(regime: str) -> str:
    return f"regimes/{regime}/"


def _with_states(
    tensors: Tensors, states: Mapping[str, Tensors], regimes: Sequence[LastingRegime]
) -> Tensors:
    return tensors | {
        name: tensor for regime in regimes for name, tensor in states.get(regime.name, {}).items()
    }


@torch.no_grad()
def _answer(model: nn.Module, probe: Tensor) -> Tensor:
    output = model(probe)
    answer: Tensor = output if isinstance(output, Tensor) else output[0]
    return answer.float()


def _applied(regime: str, epoch: Mapping[str, float]) -> dict[str, float]:
    prefix = f"{regime}."
    return {name.removeprefix(prefix): value for name, value in epoch.items() if name.startswith(prefix)}


def _not_rebuildable(path: str | Path, description: Description) -> str:
    names = " or ".join(f"'{regime.name}'" for regime in description.regimes)
    return (
        f"{path} holds the weights, but not what the regime {names} left in the model. Let that follow "
        "from the regime's options and the epoch, or return it from the regime's state(), and train again"
    )
