"""Curriculum by Masking (Jarcă, Croitoru and Ionescu, 2024)."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import PositiveInt, field_validator
from torch import Tensor

from cbmlib.kit.regimes.base import Context
from cbmlib.kit.regimes.occlusion import Occlusion
from cbmlib.kit.support.errors import unknown
from cbmlib.kit.support.settings import Settings, Share
from cbmlib.masking import SaliencyMasker, idle_reason
from cbmlib.schedules import SCHEDULES, schedule


class ScheduleOptions(Settings):
    schedule: str | tuple[Share, ...] = "linear_repeat"
    max_ratio: Share = 0.4
    period: PositiveInt = 5

    @field_validator("schedule")
    @classmethod
    def _known_schedule(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        name = value.strip().lower()
        if name not in SCHEDULES:
            raise ValueError(f"names an {unknown('schedule', name, SCHEDULES)}")
        return name

    def ratios(self, epochs: int) -> list[float]:
        return schedule(self.schedule, epochs, self.max_ratio, self.period)


def unused_schedule_options(options: Mapping[str, Any]) -> set[str]:
    name = options.get("schedule", ScheduleOptions().schedule)
    if not isinstance(name, str):
        return {"max_ratio", "period"}
    return set() if name.startswith("linear_repeat") else {"period"}


class CBM(Occlusion):
    name = "cbm"
    label = "CBM"

    class Options(ScheduleOptions):
        grid: PositiveInt | tuple[PositiveInt, ...] = 4
        saliency: Literal["grey", "channels", "uniform"] = "grey"
        replacement: bool = False
        shift: bool = False
        falling: bool = False
        clean_finish: Share = 0.0
        random_count: bool = False
        saliency_cap: Share = 1.0

        IMPLIED = {
            "shift": False,
            "falling": False,
            "clean_finish": 0.0,
            "random_count": False,
            "saliency_cap": 1.0,
        }

        def ratios(self, epochs: int) -> list[float]:
            ratios = super().ratios(epochs)
            if self.falling:
                ratios.reverse()
            return schedule(ratios, epochs, clean_finish=self.clean_finish)

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.axes = len(context.shape)
        self.grid = self.grid_for(options, context.shape)
        self.ratios = options.ratios(context.recipe.epochs)
        # The masker refuses ratios too low to hide a patch. The kit says so itself, before training.
        idle = idle_reason(math.prod(self.grid), self.ratios)
        self.masker = SaliencyMasker(
            [0.0] * len(self.ratios) if idle else self.ratios,
            self.grid,
            saliency=options.saliency,
            replacement=options.replacement,
            shift=options.shift,
            random_count=options.random_count,
            saliency_cap=options.saliency_cap,
        ).to(context.device)
        self.masker.set_epoch(0)

    @classmethod
    def grid_for(cls, options: Options, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the number of patches along each axis of images of this `shape`."""
        grid = (options.grid,) * len(shape) if isinstance(options.grid, int) else options.grid
        if len(grid) != len(shape) or any(count > side for count, side in zip(grid, shape, strict=True)):
            raise ValueError(f"{cls.name}.grid {options.grid} does not fit images of {shape}; lower it")
        return grid

    @classmethod
    def unused_options(cls, options: Mapping[str, Any]) -> set[str]:
        if cls.name not in ("cbm", "recommended"):  # Another subclass may put any option to another use.
            return set()
        unused = unused_schedule_options(options)
        if options.get("schedule") == "constant":
            unused.add("falling")
        return unused

    def idle_reason(self) -> str | None:
        return idle_reason(math.prod(self.grid), self.ratios)

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.masker.set_epoch(epoch)

    def random_numbers(self) -> int:
        return self.masker.random_numbers(self.axes)

    def hide(self, images: Tensor, noise: Tensor) -> Tensor:
        masked: Tensor = self.masker(images, noise)
        return masked

    def applied(self) -> dict[str, float]:
        # With a random count or a cap, an image loses at most `hidden_patches`.
        hidden = float(self.masker.hidden_counts[self.axes - 2])
        return {"ratio": self.ratios[self.masker.epoch], "hidden_patches": hidden} | super().applied()
