"""The masks that the explorer's controls stand for, and the code that gives the same."""

import math
import shlex
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cbmlib import Cutout, SaliencyMasker, gradient_magnitude, patch_saliency, recommended, schedule
from cbmlib._grid import per_axis
from cbmlib.kit.explorer.samples import Sample
from cbmlib.kit.support.project import SHIPPED, project_folder
from cbmlib.masking import hidden_count

DRAWS = 6
_TRIES = 20  # seeds, to find a first draw that hides something


class Masking(NamedTuple):
    choice: str  # in the drop-down list
    title: str
    meaning: str
    cbm_options: dict[str, Any] | None = None  # for SaliencyMasker and the regime `cbm`, if it is a CBM


MASKINGS = {
    "gradient": Masking(
        "gradient (the paper's CBM)",
        "CBM",
        "The paper's masker hides the patches with strong edges most often, and a schedule says how many.",
        {},
    ),
    "recommended": Masking(
        "recommended (ours)",
        "Recommended",
        "Ours, not the paper's: it hides from none to a third of the patches at random, on a grid that "
        "moves, and spares at least half of the edges.",
    ),
    "cutout": Masking(
        "Cutout", "Cutout", "Cutout hides one box of half the side at a random place, alike in every epoch."
    ),
    "uniform": Masking(
        "uniform",
        "Uniform",
        "This variant of CBM hides as many patches as CBM does, but ignores the edges.",
        {"saliency": "uniform"},
    ),
    "shifted": Masking(
        "shifted grid", "Shifted grid", "This variant of CBM moves its grid with every draw.", {"shift": True}
    ),
}


@dataclass(frozen=True)
class Choices:
    masking: str
    # These four are CBM's settings. The recommended masker and Cutout have their own.
    grid: int
    schedule_name: str
    max_ratio: float
    period: int
    epoch: int  # from 1
    epochs: int
    seed: int

    @property
    def cbm_options(self) -> dict[str, Any] | None:
        return MASKINGS[self.masking].cbm_options

    @property
    def schedule_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"max_ratio": round(self.max_ratio, 6)}
        if self.schedule_name == "linear_repeat":
            options["period"] = self.period
        return options


class HiddenShares(NamedTuple):
    """What a masker's draws hide on average."""

    pixels: float
    gradient: float


class Scene(NamedTuple):
    """Everything shown of one sample. A volume's is computed once for all its slices."""

    sample: Sample
    choices: Choices
    masker: SaliencyMasker | Cutout  # the chosen one
    seed: int  # of its draws
    magnitude: Tensor  # the image's shape, without channels
    probabilities: Tensor  # the grid's shape; for Cutout, one patch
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
        masker, epoch = self.masker, f"Epoch {self.choices.epoch} of {self.choices.epochs}"
        hidden = float(_hidden(self.draws[self.choices.masking][:1], self.sample.images).mean())
        if isinstance(masker, Cutout):
            return f"{epoch}: one hole, of {hidden:.0%} of the {'volume' if self.is_volume else 'image'}"
        count, limit = hidden_count(self.patches, masker.ratio), ""
        if count and masker.random_count:
            count, limit = round(hidden * self.patches), f" (at most {count})"
        return f"{epoch}: ratio {round(masker.ratio, 3):g}, {count} of {self.patches} patches hidden{limit}"


def make_scene(sample: Sample, choices: Choices) -> Scene:
    images = sample.images
    maskers = {name: _masker(replace(choices, masking=name)) for name in MASKINGS}
    first_seed = (choices.seed * choices.epochs + choices.epoch) * _TRIES  # Each epoch draws afresh.
    seeds, draws = {}, {}
    for name, masker in maskers.items():
        seeds[name], draws[name] = _draws(masker, images, first_seed)

    chosen = maskers[choices.masking]
    grid = per_axis(1 if isinstance(chosen, Cutout) else chosen.grid, images.ndim - 2)
    if isinstance(chosen, Cutout) or chosen.saliency == "uniform":
        probabilities = torch.full(grid, 1 / math.prod(grid))
    else:
        probabilities = patch_saliency(images, grid).reshape(grid)
    magnitude = gradient_magnitude(images)[0]
    shares = {name: _hidden_shares(masked, images, magnitude) for name, masked in draws.items()}
    return Scene(sample, choices, chosen, seeds[choices.masking], magnitude, probabilities, draws, shares)


