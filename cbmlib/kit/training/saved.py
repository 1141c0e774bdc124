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
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.data.images import _to_rgb, to_square
from cbmlib.kit.models.architecture import Architecture, describe, library_tensors, rebuild
from cbmlib.kit.regimes import REGISTRY, Context, Regime, build_regime, load_regime_file
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import atomic_write
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.task import Outcome, Task

FORMAT = 1
_METADATA = "cbmlib"
_ROUNDING = 1e-4  # of the largest output


class Preprocessing(BaseModel):
    shape: tuple[int, ...]  # as the model sees a sample, without channels
    stored: tuple[int, ...] = ()
    fit: str = "pad"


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
    preprocessing: Preprocessing
    recipe: Recipe
    train_samples: int
    device: str
    precision: Literal["fp32", "bf16"]
    metrics: dict[str, float]
    regimes: list[LastingRegime] = []
    rebuildable: bool = True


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

    def preprocess(self, image: Image.Image) -> Tensor:
        """Return one picture as the model takes it, without a batch axis."""
        side = self.description.recipe.side
        if self.detects:
            from cbmlib.kit.models.detectors import letterbox

            return letterbox(_to_rgb(image), side)
        pixels = to_square(_to_rgb(image), self.description.preprocessing.stored[0])
        return self.normalise(pixels[None])[0]

    def normalise(self, stored: np.ndarray) -> Tensor:
        """Return the model's input for a batch of samples as the cache stores them."""
        return normalise(torch.tensor(stored).movedim(-1, 1), self.description.recipe.side)


def save_model(path: Path, outcome: Outcome, task: Task) -> None:
    """Write `outcome.model`, with all that `load_model` needs to make it answer as it was scored."""
    assert outcome.model is not None
    recipe, architecture = task.recipe, describe(outcome.model, task.recipe)
    if architecture.library == "ultralytics":
        preprocessing = Preprocessing(shape=(recipe.side, recipe.side))
    else:
        dataset = Dataset(task.data)
        preprocessing = Preprocessing(
            shape=dataset.image_shape(recipe),
            stored=dataset.splits_for(recipe)[0].shape[:-1],
            fit=recipe.volume_fit,
        )
    description = Description(
        key=task.key,
        classes=outcome.classes,
        architecture=architecture,
        preprocessing=preprocessing,
        recipe=recipe,
        train_samples=outcome.details["train_samples"],
        device=torch.device(task.device).type,
        precision="bf16" if task.precision == "bf16" else "fp32",
        metrics={name: value for name, value in outcome.metrics.items() if math.isfinite(value)},
    )
    # Copies, since safetensors takes neither channels-last nor shared memory.
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in library_tensors(outcome.model, architecture).items()
    }
    description = _with_lasting_regimes(description, tensors, outcome, task)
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


def _assemble(description: Description, tensors: Mapping[str, Tensor], device: torch.device) -> nn.Module:
    recipe, shape, classes = description.recipe, description.preprocessing.shape, len(description.classes)
    detection = description.architecture.library == "ultralytics"
    with torch.random.fork_rng([]):
        model = rebuild(description.architecture, recipe, classes).to(device)
        # The trainer's layout, since the kernels of another round differently.
        for parameter in model.parameters():
            if parameter.ndim == 4 and not detection:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        context = Context(recipe, classes, description.train_samples, shape, device, detection=detection)
        for lasting in description.regimes:
            regime = build_regime(lasting.name, lasting.options, context)
            regime.attach(model)
            regime.set_epoch(recipe.epochs - 1)
    own = library_tensors(model, description.architecture)
    for name in sorted({*own, *tensors}):
        if name not in own or name not in tensors or own[name].shape != tensors[name].shape:
            raise ValueError(
                f"its tensor {name} does not fit {recipe.model} as this machine's libraries build it"
            )
        own[name].copy_(tensors[name])
    return model.eval()


def _with_lasting_regimes(
    description: Description, tensors: Mapping[str, Tensor], outcome: Outcome, task: Task
) -> Description:
    """Find by trial the fewest regimes with which the rebuilt model answers as the trained one does."""
    assert outcome.model is not None
    attached = [
        LastingRegime(name=name, options=dict(options), applied=_applied(name, outcome.history[-1]))
        for name, options in task.regimes.items()
        if REGISTRY[name].attach is not Regime.attach
    ]
    if not attached:
        return description
    shape, device = description.preprocessing.shape, torch.device(task.device)
    probe = torch.rand(2, *shape, 3 if len(shape) == 2 else 1, generator=torch.Generator().manual_seed(0))
    probe = probe.movedim(-1, 1).to(device)
    wanted = _answer(outcome.model.eval(), probe)

    def difference(regimes: Sequence[LastingRegime]) -> float:
        try:
            model = _assemble(description.model_copy(update={"regimes": regimes}), tensors, device)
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
        "from the regime's options and the epoch, or keep it in a buffer of the model, and train again"
    )
