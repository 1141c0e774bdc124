"""What the callbacks share: their options, and a schedule that is as long as the trainer's run."""

import math
from collections.abc import Iterable

from torch import nn

from cbmlib._checks import check_integer
from cbmlib._grid import Grid
from cbmlib.integrations._batches import BatchMasker
from cbmlib.integrations._options import Options, as_plain, complete_options
from cbmlib.integrations._statistics import CleanStatistics, has_batch_norm
from cbmlib.recommendation import split_options


class Curriculum:
    """With no options this is the recommended masker, and with `as_published=True` the paper's method.

    The options from `schedule` to `saliency_cap` are those of `cbmlib.schedule` and `SaliencyMasker`.
    If any is given, the others are the paper's; with `as_published=False` they are the recommended ones.

    `refresh_statistics`: measure batch normalisation on unmasked images before the model is validated,
    saved or left. It is on, except with `as_published=True`.
    `key`: the images' name or position in a batch, where they are not found.
    `steps_per_epoch`: count this many optimiser steps as an epoch, for a stream or a single pass.
    """

    def __init__(
        self,
        schedule: str | Iterable[float] | None = None,
        max_ratio: float | None = None,
        grid: Grid | None = None,
        *,
        period: int | None = None,
        clean_finish: float | None = None,
        saliency: str | None = None,
        replacement: bool | None = None,
        shift: bool | None = None,
        random_count: bool | None = None,
        saliency_cap: float | None = None,
        as_published: bool | None = None,
        refresh_statistics: bool | None = None,
        key: str | int | None = None,
        steps_per_epoch: int | None = None,
    ) -> None:
        named = {
            "schedule": schedule,
            "max_ratio": max_ratio,
            "grid": grid,
            "period": period,
            "clean_finish": clean_finish,
            "saliency": saliency,
            "replacement": replacement,
            "shift": shift,
            "random_count": random_count,
            "saliency_cap": saliency_cap,
            "as_published": as_published,
            "refresh_statistics": refresh_statistics,
        }
        self._given = {name: as_plain(value) for name, value in named.items() if value is not None}
        self.options: Options = complete_options(self._given)
        self.key = key
        self.steps_per_epoch = steps_per_epoch
        if steps_per_epoch is not None:
            check_integer("steps_per_epoch", steps_per_epoch, 1)
        self.history: dict[int, float] = {}  # The ratio of each epoch that has begun.
        self._statistics: CleanStatistics | None = None
        listed = self.options["schedule"]
        self._build_masker(len(listed) if isinstance(listed, list) else 1)  # It checks the options now.

    def _build_masker(self, epochs: int) -> None:
        options = dict(self.options)
        del options["refresh_statistics"]
        ratios, masker_options = split_options(options, epochs)
        self.masker = BatchMasker(ratios, **masker_options)

    def _length(self, epochs: float, steps: float) -> int:
        """Return the schedule's length in a run of `epochs` and `steps`, which are infinite if unknown."""
        length = epochs if self.steps_per_epoch is None else steps / self.steps_per_epoch
        if math.isinf(length):
            remedy = "limit the trainer's steps, and give the callback steps_per_epoch"
            if self.steps_per_epoch is None:
                remedy = f"limit the epochs over data that has a length, or {remedy}"
            raise ValueError(f"CBM cannot tell how many epochs this run has: {remedy}")
        return max(1, math.ceil(length))

    def _begin(self, model: nn.Module, epochs: float, steps: float) -> None:
        self._build_masker(self._length(epochs, steps))
        self._position = -1
        self._statistics = None
        if self.options["refresh_statistics"] and any(self.masker.ratios) and has_batch_norm(model):
            self._statistics = CleanStatistics()

    def _advance(self, epoch: int, step: int) -> None:
        position = epoch if self.steps_per_epoch is None else step // self.steps_per_epoch
        position = min(position, len(self.masker.ratios) - 1)
        if position != self._position and self._statistics is not None:
            self._statistics.start_epoch()
        self._position = position
        self.masker.set_epoch(position)
        self.history[position] = self.masker.ratio
