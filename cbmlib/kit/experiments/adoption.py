"""Finding whose a checkpoint is that has no paused record, as those of format 1 have not."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

from cbmlib.kit.executors.recording import UNKNOWN_HARDWARE, rounded
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.identity import Basis, run_of
from cbmlib.kit.experiments.request import cache_folder
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import PausedRecord, Record, Run
from cbmlib.kit.store.sources import regime_inputs
from cbmlib.kit.training.checkpoint import checkpoint_history


def stored_records(
    designs: Sequence[Design], store: Store | None = None, known: Mapping[Condition, Basis] | None = None
) -> list[Record]:
    """Return the store's records, and a paused one for each checkpoint of `designs` that has none.

    Such a checkpoint is known by its key alone, so the keys of the likely runs are tried.
    """
    request = designs[0].request
    store = store or Store(request.runs_folder)
    records = store.everything()
    explained = {record.run.key for record in records if record.error is None}
    strays = {key: path for key, path in store.checkpoints().items() if key not in explained}
    if not strays:
        return records
    for run in _likely_runs(designs, records, known or {}):
        if run.key not in strays:
            continue
        if history := checkpoint_history(strays.pop(run.key), run.key):
            paused = PausedRecord(
                format=max(2, run.format),
                run=run,
                profile=request.profile.name,
                hardware=UNKNOWN_HARDWARE,
                history=rounded(history),
            )
            records.append(paused)
        if not strays:
            break
    return records


def _likely_runs(
    designs: Sequence[Design], records: list[Record], known: Mapping[Condition, Basis]
) -> Iterator[Run]:
    request = designs[0].request
    cached = {_fingerprint(index) for index in cache_folder(request.results).glob("*/*/index.json")}

    def likely_bases(condition: Condition) -> list[Basis]:
        if condition in known:
            return [known[condition]]
        runs = [record.run for record in records]
        inputs = [run.inputs for run in runs if (run.recipe.model, run.recipe.dataset) == condition.pair]
        inputs += [{"data": data} for data in {condition.dataset.fingerprint, *cached} if data]
        files = regime_inputs(condition.regimes, request.regime_files)
        distinct = {frozenset((found | files).items()) for found in inputs}
        return [Basis(precision, dict(found)) for precision in ("fp32", "bf16") for found in distinct]

    for design in designs:
        for condition in design.conditions:
            for seed, basis in product(condition.seeds, likely_bases(condition)):
                yield run_of(condition, seed, basis)


def _fingerprint(index: Path) -> str:
    try:
        return str(json.loads(index.read_bytes()).get("fingerprint", ""))
    except (OSError, ValueError):  # It is being written, or damaged.
        return ""
