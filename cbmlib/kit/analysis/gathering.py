"""Every experiment of a profile with its stored runs, found with no data at hand."""

import warnings
from dataclasses import replace

from cbmlib.kit.experiments.adoption import stored_records
from cbmlib.kit.experiments.design import Design, make_design
from cbmlib.kit.experiments.identity import setup_of, stored_results, with_stored_pairs
from cbmlib.kit.experiments.own import Own
from cbmlib.kit.experiments.params import load_experiments, load_profile
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.robustness.stored import is_robustness, with_shift_scores
from cbmlib.kit.support.errors import UserError


def gather(request: Request) -> list[Results]:
    """Return every experiment on the known data sets, and the user's own, each whole."""
    designs = _whole_designs(request)
    records = stored_records(designs)
    planned = {setup_of(condition) for design in designs for condition in design.conditions}
    experiments = [stored_results(with_stored_pairs(design, records, planned), records) for design in designs]
    return [
        with_shift_scores(results) if is_robustness(results.design) else results for results in experiments
    ]


def gather_other_scale(request: Request) -> list[Results]:
    """Return the `paper` profile's experiments, or beside those the `cpu` profile's, if it has a store."""
    name = "cpu" if request.profile.name == "paper" else "paper"
    if not (request.results / name / "runs").is_dir():
        return []
    return gather(replace(request, profile=load_profile(name), settings={}, own=Own(), regime_files={}))


def was_tried(result: ConditionResult) -> bool:
    return bool(result.finished or result.paused or result.errors)


def has_runs(results: Results) -> bool:
    return any(was_tried(result) for result in results.conditions)


def only_begun(results: Results) -> Results:
    """Leave out the conditions that have no run, unless none has one."""
    begun = [result for result in results.conditions if was_tried(result)]
    return replace(results, conditions=begun) if begun else results


def _whole_designs(request: Request) -> list[Design]:
    """Return the kit's experiments, however the request narrows them, and then the user's own."""
    own = request.own
    whole = _without_narrowing(request)
    designs = []
    refusals = {}
    for name, experiment in load_experiments().items():
        is_offered = not experiment.profiles or request.profile.name in experiment.profiles
        if experiment.datasets and is_offered:
            try:
                designs.append(make_design(name, whole))
            except UserError as error:
                refusals[name] = error
    if own.experiment:
        named = replace(request, models=[], datasets=[]) if own.experiment.datasets else request
        designs.append(make_design(own.experiment, replace(named, regimes=[], search=False, winners=())))
    for name, refusal in refusals.items():
        # A setting such as `width` does not apply to every task, so those have no runs with it.
        if not designs or not request.settings:
            raise refusal
        warnings.warn(
            f"the report leaves out {name}, which cannot take these settings: {refusal}", stacklevel=3
        )
    return designs


def _without_narrowing(request: Request) -> Request:
    whole = replace(
        request,
        data=None,
        models=[],
        datasets=[],
        regimes=[],
        seeds=list(request.profile.seeds),
        seeds_named=False,
        sweep={},
        search=False,
        winners=(),
        baseline=None,
    )
    if request.own.experiment:  # Its arms are its own, and add no rows to the kit's tables.
        return replace(whole, own=Own(claims=request.own.claims), regime_files={})
    return whole
