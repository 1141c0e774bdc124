"""The kept models of an experiment's finished runs."""

from contextlib import suppress

from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.inference.model_file import check_model_file, rename_classes
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import UserError


def model_fault(request: Request, record: Record) -> str:
    """Say what is wrong with a run's kept model, in words that follow "its model". Empty if nothing is."""
    path = request.model_file(record.run.key)
    if not path.is_file():
        return "was not kept"
    try:
        check_model_file(path, record.run.key)
    except UserError:
        return "is damaged, or another run's"
    return ""


def store_present_class_names(results: Results, store: Store) -> None:
    """Renaming class folders changes no run, so its record and its kept model must be told."""
    stored = store.finished()
    for record in results.records:
        if stored[record.run.key].classes != record.classes:
            store.save(record)
        with suppress(UserError):  # One that is lacking or damaged is named when the results are shown.
            rename_classes(results.design.request.model_file(record.run.key), record.classes)
