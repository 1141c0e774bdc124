"""What a notebook drives: plan an experiment, run it, get its runs as a table, and save what it makes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cbmlib.kit.analysis.frames import CELL, by_epoch, runs_frame
from cbmlib.kit.analysis.published import published_for
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.executors.job import Job
from cbmlib.kit.experiments.experiment import Claim, Experiment
from cbmlib.kit.experiments.outputs import output_folder
from cbmlib.kit.experiments.params import dotted
from cbmlib.kit.experiments.preview import preview
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.experiments.running import Runner, stoppable
from cbmlib.kit.notebooks import find_experiment
from cbmlib.kit.reporting import captions
from cbmlib.kit.reporting.advice import lacking_models
from cbmlib.kit.reporting.answer import first_model, plain_answer
from cbmlib.kit.reporting.files import NOTHING
from cbmlib.kit.reporting.galleries import plot_arms
from cbmlib.kit.reporting.saving import Exhibits, exhibits_of, write_exhibits
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import OutOfTime, duration
from cbmlib.kit.support.project import SHIPPED, in_users_words


@dataclass
class Saved:
    """What a notebook has made of its runs, for the report."""

    runs: pd.DataFrame
    verdicts: pd.DataFrame | None
    folder: Path
    exhibits: Exhibits | None = None  # None where nothing is written


class Study(Runner):
    """An experiment, or the name of the notebook that has one, at the scale of a profile.

    With no profile it shows the committed runs, and trains and writes nothing. The options are the flags
    of `cbm run`, such as `models`, `seeds`, `settings` and `hours`.
    """

    def __init__(self, experiment: Experiment | str, profile: str | None = None, **options: Any) -> None:
        self.shows_only = not profile
        if self.shows_only:
            options |= {"results": SHIPPED / "results", "train": False}
        request = make_request(profile or "cpu", **options)
        super().__init__(
            find_experiment(experiment, request) if isinstance(experiment, str) else experiment, request
        )
        if isinstance(options.get("seeds"), int):
            self.notes.append(
                f"note: that is the one seed {options['seeds']}; for several, write range(3) or '0-2'"
            )
        self.saved: Saved | None = None

    def __repr__(self) -> str:
        return f"Study of {self.design.name}, profile {self.request.profile.name}: {self.results_so_far()}"

    @property
    def claims(self) -> list[Claim]:
        """The experiment's claims, and those that a params file adds. A search's trial has none."""
        return [] if self.request.is_trial else list(self.design.experiment.claims)

    def plan(self) -> pd.DataFrame:
        """Print the protocol and the cost, and return each arm's settings, seeds and finished runs."""
        if self.shows_only:
            say('These are the committed runs of the cpu profile. To train, name a profile, such as "demo".')
        say("\n".join([*captions.protocol(self.results_so_far()), *(self.notes * self.shows_only)]))
        left: dict[Any, float] = {}
        if self.request.train:
            self.print_plan()
            for run in self.planned_runs():
                left[run.condition] = left.get(run.condition, 0) + run.seconds_left
        rows = []
        for result in self.results_so_far().conditions:
            condition, arm = result.condition, result.condition.arm
            changes = captions.listed(f"{name}={value}" for name, value in dotted(arm.set).items())
            row = [
                *condition.pair,
                arm.name,
                "+".join(arm.regimes),
                changes,
                captions.seeds_text(condition.seeds),
            ]
            rows.append(
                [*row, len(result.finished), duration(left[condition]) if left.get(condition) else ""]
            )
        plan = pd.DataFrame(rows, columns=[*CELL, "regimes", "set", "seeds", "finished", "time left"])
        return plan.set_index(CELL).loc[:, lambda frame: (frame != "").any()]

    def preview(self) -> Figure | None:
        """Draw one training image under each arm, over the epochs. It needs the data, and so a profile."""
        with stoppable():
            rows = preview(self) if self.request.train and not self.request.dry_run else {}
        return plot_arms(rows) if rows else None

    def runs(self, history: bool = False) -> pd.DataFrame:
        """Return a row for each arm and seed, all on one version of the data; with `history`, for each epoch.

        Only a run whose `status` is finished has scores, so a plain `groupby` is right.
        """
        runs = runs_frame(self.results_so_far())
        return by_epoch(runs) if history else runs

    def published(self, metric: str = "accuracy") -> pd.DataFrame:
        """Return the paper's figure for each arm that has one on this very model and data set."""
        return published_for(self.runs(), metric)

    def recipes(self) -> pd.DataFrame:
        """Return every setting of each arm, as this profile resolves it."""
        cells = self.runs().drop_duplicates(CELL)
        rates = [condition.kind.rate_text(condition.recipe) for condition in self.design.conditions]
        labels = cells.set_index(CELL)[["model_label", "data_label"]]
        return labels.join(pd.DataFrame(list(cells.settings), labels.index)).assign(rate_falls=rates)

    def dataset(self) -> Any:
        """Return the first column's data, for pictures of it. None unless this study may read data."""
        condition = self.design.conditions[0]
        with suppress(OutOfTime):
            if self.request.train and not self.request.dry_run and self.jobs_of(condition):
                return self.inputs.dataset(condition)
        return None

    def split(self) -> pd.DataFrame | None:
        """Return each file's class, and the split in which it was used. None for data that is not read."""
        dataset = self.inputs.prepared(self.design.conditions[0])
        if not isinstance(dataset, Dataset):
            return None
        classes = [dataset.classes[label] for label in dataset.labels]
        splits = list(map(str, dataset.splits_as_used(self.design.conditions[0].recipe)))
        return pd.DataFrame({"file": dataset.names, "class": classes, "split": splits})

    def answer(self, runs: pd.DataFrame) -> str:
        """Say whether masking helped, which model to use, and how."""
        if self.request.is_trial:
            return "The search is unfinished, so there is no answer yet."
        path, split, sample = self.design.conditions[0].dataset.path, self.split(), None
        if path and split is not None:
            sample = (path if path.is_dir() else path.parent) / split[split.split == "test"].file.iloc[0]
        return in_users_words(
            plain_answer(self.design, runs, sample if sample and sample.is_file() else None)
        )

    def conclude(self, verdicts: pd.DataFrame) -> None:
        """Print each verdict in a sentence, and how far it holds."""
        profile, runs = self.request.profile, self.runs()
        lines = [
            f"{claim}: {row.verdict}" + (f" ({row.measured})." if row.measured != NOTHING else ".")
            for claim, row in verdicts.iterrows()
        ]
        if not profile.evidence:
            lines = [f"The {profile.name} profile gives no verdict."]
        limits = [f"This is the {profile.name} profile. {profile.note}", captions.seeds_and_hardware(runs)]
        limits += captions.departures(self.design, runs) + captions.what_is_lacking(
            self.results_so_far(), runs
        )
        say("\n".join([*lines, "", captions.sentences(*limits)]))

    def save(
        self, runs: pd.DataFrame, table: pd.DataFrame, verdicts: pd.DataFrame | None = None, **exhibits: Any
    ) -> None:
        """Write `table` with its provenance, the usual tables and plots, and `exhibits`. Fail if a run did.

        An exhibit is a Figure, a DataFrame, a text, or a list of those. `curves=figure` is written as
        NAME_curves in place of the usual one, and `figure=figure` as NAME itself.
        """
        results = self.results_so_far()
        self.saved = Saved(runs, verdicts, output_folder(results))
        if self.shows_only or self.request.dry_run:
            return
        self.saved.exhibits = made = exhibits_of(results, runs, table, exhibits, self.tried)
        if os.environ.get("CBM_HEADLESS"):  # The terminal sees no cell's value.
            say(made.tables[""].text(captions.provenance(results, runs)))
        data = {*runs.data_hash, *(hashes["data"] for hashes in self.inputs.hashes.values())}
        write_exhibits(made, results, runs, self.saved.folder, data)
        if self.request.train:
            # Robustness needs no model once its scores are stored.
            for line in lacking_models(results) if self.request.keep_models and "shift" not in runs else ():
                say(line)
            results.raise_if_failed()

    def _jobs_in_order(self, *arguments: Any) -> Iterator[Job]:
        """A job is asked for when a run has ended, which is the time to hand over a first model."""
        awaited = any(condition.is_frozen for condition in self.design.conditions)
        for job in super()._jobs_in_order(*arguments):
            if awaited and (offer := first_model(self.design, self.runs())):
                say(offer)
                awaited = False
            yield job
