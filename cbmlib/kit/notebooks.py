"""The steps that the experiments' notebooks share."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pandas as pd

from cbmlib.kit.experiments.preview import preview
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.experiments.study import Study
from cbmlib.kit.reporting.claims import claims_table, conclusion, judge
from cbmlib.kit.reporting.display import show
from cbmlib.kit.reporting.exhibits import write_exhibits
from cbmlib.kit.reporting.galleries import arms_figure
from cbmlib.kit.reporting.settings_tables import arms_table, split_csv
from cbmlib.kit.reporting.tables import results_table
from cbmlib.kit.support.clock import OutOfTime
from cbmlib.kit.support.files import write_text


def show_arms(study: Study, save: bool = False) -> None:
    """Show each arm's settings, and one training image under it over the epochs."""
    show(arms_table(study.design))
    if not study.design.conditions[0].kind.pretrains and (rows := preview(study)):
        show(picture := arms_figure(f"{study.design.experiment.name}_arms", rows))
        if save:
            picture.save(study.request.output)


def show_results(results: Results) -> None:
    """Show an experiment's tables and plots, and write them into its output folder."""
    if results.search:
        show_results(results.search)
    show(results_table(results), terminal=True)
    show(*write_exhibits(results)[1:])


def by_seed(runs: pd.DataFrame, metric: str, arms: Iterable[str]) -> pd.DataFrame:
    """Return `metric` with a column for each of `arms`, and a row for each model, data set and seed."""
    runs = runs if metric in runs else runs.assign(**{metric: float("nan")})
    scores = runs.pivot(index=["model", "dataset", "seed"], columns="arm", values=metric)
    return scores.reindex(columns=list(arms)).astype(float)


def conclude(results: Results) -> None:
    """Say what the runs mean, and then fail if some of them did."""
    print(f"\n{conclusion(results)}", flush=True)
    if judge([results]):
        show(claims_table(results))
    results.raise_if_failed()


def write_split(study: Study) -> None:
    """Record which file of the user's data went into which split."""
    with suppress(OutOfTime):
        dataset: Any = study.inputs.dataset(study.design.conditions[0])
        write_text(study.request.output / f"{study.design.experiment.name}_split.csv", split_csv(dataset))


def data_behind(study: Study, results: Results) -> Any:
    """Return the first column's data for a picture of its runs; None, and why, while a run is lacking."""
    arms = next(iter(results.by_pair().values())).values()
    with suppress(OutOfTime):
        if set.intersection(*(set(result.finished) for result in arms)):
            return study.inputs.dataset(study.design.conditions[0])
    print("The figure waits for one seed at which every arm has finished.", flush=True)
    return None
