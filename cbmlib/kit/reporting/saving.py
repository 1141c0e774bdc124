"""Writing what a notebook has made, with its provenance, beside the tables and plots that any runs get."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cbmlib.kit.analysis.differences import paired
from cbmlib.kit.analysis.frames import CELL, runs_frame
from cbmlib.kit.experiments.outputs import folder_apart, holds_committed_tables, set_aside, stored_keys
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.experiments.results import Results, has_unequal_classes
from cbmlib.kit.reporting import plots, tables
from cbmlib.kit.reporting.captions import origin, provenance
from cbmlib.kit.reporting.files import Table, save_figure
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.files import locked, write_text
from cbmlib.kit.support.project import is_run_by_hand, short_path

_MOST_TYPESET_ROWS = 300  # A longer table is a CSV alone.


@dataclass
class Exhibits:
    """What one notebook makes, each by what follows the experiment's name in its files' names."""

    tables: dict[str, Table] = field(default_factory=dict)
    figures: dict[str, Figure | None] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # by their endings, such as "answer.txt"
    search_provenance: str = ""  # of a search's table and plot, which show other runs

    def add(self, part: str, exhibit: Any) -> None:
        if isinstance(exhibit, (list, tuple)):
            for each in exhibit:
                self.add(part, each)
        elif isinstance(exhibit, str):
            self.texts[f"{part}.txt"] = exhibit + "\n"
        elif not isinstance(exhibit, pd.DataFrame):  # None stands for a figure that is not to be drawn.
            self.figures["" if part == "figure" else part] = exhibit
        elif "verdict" in exhibit:
            self.tables[part] = tables.verdicts_table(exhibit, part.capitalize(), "")
        elif part == "split" or len(exhibit) > _MOST_TYPESET_ROWS:
            self.texts[f"{part}.csv"] = Table("", "", exhibit).csv()
        elif len(exhibit):
            self.tables[part] = _plain_table(part.capitalize(), exhibit)


def exhibits_of(
    results: Results, runs: pd.DataFrame, table: pd.DataFrame, given: Mapping[str, Any], tried: Results | None
) -> Exhibits:
    """Return the notebook's table and its `given` exhibits, and the usual ones that it does not give."""
    design, request = results.design, results.design.request
    metrics, made = _metrics(results, runs), Exhibits()
    made.tables[""] = tables.results_table(runs, table, metrics, design.experiment.title, design)
    if tried:
        trials = runs_frame(tried)
        title = f"{design.experiment.title} (search on the validation split)"
        made.tables["search"] = tables.results_table(
            trials, trials.groupby(CELL)[[]].first(), metrics[:1], title, tried.design
        )
        made.search_provenance = provenance(tried, trials)
        made.figures["search_sweep"] = plots.plot_sweep(trials, metrics[0])
    if (runs.status == "missing").all():
        return made
    if request.sweep and not request.winners:
        made.figures["sweep"] = plots.plot_sweep(runs, metrics[0])
    if request.is_trial:
        return made
    for part, exhibit in given.items():
        made.add(part, exhibit)
    gains = paired(runs, metric=metrics[0])
    if len(gains):
        made.tables["differences"] = tables.differences_table(runs, metrics)
    if "shift" in runs:  # Its histories and answers are those of undisturbed images.
        return made
    usual = {
        "curves": lambda: plots.plot_curves(runs, design.conditions[0].kind.metric),
        "applied": lambda: plots.plot_applied(runs),
        "differences": lambda: plots.plot_intervals(gains) if len(gains) else None,
        "reliability": lambda: plots.plot_reliability(runs) if "ece" in metrics else None,
    }
    made.figures |= {part: plot() for part, plot in usual.items() if part not in made.figures}
    if len(gains):
        made.tables["tests"] = tables.tests_table(runs, metrics[0])
    return made


def write_exhibits(
    made: Exhibits, results: Results, runs: pd.DataFrame, folder: Path, data: set[str]
) -> None:
    """Write them into `folder`, and move aside what would be lost or stale. `data` are this run's hashes."""
    design, request = results.design, results.design.request
    name, store, written = design.name, Store(request.runs_folder), []
    notes, short_notes = provenance(results, runs), origin(results, runs)
    store.work.mkdir(parents=True, exist_ok=True)
    with locked(store.work / "saving", wait=True):
        if design.on_own_data or not design.experiment.datasets:
            keys = stored_keys(folder, design.experiment.name)
            before = [record.run for key, record in store.finished().items() if key in keys]
            if other := next((run for run in before if run.inputs["data"] not in data), None):
                set_aside(folder, design.experiment.name, other.recipe.dataset)
        for part, table in made.tables.items():
            table.save(folder, file_name(name, part), made.search_provenance if part == "search" else notes)
            written.append(f"{file_name(name, part)}.{{csv,md,tex}}")
        for part, figure in made.figures.items():
            if figure:
                save_figure(
                    figure,
                    folder,
                    file_name(name, part),
                    made.search_provenance if part == "search_sweep" else short_notes,
                )
                written.append(f"{file_name(name, part)}.{{png,pdf}}")
        for ending, text in made.texts.items():
            write_text(folder / file_name(name, ending), text)
            written.append(file_name(name, ending))
        if request.train:
            set_aside(folder, name, "stale", keeping=[file.partition(".")[0] for file in written])
    say(f"\nWrote in {short_path(folder)}: {', '.join(written)}")


def save(
    name: str, exhibit: Figure | pd.DataFrame, profile: str | None, title: str = "", **options: Any
) -> None:
    """Write a figure or a table that needs no runs into a profile's folder. With no profile, do nothing."""
    request = make_request(profile, **options) if profile else None
    if request is None or request.dry_run:
        return
    folder, variant = request.profile_folder, (request.models, request.datasets, request.settings)
    if holds_committed_tables(request) and (any(variant) or request.data_is_a_set or is_run_by_hand()):
        folder = folder_apart(request, name, variant)
    if isinstance(exhibit, Figure):
        save_figure(exhibit, folder, name)
    else:
        table = _plain_table(title, exhibit)
        table.save(folder, name, f"Generated from params/ for profile {request.profile.name}.")
        if not is_run_by_hand():
            say(table.text())
    say(f"Wrote {name} in {short_path(folder)}")


def file_name(name: str, part: str) -> str:
    return f"{name}_{part}" if part else name


def _plain_table(title: str, frame: pd.DataFrame) -> Table:
    frame = frame.reset_index(drop=not any(frame.index.names))
    return Table(
        title, "", frame.map(lambda value: f"{value:.4g}" if isinstance(value, float) else str(value)), frame
    )


def _metrics(results: Results, runs: pd.DataFrame) -> list[str]:
    """Return the experiment's metrics that apply, and balanced accuracy where accuracy could mislead."""
    metrics = list(results.design.experiment.metrics)
    if "shift" in runs:
        return ["accuracy"]
    if not (runs.classes.map(len) == 2).any():
        metrics = [name for name in metrics if name not in ("sensitivity", "specificity")] or ["accuracy"]
    if any(map(has_unequal_classes, runs.labels)):
        metrics.append("balanced_accuracy")
    return list(dict.fromkeys(metrics))
