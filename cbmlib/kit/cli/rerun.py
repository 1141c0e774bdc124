"""Training a stored run again, to see how far it lands from its record."""

import tempfile
from pathlib import Path

from cbmlib.kit.data.catalog import CATALOG, own_data
from cbmlib.kit.executors.local import run_locally
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.identity import all_records
from cbmlib.kit.experiments.inputs import Inputs
from cbmlib.kit.experiments.params import Arm
from cbmlib.kit.experiments.request import Request, cache_folder
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import ALGORITHM, Record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Resources
from cbmlib.kit.task_kinds import task_kind


def find_record(request: Request, key: str) -> Record:
    """Return the finished run whose key starts with `key`; the record's path works too."""
    folder = request.runs_folder
    records = all_records(Store(folder), request.profile.name)
    found = [record for record in records if record.is_finished and record.run.key.startswith(Path(key).stem)]
    if len(found) != 1:
        raise UserError(
            f"RUN: {len(found)} runs in {folder} match '{key}'; "
            f"`cbm runs --profile {request.profile.name}` lists their keys"
        )
    return found[0]


def rerun(record: Record, request: Request) -> Record:
    """Train `record`'s run from the start in a scratch store. The record is left as it is."""
    run = record.run
    if run.algorithm != ALGORITHM:
        raise UserError(
            f"this run used algorithm {run.algorithm}; retrain it with cbmlib {record.versions['cbmlib']}"
        )
    entry = CATALOG.get(run.recipe.dataset)
    if entry is None and request.data is None:
        raise UserError(f"that run was on your own data ({run.recipe.dataset}); set DATA to it")
    entry = entry or own_data(request.data or request.data_folder)
    chosen = {name: value for name, value in request.settings.items() if name in Resources.model_fields}
    resources = Resources.parse({"precision": run.precision, "threads": record.threads} | chosen)
    condition = Condition(entry, Arm("rerun"), run.recipe, resources, run.regimes, (run.seed,))
    job = Inputs(request).jobs(condition)[run.seed]
    if changed := [name for name, digest in run.inputs.items() if job.run.inputs.get(name) != digest]:
        raise UserError(
            f"the {changed[0]} here is not what that run used; set DATA (or REGIMES) to the same files"
        )
    with tempfile.TemporaryDirectory(prefix="rerun", dir=cache_folder(request.results)) as scratch:
        store = Store(Path(scratch))
        job = job.model_copy(update={"store": store.folder, "title": run.title})
        if failures := run_locally([job], store, 1):
            raise UserError(f"the rerun failed: {failures[job.run.key]}")
        return store.finished()[job.run.key]


def describe_distance(record: Record, again: Record) -> str:
    metric = task_kind(record.run.recipe.model).metric
    before, after = record.metrics[metric], again.metrics[metric]
    lines = [
        f"recorded  {metric} {before:.3f} on {record.hardware}, torch {record.versions['torch']}",
        f"retrained {metric} {after:.3f} on {again.hardware}, torch {again.versions['torch']}",
        f"difference {after - before:+.3f}",
    ]
    if len(record.predictions):
        differ = record.predictions != again.predictions
        lines[-1] += f"; {differ.sum()} of {len(differ)} predictions differ"
    return "\n".join(lines)
