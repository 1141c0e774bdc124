"""The masker that we recommend. It is ours, and not the paper's."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from cbmlib.masking import SaliencyMasker
from cbmlib.schedules import schedule
from cbmlib.transforms import MaskTransform

# The one place for these values: the callbacks and the kit's regime read them here.
RECOMMENDED: Mapping[str, Any] = MappingProxyType(
    {
        "schedule": "constant",
        "max_ratio": 0.33,
        "period": 5,
        "clean_finish": 0.1,
        "grid": 4,
        "saliency": "uniform",
        "replacement": False,
        "shift": True,
        "random_count": True,
        "saliency_cap": 0.5,
    }
)


def recommended(epochs: int, *, batches: bool = False) -> SaliencyMasker:
    """Return the recommended masker for a run of `epochs`. Call its `set_epoch` before each of them.

    It is a `MaskTransform`, for one image or volume at a time. With `batches` it takes whole batches.
    """
    ratios, options = split_options(RECOMMENDED, epochs)
    kind = SaliencyMasker if batches else MaskTransform
    return kind(ratios, **options, fit_grid=True)


def split_options(options: Mapping[str, Any], epochs: int) -> tuple[list[float], dict[str, Any]]:
    """Return the ratios that options like `RECOMMENDED` ask for, and the rest, which are the masker's."""
    rest = dict(options)
    ratios = schedule(
        rest.pop("schedule"),
        epochs,
        rest.pop("max_ratio"),
        rest.pop("period"),
        clean_finish=rest.pop("clean_finish"),
    )
    return ratios, rest
