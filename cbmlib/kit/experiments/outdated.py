"""Why runs are missing although the store holds runs that look like them."""

from cbmlib.kit.experiments.design import COMPARE_SETTINGS
from cbmlib.kit.experiments.identity import setup_of
from cbmlib.kit.experiments.inputs import Inputs
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.store.record import Record


def outdated_lines(results: Results, inputs: Inputs, records: list[Record]) -> list[str]:
    finished = [record for record in records if record.is_finished]
    return [*_on_other_data(results, inputs, finished), *_of_an_earlier_compare(results, finished)]


def _on_other_data(results: Results, inputs: Inputs, finished: list[Record]) -> list[str]:
    lines = []
    for arms in results.by_pair().values():
        lacking = [result.condition for result in arms.values() if result.status != "complete"]
        dataset = inputs.prepared(lacking[0]) if lacking else None
        if dataset is None:
            continue
        setups = {setup_of(condition) for condition in lacking}
        alike = [record.run for record in finished if setup_of(record.run) in setups]
        if count := sum(run.inputs["data"] != dataset.fingerprint for run in alike):
            line = (
                f"{count} stored run(s) on {lacking[0].dataset.label} no longer count, "
                "because its pictures or its split now differ"
            )
            if dataset.differences:
                line += f": {'; '.join(dataset.differences)}"
            lines.append(f"{line}.")
    return lines


def _of_an_earlier_compare(results: Results, finished: list[Record]) -> list[str]:
    if results.design.experiment.name != "compare":
        return []
    as_before = dict.fromkeys(COMPARE_SETTINGS, False)
    recipes = {
        result.condition.recipe.model_copy(update=as_before)
        for result in results.conditions
        if result.status != "complete"
    }
    recipes -= {result.condition.recipe for result in results.conditions}
    count = sum(record.run.recipe in recipes for record in finished)
    if not count:
        return []
    settings = " ".join(f"{name}=false" for name in COMPARE_SETTINGS)
    return [
        f"{count} stored run(s) held out no validation data and kept their batch statistics, so they do not "
        f'count here; SET="{settings}" uses them.'
    ]
