"""What the callbacks share: their options, and a schedule that is as long as the trainer's run."""

import math
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from torch import nn

from cbmlib import Cutout, SaliencyMasker
from cbmlib._checks import check_integer
from cbmlib._grid import Grid
from cbmlib._workers import rank
from cbmlib.integrations._batches import mask_images
from cbmlib.integrations._statistics import CleanStatistics, batch_norms
from cbmlib.recommendation import RECOMMENDED, split_options

PUBLISHED: Mapping[str, Any] = {
    "schedule": "linear_repeat",
    "max_ratio": 0.4,
    "period": 5,
    "clean_finish": 0.0,
    "grid": 4,
    "saliency": "grey",
    "replacement": False,
    "shift": False,
    "random_count": False,
    "saliency_cap": 1.0,
}
_NAMES = (*PUBLISHED, "as_published", "cutout", "refresh_statistics")


class Curriculum:
    """With no options this is the recommended masker, and leaves sparse scans whole.

    `as_published=True` is the paper's method, and `cutout=True` is `cbmlib.Cutout()`. The options of
    `cbmlib.schedule` and `SaliencyMasker` change the paper's masker, or with `as_published=False` ours.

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
        key: str | int | None = None,
        steps_per_epoch: int | None = None,
        **options: Any,
    ) -> None:
        if unknown := options.keys() - _NAMES:
            raise TypeError(f"CBM has no option {min(unknown)}; its options are {', '.join(_NAMES)}")
        options |= {"schedule": schedule, "max_ratio": max_ratio, "grid": grid}
        self._given = {name: _as_plain(value) for name, value in options.items() if value is not None}
        self._published = PUBLISHED
        self.options = self._completed(self._given)
        self.key = key
        self.steps_per_epoch = steps_per_epoch
        if steps_per_epoch is not None:
            check_integer("steps_per_epoch", steps_per_epoch, 1)
        self.history: dict[int, float] = {}  # The ratio of each epoch that has begun. Cutout has none.
        self._statistics: CleanStatistics | None = None
        self._position = -1
        listed = self.options.get("schedule")
        self._build_masker(len(listed) if isinstance(listed, list) else 1)  # It checks the options now.

    def _completed(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return every option. Those that were not `given` are the recommended ones or the paper's."""
        given = dict(given)
        unasked = given.keys() <= {"refresh_statistics"}
        as_published, cutout = given.pop("as_published", None), given.pop("cutout", False)
        of_patches = bool(given.keys() & PUBLISHED.keys())
        if cutout and (of_patches or as_published is not None or cutout is not True):
            raise ValueError("cutout is True or False, and takes no schedule, grid or as_published")
        from_paper = of_patches if as_published is None else as_published
        patches = {**(self._published if from_paper else RECOMMENDED), "fit_grid": not from_paper}
        masker = {"cutout": True} if cutout else patches
        return masker | {"refresh_statistics": not as_published, "spare_sparse": unasked} | given

    def _settle(self, resumed: bool, stored: dict[str, Any] | None = None) -> None:
        """Set a run's options. A resumed one keeps those that are `stored`, except for those given."""
        self.options = self._completed(self._given)
        if not resumed or (stored is None and self._given.keys() - {"refresh_statistics"}):
            return
        if stored is None:
            warnings.warn(
                "this checkpoint names no masker, so the run goes on with the paper's", stacklevel=2
            )
        begun = self._completed(stored or dict(self._published))
        if not self._given.keys() & {"as_published", "cutout", *(PUBLISHED if "cutout" in begun else ())}:
            self.options = begun | self._given
        if changed := {name: value for name, value in self.options.items() if begun.get(name) != value}:
            warnings.warn(f"CBM began this run with other options, and goes on with {changed}", stacklevel=2)

    def _build_masker(self, epochs: int) -> None:
        self.masker: Cutout | SaliencyMasker = Cutout(volumes=False)
        if "cutout" not in self.options:
            ratios, options = split_options({name: self.options[name] for name in PUBLISHED}, epochs)
            self.masker = SaliencyMasker(ratios, **options, fit_grid=self.options["fit_grid"])
            self.masker._differs_by_rank = True
        self._mask_images = partial(mask_images, self.masker, self.options["spare_sparse"])
        self._epochs = epochs

    def _length(self, epochs: float, steps: float) -> int:
        """Return the schedule's length in a run of `epochs` and `steps`, which are infinite if unknown."""
        length = epochs if self.steps_per_epoch is None else steps / self.steps_per_epoch
        if "cutout" in self.options:
            return 1
        if math.isinf(length):
            remedy = "limit the trainer's steps, and give the callback steps_per_epoch"
            if self.steps_per_epoch is None:
                remedy = f"limit the epochs over data that has a length, or {remedy}"
            raise ValueError(f"CBM cannot tell how many epochs this run has: {remedy}")
        return max(1, math.ceil(length))

    def _begin(self, model: nn.Module, epochs: float, steps: float) -> None:
        self._build_masker(self._length(epochs, steps))
        masks = isinstance(self.masker, Cutout) or any(self.masker.ratios)
        measures = self.options["refresh_statistics"] and masks and batch_norms(model)
        self._statistics = CleanStatistics() if measures else None
        if rank() == 0:
            print(
                f"CBM trains with {self._name()}.{' Sparse scans stay whole.' * self.options['spare_sparse']}"
            )

    def _name(self) -> str:
        if "cutout" in self.options:
            return "Cutout"
        whose, usual = (
            ("recommended", RECOMMENDED) if self.options["fit_grid"] else ("paper's", self._published)
        )
        changes = [f"{name}={self.options[name]}" for name in usual if self.options[name] != usual[name]]
        return ", ".join([f"the {whose} masker", *changes])

    def _advance(self, epoch: int, step: int) -> None:
        position = epoch if self.steps_per_epoch is None else step // self.steps_per_epoch
        if position != self._position and self._statistics is not None:
            self._statistics.start_epoch()
        self._position = position
        if isinstance(self.masker, SaliencyMasker):
            self.masker.set_epoch(min(position, self._epochs - 1))
            self.history[self.masker.epoch] = self.masker.ratio

    def _restore(self) -> None:
        if self._statistics is not None:
            self._statistics.restore()


def _as_plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    is_listed = hasattr(value, "__iter__") and not isinstance(value, str)
    return [_as_plain(entry) for entry in value] if is_listed else value
