"""The share of patches that CBM hides in each epoch (Eq. 5-8)."""

import math
from collections.abc import Callable, Iterable

from cbmlib._checks import check_choice, check_integer, check_number

RELEASED_PERIOD = 5


def _released_log(k: int, epochs: int, top: float, period: int) -> float:
    stages = math.ceil(epochs / 4)
    return top * math.log(math.ceil(k / 4)) / math.log(stages) if stages > 1 else top


def _released_exp(k: int, epochs: int, top: float, period: int) -> float:
    return top * math.exp(0.148 * (math.ceil(k / 4) - math.ceil(epochs / 4)))


def _released_repeat(k: int, epochs: int, top: float, period: int) -> float:
    # The authors start at 0.07 for 0.4 and at 0.1 for 0.6; a sixth extends that to other maxima.
    first = 0.07 if top == 0.4 else top / 6
    ramp = [first] + [top * (math.log(fibonacci) / math.log(8)) for fibonacci in (2, 3, 5, 8)]
    return ramp[(k - 1) % period]


# The ratio in epoch k, counted from 1 as in the paper, where `top` is the maximum ratio.
_FORMULAS: dict[str, Callable[[int, int, float, int], float]] = {
    "constant": lambda k, epochs, top, period: top,
    "linear": lambda k, epochs, top, period: top * (k / epochs),
    "log": lambda k, epochs, top, period: top * math.log2(1 + k / epochs),
    "exp": lambda k, epochs, top, period: top * math.exp(k - epochs),
    "linear_repeat": lambda k, epochs, top, period: top * (((k - 1) % period + 1) / period),
    "log_released": _released_log,
    "exp_released": _released_exp,
    "linear_repeat_released": _released_repeat,
}
SCHEDULES = tuple(_FORMULAS)


def schedule(
    name: str | Iterable[float] = "linear_repeat",
    epochs: int = 200,
    max_ratio: float = 0.4,
    period: int = 5,
    *,
    clean_finish: float = 0.0,
) -> list[float]:
    """Return one masking ratio per epoch.

    `name` is one of `SCHEDULES`, or the ratios themselves. The `*_released` schedules follow the
    authors' code where it differs from the printed formula. `clean_finish` is ours: that last share
    of the epochs hides nothing.
    """
    epochs = check_integer("epochs", epochs, 1)
    max_ratio = check_number("max_ratio", max_ratio, 0, 1)
    period = check_integer("period", period, 1)
    if isinstance(name, str):
        check_choice("schedule name", name, SCHEDULES)
        if name == "linear_repeat_released" and period != RELEASED_PERIOD:
            raise ValueError(f"period must be 5 for {name}, got {period}; linear_repeat takes any")
        formula = _FORMULAS[name]
        ratios = [min(formula(k, epochs, max_ratio, period), max_ratio) for k in range(1, epochs + 1)]
    else:
        ratios = check_ratios(name)
        if len(ratios) != epochs:
            raise ValueError(f"schedule must list {epochs} ratios, one an epoch, got {len(ratios)}")
    clean_epochs = _clean_epochs(epochs, check_number("clean_finish", clean_finish, 0, 1))
    return ratios[: epochs - clean_epochs] + [0.0] * clean_epochs


def _clean_epochs(epochs: int, share: float) -> int:
    """Round up, so that a short run finishes clean too. Only a share of 1 takes the first epoch."""
    if share == 1:
        return epochs
    without_round_off = round(epochs * share, 9)  # 100 * 0.07 is a little above 7.
    return min(math.ceil(without_round_off), epochs - 1)


def check_ratios(ratios: Iterable[float]) -> list[float]:
    """Return an explicit schedule (list, array or tensor) as a list of floats."""
    values = ratios.tolist() if hasattr(ratios, "tolist") else ratios
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"ratios must list one number in [0, 1] per epoch, got {ratios!r}")
    checked = [check_number("each of ratios", ratio, 0, 1) for ratio in values]
    if not checked:
        raise ValueError("ratios must list one number in [0, 1] per epoch, got none")
    return checked
