"""The masks that the explorer's controls stand for, and the code that gives the same."""

import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cbmlib import SaliencyMasker, gradient_magnitude, patch_saliency, recommended, schedule
from cbmlib.kit.explorer.samples import Sample
from cbmlib.kit.regimes import Batch, Context, build_regime
from cbmlib.kit.support.project import SHIPPED
from cbmlib.masking import hidden_count, idle_reason

DRAWS = 6


class Masking(NamedTuple):
    choice: str  # in the drop-down list
    options: dict[str, Any]  # for SaliencyMasker; the regime `cbm` has options of the same names


MASKINGS = {
    "gradient": Masking("gradient (the paper's CBM)", {}),
    "recommended": Masking("recommended (ours)", {}),
    "uniform": Masking("uniform", {"saliency": "uniform"}),
    "shifted": Masking("shifted grid", {"shift": True}),
}


@dataclass(frozen=True)
class Choices:
    masking: str
    # These four are CBM's settings. The recommended masker has its own.
    grid: int
    schedule_name: str
    max_ratio: float
    period: int
    epoch: int  # from 1
    epochs: int
    seed: int

    @property
    def is_recommended(self) -> bool:
        return self.masking == "recommended"

    @property
    def schedule_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"max_ratio": round(self.max_ratio, 6)}
        if self.schedule_name == "linear_repeat":
            options["period"] = self.period
        return options

    @property
    def draw_seed(self) -> int:
        """Each epoch draws afresh, as in training."""
        return self.seed * self.epochs + self.epoch


class HiddenShares(NamedTuple):
    """What a masker's draws hide on average."""

    pixels: float
    gradient: float


class Scene(NamedTuple):
    """Everything shown of one sample. A volume's is computed once for all its slices."""

    sample: Sample
    choices: Choices
    masker: SaliencyMasker  # the chosen one
    magnitude: Tensor  # the image's shape, without channels
    probabilities: Tensor  # the grid's shape
    draws: dict[str, Tensor]  # for each masker, a batch of masked copies
    shares: dict[str, HiddenShares]

    @property
    def is_volume(self) -> bool:
        return self.magnitude.ndim == 3

    @property
    def patches(self) -> int:
        return self.probabilities.numel()

    @property
    def summary(self) -> str:
        masker = self.masker
        count = hidden_count(self.patches, masker.ratio)
        may_hide_fewer = count > 0 and (masker.random_count or masker.saliency_cap < 1)
        return (
            f"Epoch {self.choices.epoch} of {self.choices.epochs}: ratio {round(masker.ratio, 3):g}, "
            f"{'up to ' if may_hide_fewer else ''}{count} of {self.patches} patches hidden"
        )


def make_scene(sample: Sample, choices: Choices) -> Scene:
    images = sample.images
    axes = images.ndim - 2
    maskers = {masking: _masker(replace(choices, masking=masking)) for masking in MASKINGS}
    chosen = maskers[choices.masking]
    assert isinstance(chosen.grid, int)
    grid = (chosen.grid,) * axes
    if chosen.saliency == "uniform":
        probabilities = torch.full(grid, 1 / math.prod(grid))
    else:
        probabilities = patch_saliency(images, grid).reshape(grid)

    draws = {}
    for name, masker in maskers.items():
        # A masker refuses a schedule that never hides a patch. Here that is worth seeing.
        is_idle = idle_reason(masker.patches(axes), masker.ratios)
        draws[name] = _draw(torch.clone if is_idle else masker, images)
    draws["cutout"] = _draw(_cutout(sample, choices), images)
    magnitude = gradient_magnitude(images)[0]
    shares = {name: _hidden_shares(masked, images, magnitude) for name, masked in draws.items()}
    return Scene(sample, choices, chosen, magnitude, probabilities, draws, shares)


def python_lines(choices: Choices) -> str:
    if choices.is_recommended:
        making = [
            f"masker = cbmlib.recommended(epochs={choices.epochs}, batches=True)  # ours, not the paper's"
        ]
    else:
        scheduled = _keywords({"epochs": choices.epochs} | choices.schedule_options)
        masked = _keywords({"grid": choices.grid} | MASKINGS[choices.masking].options)
        making = [
            f'ratios = cbmlib.schedule("{choices.schedule_name}", {scheduled})',
            f"masker = cbmlib.SaliencyMasker(ratios, {masked})",
        ]
    lines = [
        "import torch",
        "import cbmlib",
        "",
        *making,
        f"masker.generator = torch.Generator().manual_seed({choices.draw_seed})  # only to repeat this draw",
        f"masker.set_epoch({choices.epoch - 1})  # counted from 0",
        "masked = masker(explorer.images)  # or any normalised batch",
    ]
    return "\n".join(lines)


def settings_text(sample: Sample, choices: Choices) -> str:
    """Return the value of SET."""
    settings: dict[str, Any] = {"epochs": choices.epochs}
    if sample.images.ndim == 5:
        settings |= {"volume_shape": list(sample.recipe.volume_shape), "volume_fit": sample.recipe.volume_fit}
    else:
        settings["side"] = sample.recipe.side
    if not choices.is_recommended:
        options = {"grid": choices.grid, "schedule": choices.schedule_name} | choices.schedule_options
        for name, value in (options | MASKINGS[choices.masking].options).items():
            settings[f"cbm.{name}"] = value
    return " ".join(f"{name}={str(value).lower().replace(' ', '')}" for name, value in settings.items())


def compare_command(options: dict[str, str]) -> str:
    """Return Make's command in a checkout, and `cbm`'s in an installed package."""
    if (SHIPPED / "Makefile").is_file():
        variables = [f"{name.upper()}={shlex.quote(value)}" for name, value in options.items()]
        return " ".join(["make compare", *variables])
    flags = [f"--{name}={shlex.quote(value)}" for name, value in options.items()]
    return " ".join(["cbm run compare", *flags])


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items()).replace("'", '"')


def _masker(choices: Choices) -> SaliencyMasker:
    if choices.is_recommended:
        masker = recommended(choices.epochs, batches=True)
    else:
        ratios = schedule(choices.schedule_name, choices.epochs, **choices.schedule_options)
        masker = SaliencyMasker(ratios, choices.grid, **MASKINGS[choices.masking].options)
    masker.generator = torch.Generator().manual_seed(choices.draw_seed)
    masker.set_epoch(choices.epoch - 1)
    return masker


def _cutout(sample: Sample, choices: Choices) -> Callable[[Tensor], Tensor]:
    context = Context(sample.recipe, 1, 1, tuple(sample.images.shape[2:]), sample.images.device)
    regime = build_regime("cutout", {}, context)
    regime.set_epoch(0)
    generator = torch.Generator().manual_seed(choices.draw_seed)

    def mask(images: Tensor) -> Tensor:
        noise = torch.rand(1, regime.random_numbers(), generator=generator)
        return regime.transform_batch(Batch(images, torch.ones(1, 1), torch.arange(1)), noise).images

    return mask


def _draw(mask: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return torch.cat([mask(images) for _ in range(DRAWS)])


def _hidden_shares(masked: Tensor, images: Tensor, magnitude: Tensor) -> HiddenShares:
    how_often_hidden = (masked != images).float().amax(1).mean(0)
    whole_gradient = float(magnitude.sum()) or 1
    hidden_gradient = float((how_often_hidden * magnitude).sum())
    return HiddenShares(float(how_often_hidden.mean()), hidden_gradient / whole_gradient)