def python_lines(scene: Scene) -> str:
    choices = scene.choices
    if choices.cbm_options is not None:
        scheduled = _keywords({"epochs": choices.epochs} | choices.schedule_options)
        masked = _keywords({"grid": choices.grid} | choices.cbm_options)
        making = [
            f'ratios = cbmlib.schedule("{choices.schedule_name}", {scheduled})',
            f"masker = cbmlib.SaliencyMasker(ratios, {masked})",
        ]
    elif choices.masking == "recommended":
        making = [f"masker = cbmlib.recommended(epochs={choices.epochs}, batches=True)"]
    else:
        making = ["masker = cbmlib.Cutout()"]
    if choices.masking != "cutout":
        making.append(f"masker.set_epoch({choices.epoch - 1})  # counted from 0")
    shown = "masked[0].permute(1, 2, 0) / 2 + 0.5"
    if scene.is_volume:
        shown = 'masked[0, 0, :, :, masked.shape[4] // 2].rot90(), cmap="gray"'
    lines = [
        "import matplotlib.pyplot as plt",
        "import torch",
        "import cbmlib",
        "",
        *making,
        f"masker.generator = torch.Generator().manual_seed({scene.seed})  # only to repeat this draw",
        "masked = masker(explorer.images)  # or any normalised batch",
        f"plt.imshow({shown});",
    ]
    return "\n".join(lines)


def settings_text(sample: Sample, choices: Choices) -> str:
    """Return the value of SET."""
    settings: dict[str, Any] = {"epochs": choices.epochs}
    if sample.images.ndim == 5:
        settings |= {"volume_shape": list(sample.recipe.volume_shape), "volume_fit": sample.recipe.volume_fit}
    else:
        settings["side"] = sample.recipe.side
    if choices.cbm_options is not None:
        options = {"grid": choices.grid, "schedule": choices.schedule_name} | choices.schedule_options
        for name, value in (options | choices.cbm_options).items():
            settings[f"cbm.{name}"] = value
    return " ".join(f"{name}={str(value).lower().replace(' ', '')}" for name, value in settings.items())


def compare_command(options: dict[str, str]) -> str:
    """Return Make's command in a checkout, and `cbm`'s in any other folder."""
    if project_folder() == SHIPPED:
        variables = [f"{name.upper()}={shlex.quote(value)}" for name, value in options.items()]
        return " ".join(["make compare", *variables])
    flags = [f"--{name}={shlex.quote(value)}" for name, value in options.items()]
    return " ".join(["cbm run compare", *flags])


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items()).replace("'", '"')


def _masker(choices: Choices) -> SaliencyMasker | Cutout:
    if choices.masking == "cutout":
        return Cutout()
    if choices.cbm_options is None:
        masker = recommended(choices.epochs, batches=True)
    else:
        ratios = schedule(choices.schedule_name, choices.epochs, **choices.schedule_options)
        masker = SaliencyMasker(ratios, choices.grid, **choices.cbm_options)
    masker.set_epoch(choices.epoch - 1)
    return masker


def _draws(masker: SaliencyMasker | Cutout, images: Tensor, first_seed: int) -> tuple[int, Tensor]:
    """Return a seed whose first draw hides something, where the epoch allows that, and its draws."""
    # A masker refuses a schedule that never hides a patch. Here that is worth seeing.
    if isinstance(masker, SaliencyMasker) and not hidden_count(masker.patches(images.ndim - 2), masker.ratio):
        return first_seed, torch.cat([images] * DRAWS)
    for seed in range(first_seed, first_seed + _TRIES):
        masker.generator = torch.Generator().manual_seed(seed)
        first = masker(images)
        if not first.equal(images):
            break
    return seed, torch.cat([first, *(masker(images) for _ in range(DRAWS - 1))])


def _hidden(masked: Tensor, images: Tensor) -> Tensor:
    """Return how often each pixel is hidden in the draws."""
    return (masked != images).float().amax(1).mean(0)


def _hidden_shares(masked: Tensor, images: Tensor, magnitude: Tensor) -> HiddenShares:
    hidden = _hidden(masked, images)
    return HiddenShares(
        float(hidden.mean()), float((hidden * magnitude).sum()) / (float(magnitude.sum()) or 1)
    )
