"""The masker that we recommend: `cbmlib.recommended` as a regime. It is not the paper's method."""

from typing import Literal

from pydantic import PositiveInt

from cbmlib._grid import fitted_grid
from cbmlib.kit.regimes.cbm import CBM
from cbmlib.kit.support.settings import Share
from cbmlib.recommendation import RECOMMENDED


class Recommended(CBM):
    name = "recommended"
    label = "Recommended (ours)"

    class Options(CBM.Options):
        schedule: str | tuple[Share, ...] = RECOMMENDED["schedule"]
        max_ratio: Share = RECOMMENDED["max_ratio"]
        period: PositiveInt = RECOMMENDED["period"]
        clean_finish: Share = RECOMMENDED["clean_finish"]
        grid: PositiveInt | tuple[PositiveInt, ...] = RECOMMENDED["grid"]
        saliency: Literal["grey", "channels", "uniform"] = RECOMMENDED["saliency"]
        replacement: bool = RECOMMENDED["replacement"]
        shift: bool = RECOMMENDED["shift"]
        random_count: bool = RECOMMENDED["random_count"]
        saliency_cap: Share = RECOMMENDED["saliency_cap"]

        IMPLIED = {}  # Every option is in a run's key, so other advice makes other runs.

    @classmethod
    def grid_for(cls, options: CBM.Options, shape: tuple[int, ...]) -> tuple[int, ...]:
        return fitted_grid(options.grid, shape)
