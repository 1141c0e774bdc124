"""The masks that the explorer's controls stand for, and the code that gives the same."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cbmlib.kit.explorer.samples import Sample
from cbmlib.kit.regimes import Batch, Context, build_regime
from cbmlib.masking import SaliencyMasker, gradient_magnitude, hidden_count, patch_saliency
from cbmlib.schedules import RELEASED_PERIOD, schedule

DRAWS = 6
# What each choice passes to SaliencyMasker; the regime `cbm` has options of the same names.
MASKINGS: dict[str, dict[str, Any]] = {
    "gradient": {},
    "uniform": {"saliency": "uniform"},
    "shifted": {"shift": True},
}


@dataclass(frozen=True)
class Choices:
    grid: int
    schedule_name: str
    max_ratio: float
    period: int
    epoch: int  # from 1
    epochs: int
    seed: int
    masking: str

    @property
    def schedule_options(self) -> dict[str, Any]:
        period = {"period": self.period} if self.schedule_name == "linear_repeat" else {}
        return {"max_ratio": round(self.max_ratio, 6)} | period

    @property
    def ratios(self) -> list[float]:
        options = {"period": RELEASED_PERIOD} | self.schedule_options
        return schedule(self.schedule_name, self.epochs, **options)

    @property
    def draw_seed(self) -> int:
        """Each epoch draws afresh, as in training."""
        return self.seed * self.epochs + self.epoch


class Scene(NamedTuple):
    """Everything shown of one sample. A volume's is computed once for all its slices."""

    sample: Sample
    choices: Choices
    magnitude: Tensor  # the image's shape, without channels
    probabilities: Tensor  # the grid's shape
    draws: dict[str, Tensor]  # for each masker, a batch of masked copies
    shares: dict[str, tuple[float, float]]  # of the pixels and of the gradient, hidden on average by those

    @property
    def patches(self) -> int:
        return self.probabilities.numel()

    @property
    def summary(self) -> str:
        choices = self.choices
        ratio = choices.ratios[choices.epoch - 1]
        return (
            f"Epoch {choices.epoch} of {choices.epochs}: ratio {ratio:.3g}, "
            f"{hidden_count(self.patches, ratio)} of {self.patches} patches hidden"
        )


def make_scene(sample: Sample, choices: Choices) -> Scene:
    images, grid = sample.images, (choices.grid,) * (sample.images.ndim - 2)
    probabilities = patch_saliency(images, grid).reshape(grid)
    if choices.masking == "uniform":
        probabilities = torch.full_like(probabilities, 1 / probabilities.numel())
    maskers = {masking: _masker(replace(choices, masking=masking)) for masking in MASKINGS}
    maskers["cutout"] = _cutout(sample, choices)
    draws = {name: torch.cat([mask(images) for _ in range(DRAWS)]) for name, mask in maskers.items()}
    magnitude, shares = gradient_magnitude(images)[0], {}
    for name, masked in draws.items():
        hidden = (masked != images).float().amax(1).mean(0)
        shares[name] = float(hidden.mean()), float((hidden * magnitude).sum()) / (float(magnitude.sum()) or 1)
    return Scene(sample, choices, magnitude, probabilities, draws, shares)


def python_lines(choices: Choices) -> str:
    def keywords(values: dict[str, Any]) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in values.items()).replace("'", '"')

    scheduled = keywords({"epochs": choices.epochs} | choices.schedule_options)
    masked = keywords({"grid": choices.grid} | MASKINGS[choices.masking])
    return (
        "import torch\nimport cbmlib\n\n"
        f'ratios = cbmlib.schedule("{choices.schedule_name}", {scheduled})\n'
        f"generator = torch.Generator().manual_seed({choices.draw_seed})\n"
        f"masker = cbmlib.SaliencyMasker(ratios, {masked}, generator=generator)\n"
        f"masker.set_epoch({choices.epoch - 1})  # counted from 0\n"
        "masked = masker(explorer.images)  # or any normalised batch"
    )


def settings_text(sample: Sample, choices: Choices) -> str:
    """Return the value of SET."""
    recipe = sample.recipe
    size: dict[str, Any] = {"side": recipe.side}
    if sample.images.ndim == 5:
        size = {"volume_shape": list(recipe.volume_shape), "volume_fit": recipe.volume_fit}
    options = {"grid": choices.grid, "schedule": choices.schedule_name} | choices.schedule_options
    options |= MASKINGS[choices.masking]
    settings = {"epochs": choices.epochs} | size | {f"cbm.{name}": value for name, value in options.items()}
    return " ".join(f"{name}={str(value).lower().replace(' ', '')}" for name, value in settings.items())


def _masker(choices: Choices) -> Callable[[Tensor], Tensor]:
    generator = torch.Generator().manual_seed(choices.draw_seed)
    masker = SaliencyMasker(choices.ratios, choices.grid, generator=generator, **MASKINGS[choices.masking])
    masker.set_epoch(choices.epoch - 1)
    return masker


def _cutout(sample: Sample, choices: Choices) -> Callable[[Tensor], Tensor]:
    context = Context(sample.recipe, 1, 1, tuple(sample.images.shape[2:]), sample.images.device)
    regime, generator = build_regime("cutout", {}, context), torch.Generator().manual_seed(choices.draw_seed)
    regime.set_epoch(0)

    def mask(images: Tensor) -> Tensor:
        noise = torch.rand(1, regime.random_numbers(), generator=generator)
        return regime.transform_batch(Batch(images, torch.ones(1, 1), torch.arange(1)), noise).images

    return mask
