"""Every experiment of a profile with its stored runs, found with no data at hand."""

import warnings
from dataclasses import replace

from cbmlib.kit.experiments.adoption import stored_records
from cbmlib.kit.experiments.design import Design, make_design
from cbmlib.kit.experiments.identity import stored_results, with_stored_pairs
from cbmlib.kit.experiments.own import Own
from cbmlib.kit.experiments.params import load_experiments, load_profile
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.support.errors import UserError


def gather(request: Request) -> list[Results]:
    """Return every experiment on the known data sets, and the user's own, each whole."""
    designs = _whole_designs(request)
    records = stored_records(designs)
    return [stored_results(with_stored_pairs(design, records), records) for design in designs]


def gather_other_scale(request: Request) -> list[Results]:
    """Return the `paper` profile's experiments, or beside those the `cpu` profile's, if it has a store."""
    name = "cpu" if request.profile.name == "paper" else "paper"
    if not (request.results / name / "runs").is_dir():
        return []
    return gather(replace(request, profile=load_profile(name), settings={}, own=Own(), regime_files={}))


def _whole_designs(request: Request) -> list[Design]:
    own = request.own
    kits = replace(request, regimes=[], sweep={}, search=False, winners=(), baseline=None, data=None)
    kits = replace(kits, models=[], datasets=[], seeds=list(request.profile.seeds), seeds_named=False)
    if own.experiment:  # Its arms are its own, and add no rows to the kit's tables.
        kits = replace(kits, own=Own(claims=own.claims), regime_files={})
    designs, refusals = [], {}
    for name, experiment in load_experiments().items():
        if experiment.datasets and request.profile.name in (experiment.profiles or [request.profile.name]):
            try:
                designs.append(make_design(name, kits))
            except UserError as error:
                refusals[name] = error
    if own.experiment:
        named = replace(request, models=[], datasets=[]) if own.experiment.datasets else request
        designs.append(make_design(own.experiment, replace(named, regimes=[], search=False, winners=())))
    for name, refusal in refusals.items():
        if not designs or not request.settings:
            raise refusal
        warnings.warn(
            f"the report leaves out {name}, which cannot take these settings: {refusal}", stacklevel=3
        )
    return designs
