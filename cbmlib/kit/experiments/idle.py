"""Refusing an arm whose regime would do nothing, and so pass conventional training off as its own."""

from pathlib import Path

import numpy as np

from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.errors import UserError


def check_idle_arms(design: Design) -> list[str]:
    """Raise UserError for an idle arm. Return a warning for each that is idle on purpose."""
    warnings = []
    for condition in design.conditions:
        if not condition.idle:
            continue
        problem = f"{condition.arm.label}: {condition.idle}"
        if not _is_zero_point(condition, design) and not _is_a_smoke_test(condition, design.request):
            raise UserError(
                f"{problem}. Change its settings, raise epochs, or remove it from REGIMES. "
                "For a deliberate zero point, SWEEP over it beside values that act"
            )
        warnings.append(f"warning: {problem}")
    return list(dict.fromkeys(warnings))


def check_similarity(matrix: Path, condition: Condition, request: Request) -> None:
    """The same for LSCL, which is known to be idle only once the classes have been compared."""
    similarity = np.load(matrix)
    np.fill_diagonal(similarity, 0)
    if similarity.max() > 0:
        return
    problem = f"{condition.arm.label} does not act: no class of {condition.dataset.label} is like another"
    on_own_data = condition.dataset.path and request.profile.name != "smoke"
    if on_own_data or condition.resources.similarity_file:
        raise UserError(
            f"{problem}. Set similarity_file to a matrix in which some are, or remove it from REGIMES"
        )
    say(f"warning: {problem}")


def _is_zero_point(idle: Condition, design: Design) -> bool:
    """Return whether it has values of its own, in a sweep or an ablation in which another arm acts."""
    if not (idle.arm.sweep_point or idle.arm.set):
        return False
    return any(
        other.pair == idle.pair and other.arm.regimes == idle.arm.regimes and not other.idle
        for other in design.conditions
    )


def _is_a_smoke_test(idle: Condition, request: Request) -> bool:
    """Return whether it is a table's own arm, unchanged, in a run that only tests the machinery."""
    chosen_by_user = request.regimes or request.own.experiment or idle.arm.sweep_point
    set_by_user = any(name in request.settings for name in idle.arm.regimes)
    return request.profile.name == "smoke" and not chosen_by_user and not set_by_user
