"""What is refused, or warned of, before any data is read."""

from cbmlib.kit.executors.hardware import gpu_problem
from cbmlib.kit.experiments.cost import estimate
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.identity import match
from cbmlib.kit.experiments.inputs import Inputs
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.clock import duration
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.extras import require_extra


def check_before_training(design: Design, inputs: Inputs, store: Store) -> list[str]:
    """Raise UserError for a request that cannot work. Return warnings about one that can."""
    request, experiment = design.request, design.experiment
    if experiment.profiles and request.profile.name not in experiment.profiles:
        raise UserError(
            f"{experiment.name} is made for PROFILE={' or '.join(experiment.profiles)}; choose it"
        )
    for extra in {condition.kind.extra for condition in design.conditions}:
        require_extra(extra)
    if any(condition.resources.tensorboard for condition in design.conditions):
        require_extra("tensorboard")
    # Building the regimes also shows options that do not fit.
    notes = list(
        dict.fromkeys(
            f"warning: {condition.arm.label}: {condition.idle}"
            for condition in design.conditions
            if condition.idle
        )
    )
    _rehearse_own_regimes(design)
    notes += [
        f"warning: the setting {name} is unused: it bears on none of these runs"
        for name in design.unused_settings
    ]
    notes += _check_gpu(design, inputs)
    if request.profile.needs_gpu and not request.force and request.deadline is None:
        _refuse_without_gpu(design, inputs, store)
    return notes


def _rehearse_own_regimes(design: Design) -> None:
    own = design.request.regime_files.keys()
    for condition in {
        condition.arm.regimes: condition
        for condition in design.conditions
        if own & set(condition.arm.regimes)
    }.values():
        from cbmlib.kit.training.rehearsal import rehearse

        rehearse(
            {regime.name: regime.all_options for regime in condition.regimes}, condition.stand_in_context
        )


def _check_gpu(design: Design, inputs: Inputs) -> list[str]:
    request, condition = design.request, design.conditions[0]
    if inputs.remote_gpu is not None or condition.resources.device == "cpu" or not (problem := gpu_problem()):
        return []
    needed = condition.resources.device == "cuda" or (request.profile.needs_gpu and not request.force)
    if needed or inputs.device(condition) == "cuda":
        raise UserError(f"{problem}. To train on the processor instead, set device=cpu")
    return [f"warning: training on the processor, because {problem}"]


def _refuse_without_gpu(design: Design, inputs: Inputs, store: Store) -> None:
    if inputs.device(design.conditions[0]) == "cuda":
        return
    stored = match(design, store.finished().values(), {}, inputs.precision)
    missing = {result.condition: len(result.runs) - len(result.finished) for result in stored.conditions}
    costs = [
        cost
        for condition, count in missing.items()
        if count
        for cost in [estimate(condition, "cpu", [])] * count
    ]
    if costs:
        raise UserError(
            f"profile {design.request.profile.name} has no GPU here: its {len(costs)} missing runs are about "
            f"{sum(cost.flop for cost in costs) / 1e18:.2g} EFLOP, an estimated "
            f"{duration(sum(cost.seconds for cost in costs))} of one core; "
            "add a time limit such as HOURS=2, or FORCE=1 (--force), or use PROFILE=cpu"
        )
