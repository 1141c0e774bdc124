"""What is refused, or warned of, before any data is read."""

from cbmlib.kit.executors.hardware import gpu_problem
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.cost import estimate
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.inputs import Inputs
from cbmlib.kit.experiments.own import copied_experiments
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.support.clock import duration
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.training.rehearsal import rehearse


def check_before_training(results: Results, inputs: Inputs) -> list[str]:
    """Raise UserError for a request that cannot work. Return warnings about one that can."""
    design = results.design
    request, experiment = design.request, design.experiment
    if experiment.profiles and request.profile.name not in experiment.profiles:
        raise UserError(
            f"{experiment.name} is made for PROFILE={' or '.join(experiment.profiles)}; choose it"
        )
    notes = [
        f"warning: the setting {name} is unused: it bears on none of these runs"
        for name in design.unused_settings
    ]
    if experiment.name in copied_experiments():
        notes.append(
            f"note: params/experiments.yaml sets {experiment.name}; remove that entry to use the notebook's"
        )
    if not request.train:
        return notes
    for condition in design.conditions:
        require_extra(condition.kind.extra)
        _check_condition(condition, design, inputs)
    notes += _check_idle_arms(design)  # Building the regimes also shows options that do not fit.
    _rehearse_own_regimes(design)
    notes += _check_gpu(design, inputs)
    if request.profile.needs_gpu and not (request.force or request.dry_run or request.deadline):
        _refuse_without_gpu(results, inputs)
    return notes


def _check_condition(condition: Condition, design: Design, inputs: Inputs) -> None:
    if condition.resources.tensorboard:
        require_extra("tensorboard")
    is_half_on_cpu = inputs.precision(condition) != "fp32" and inputs.device(condition) == "cpu"
    if is_half_on_cpu and condition.dataset.kind == "volumes":
        raise UserError(
            "on a processor, torch's 3-D convolutions can go wrong in 16 bits; set precision=fp32"
        )


def _check_idle_arms(design: Design) -> list[str]:
    """Refuse an arm whose regime would do nothing, and so pass conventional training off as its own."""
    request, warnings = design.request, []
    for idle in (condition for condition in design.conditions if condition.idle):
        arm, problem = idle.arm, f"{idle.arm.label}: {idle.idle}"
        acting = [c.arm.regimes for c in design.conditions if c.pair == idle.pair and not c.idle]
        is_a_zero_point = (arm.sweep_point or arm.set) and arm.regimes in acting
        is_the_users = request.regimes or request.own.experiment or arm.sweep_point
        is_a_smoke_test = request.profile.name == "smoke" and not (
            is_the_users or request.settings.keys() & arm.regimes
        )
        if not is_a_zero_point and not is_a_smoke_test:
            raise UserError(
                f"{problem}. Change its settings, raise epochs, or remove it from REGIMES. "
                "For a deliberate zero point, SWEEP over it beside values that act"
            )
        warnings.append(f"warning: {problem}")
    return warnings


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
    is_forced = request.force or request.dry_run
    needed = condition.resources.device == "cuda" or (request.profile.needs_gpu and not is_forced)
    if needed or inputs.device(condition) == "cuda":
        raise UserError(f"{problem}. To train on the processor instead, set device=cpu")
    return [f"warning: training on the processor, because {problem}"]


def _refuse_without_gpu(results: Results, inputs: Inputs) -> None:
    if inputs.device(results.design.conditions[0]) == "cuda":
        return
    costs = []
    for result in results.conditions:
        costs += [estimate(result.condition, "cpu", [])] * (len(result.runs) - len(result.finished))
    if costs:
        raise UserError(
            f"profile {results.design.request.profile.name} has no GPU here: its {len(costs)} missing runs "
            f"are about {sum(cost.flop for cost in costs) / 1e18:.2g} EFLOP, an estimated "
            f"{duration(sum(cost.seconds for cost in costs))} of one core; "
            "add a time limit such as HOURS=2, or FORCE=1 (--force), or use PROFILE=cpu"
        )
