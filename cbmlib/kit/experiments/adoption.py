"""Finding whose a checkpoint is that has no paused record, as those of format 1 have not."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

from cbmlib.kit.executors.recording import UNKNOWN_HARDWARE, rounded
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.identity import Basis, file_inputs, run_of
from cbmlib.kit.experiments.request import cache_folder
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import PausedRecord, Record, Run
from cbmlib.kit.training.checkpoint import checkpoint_history


def stored_records(
    designs: Sequence[Design], store: Store | None = None, known: Mapping[Condition, Basis] | None = None
) -> list[Record]:
    """Return the store's records, and a paused one for each checkpoint of `designs` that has none.

    Such a checkpoint is known by its key alone, so the keys of the likely runs are tried.
    """
    request = designs[0].request
    store = store or Store(request.output / "runs")
    records = store.everything()
    explained = {record.run.key for record in records if record.error is None}
    strays = {key: path for key, path in store.checkpoints().items() if key not in explained}
    for run in _likely_runs(designs, records, known or {}) if strays else ():
        if run.key in strays and (history := checkpoint_history(strays.pop(run.key), run.key)):
            profile = request.profile.name
            records.append(
                PausedRecord(run=run, profile=profile, hardware=UNKNOWN_HARDWARE, history=rounded(history))
            )
        if not strays:
            break
    return records


def _likely_runs(
    designs: Sequence[Design], records: list[Record], known: Mapping[Condition, Basis]
) -> Iterator[Run]:
    request = designs[0].request
    cached = {_fingerprint(index) for index in cache_folder(request.results).glob("*/*/index.json")}
    for condition in (condition for design in designs for condition in design.conditions):
        own = file_inputs(condition, request.regime_files)
        seen = [r.run.inputs for r in records if (r.run.recipe.model, r.run.recipe.dataset) == condition.pair]
        fingerprints = {condition.dataset.fingerprint, *cached} - {""}
        inputs = {json.dumps(i | own, sort_keys=True) for i in [*seen, *({"data": f} for f in fingerprints)]}
        bases = [Basis(precision, json.loads(i)) for precision in ("fp32", "bf16") for i in inputs]
        for seed, basis in product(condition.seeds, [known[condition]] if condition in known else bases):
            yield run_of(condition, seed, basis)


def _fingerprint(index: Path) -> str:
    try:
        return str(json.loads(index.read_bytes()).get("fingerprint", ""))
    except (OSError, ValueError):  # It is being written, or damaged.
        return ""
