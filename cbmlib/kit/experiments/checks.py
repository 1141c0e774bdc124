"""What is refused, or warned of, before any data is read."""

from cbmlib.kit.executors.hardware import gpu_problem
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.cost import estimate
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.identity import match
from cbmlib.kit.experiments.idle import check_idle_arms
from cbmlib.kit.experiments.inputs import Inputs
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.clock import duration
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.training.rehearsal import rehearse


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
    notes = check_idle_arms(design)
    _rehearse_own_regimes(design)
    notes += [
        f"warning: the setting {name} is unused: it bears on none of these runs"
        for name in design.unused_settings
    ]
    notes += _check_gpu(design, inputs)
    _check_precision(design, inputs)
    if request.profile.needs_gpu and not request.force and request.deadline is None:
        _refuse_without_gpu(design, inputs, store)
    return notes


def _rehearse_own_regimes(design: Design) -> None:
    """Rehearse each combination of regimes that has one of the user's, once on each model."""
    conditions: dict[object, Condition] = {}
    for condition in design.conditions:
        if any(name in design.request.regime_files for name in condition.arm.regimes):
            conditions.setdefault((condition.arm.regimes, condition.recipe.model), condition)
    for condition in conditions.values():
        options = {regime.name: regime.all_options for regime in condition.regimes}
        rehearse(condition.kind, condition.recipe, options)


def _check_gpu(design: Design, inputs: Inputs) -> list[str]:
    request, condition = design.request, design.conditions[0]
    if inputs.remote_gpu is not None or condition.resources.device == "cpu":
        return []
    problem = gpu_problem()
    if not problem:
        return []
    needed = condition.resources.device == "cuda" or (request.profile.needs_gpu and not request.force)
    if needed or inputs.device(condition) == "cuda":
        raise UserError(f"{problem}. To train on the processor instead, set device=cpu")
    return [f"warning: training on the processor, because {problem}"]


def _check_precision(design: Design, inputs: Inputs) -> None:
    for condition in design.conditions:
        is_half_on_cpu = condition.resources.precision == "bf16" and inputs.device(condition) == "cpu"
        if is_half_on_cpu and condition.dataset.kind == "volumes":
            raise UserError(
                "on a processor, torch's 3-D convolutions can go wrong in bf16; set precision=fp32"
            )


def _refuse_without_gpu(design: Design, inputs: Inputs, store: Store) -> None:
    if inputs.device(design.conditions[0]) == "cuda":
        return
    stored = match(design, store.finished().values(), {}, inputs.precision)
    costs = []
    for result in stored.conditions:
        for _ in range(len(result.runs) - len(result.finished)):
            costs.append(estimate(result.condition, "cpu", []))
    if costs:
        raise UserError(
            f"profile {design.request.profile.name} has no GPU here: its {len(costs)} missing runs are about "
            f"{sum(cost.flop for cost in costs) / 1e18:.2g} EFLOP, an estimated "
            f"{duration(sum(cost.seconds for cost in costs))} of one core; "
            "add a time limit such as HOURS=2, or FORCE=1 (--force), or use PROFILE=cpu"
        )
