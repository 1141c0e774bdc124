"""Refusing a wrong name in the user's own experiment, arms or claims, before anything is trained."""

from collections.abc import Collection

from cbmlib.kit.experiments.arms import known_arms
from cbmlib.kit.experiments.params import Arm, Experiment, read_params
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.support.errors import unknown
from cbmlib.kit.support.project import kit_file
from cbmlib.kit.training.kind import TaskKind


def check_own_names(experiment: Experiment, request: Request, arms: list[Arm], kind: TaskKind) -> None:
    """`arms` are those of the experiment and those of the request."""
    own = request.own
    is_own = experiment is own.experiment
    names = {arm.name for arm in arms} | {arm.swept_from for arm in arms if arm.swept_from}
    metrics = [*kind.metrics, f"best_{kind.metric}"]
    if is_own:
        for metric in experiment.metrics:
            _check("metric", metric, metrics, f"the experiment {experiment.name}")
    for name, arm in own.arms.items():
        if name in names and "baseline" in arm.model_fields_set:
            # One of the kit's experiments may be run with some of the user's arms alone.
            baselines = names if is_own else {*names, *known_arms(request)}
            _check("baseline", arm.baseline, baselines, f"the arm {name}")

    for claim in own.claims.values():
        if experiment.name not in claim.experiments:
            continue
        where, valid = f"the claim {claim.name}", {*names, "*"}
        if not is_own or len(claim.experiments) > 1:
            quoted = read_params(kit_file("params/published.yaml")).get("quoted", {})
            valid.update(known_arms(request), quoted.get(experiment.name, {}))
        for pair in (*claim.pairs, claim.leave_out):
            for name in pair:
                _check("arm", name, valid, where)
        if claim.metric:
            _check("metric", claim.metric, metrics, where)


def _check(what: str, name: str, valid: Collection[str], where: str) -> None:
    if name not in valid:
        raise unknown(what, name, valid, where)
