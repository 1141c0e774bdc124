"""The steps that the experiments' notebooks share. In a dry run, none of them reads data or writes a file."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cbmlib.kit.analysis.chosen_metrics import deciding_metrics
from cbmlib.kit.analysis.claims import judge
from cbmlib.kit.analysis.comparisons import compare
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.preview import preview
from cbmlib.kit.experiments.privacy import keep_stored_runs_out_of_git
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.experiments.running import stoppable
from cbmlib.kit.experiments.study import Study
from cbmlib.kit.reporting.answer import plain_answer
from cbmlib.kit.reporting.display import advise, export, show
from cbmlib.kit.reporting.exhibits import main_table, write_exhibits
from cbmlib.kit.reporting.galleries import arms_figure
from cbmlib.kit.reporting.remedies import lacking_models
from cbmlib.kit.reporting.report import write_report
from cbmlib.kit.reporting.settings_tables import arms_table, hyperparameter_table, split_csv
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.reporting.verdicts import claims_table, conclusion
from cbmlib.kit.robustness.stored import is_robustness
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.clock import OutOfTime
from cbmlib.kit.support.files import write_text


def show_arms(study: Study, save: bool = False) -> None:
    """Show each arm's settings, and one training image under it over the epochs.

    `save` writes that picture, and which file of the data went into which split.
    """
    show(arms_table(study.design))
    if study.request.dry_run:
        return
    with stoppable():
        rows = preview(study)
    if rows:
        picture = arms_figure(f"{study.design.experiment.name}_arms", rows)
        if save:
            picture.save(study.request.output)
        show(picture)
    if save:
        _write_split(study)


def show_results(results: Results) -> None:
    """Show an experiment's tables and plots, and write them into its output folder."""
    request = results.design.request
    if results.search:
        show_results(results.search)
    show(main_table(results), terminal=True)
    if request.dry_run:
        return
    show(*write_exhibits(results)[1:])
    # Robustness needs no model once its scores are stored.
    if request.keep_models and not is_robustness(results.design) and (lines := lacking_models(results)):
        advise("\n".join(lines))


def show_differences(results: Results, pairs: Iterable[tuple[str, str]], metric: str | None = None) -> None:
    """Show by how much the first arm of each pair leads the second, for the pairs that have been run."""
    metric = metric or deciding_metrics(results)[0]
    published, rows = Published(results.design), []
    for first, second in pairs:
        for arms in results.by_pair().values():
            if first in arms and second in arms:
                comparison = compare(arms[first], arms[second], metric, published)
                if comparison.difference:
                    rows.append([comparison.setting, comparison.arms, comparison.text()])
    if rows:
        title = f"Differences in {metric_named(metric).phrase}"
        description = "They are taken seed by seed. One whose interval includes zero may be luck."
        header = ["Setting", "Comparison", "Difference [95% interval]"]
        show(Table("differences", title, description, header, rows, keys=2))


def conclude(results: Results) -> None:
    """Say what the runs mean, and then fail if some of them did."""
    if not results.design.is_search:
        advise(f"\n{conclusion(results)}")
        if results.is_begun and results.design.request.profile.evidence and judge([results]):
            show(claims_table(results))
    results.raise_if_failed()


def answer(results: Results) -> None:
    """Say which arm and which model to use, and then fail if some runs did."""
    if not results.design.is_search:
        advise(f"\n{plain_answer(results)}")
    results.raise_if_failed()


def data_behind(study: Study, results: Results) -> Any:
    """Return the first column's data for a picture of its runs; None, and why, while a run is lacking."""
    if study.request.dry_run:
        return None
    arms = next(iter(results.by_pair().values())).values()
    with suppress(OutOfTime):
        if set.intersection(*(set(result.finished) for result in arms)):
            return study.inputs.dataset(study.design.conditions[0])
    print("The figure waits for one seed at which every arm has finished.", flush=True)
    return None


def show_hyperparameters(request: Request) -> None:
    """Show Table 1, and write it where the runs' own tables go."""
    table = hyperparameter_table(request)
    show(table, terminal=True)
    export(make_design("table2", request).request.output, table)


def save_report(request: Request, experiments: list[Results]) -> None:
    """Write the report. One that shows the user's own data does not replace the committed one."""
    keep_stored_runs_out_of_git(request, Store(request.runs_folder))
    if request.profile.evidence and any(results.design.on_own_data for results in experiments):
        request = replace(request, keeps_apart=True)
    for path in write_report(request, experiments):
        print("Wrote", path, flush=True)


def _write_split(study: Study) -> None:
    condition = study.design.conditions[0]
    dataset = study.inputs.prepared(condition)
    if isinstance(dataset, Dataset):
        text = split_csv(dataset, dataset.splits_as_used(condition.recipe))
        write_text(study.request.output / f"{study.design.experiment.name}_split.csv", text)
