"""What a notebook drives: plan an experiment, and run what is missing."""

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from cbmlib.kit.data.catalog import check_outside, is_present
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.executors.job import Job
from cbmlib.kit.executors.slurm import load_cluster
from cbmlib.kit.experiments import search
from cbmlib.kit.experiments.adoption import stored_records
from cbmlib.kit.experiments.checks import check_before_training
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import find_experiment, make_design
from cbmlib.kit.experiments.identity import match
from cbmlib.kit.experiments.inputs import Inputs
from cbmlib.kit.experiments.kept_models import model_fault, store_present_class_names
from cbmlib.kit.experiments.outputs import set_earlier_outputs_aside
from cbmlib.kit.experiments.params import Experiment, Sweep
from cbmlib.kit.experiments.privacy import keep_out_of_git
from cbmlib.kit.experiments.request import Request, make_request
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.experiments.running import execute, print_plan, stoppable, train
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import OutOfTime
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import earlier_notebook, in_users_words


class Study:
    """One experiment of `params/experiments.yaml`. The arguments are those of `make_request`.

    `points` replaces the values that a figure sweeps.
    """

    def __init__(
        self,
        name: str | Experiment,
        profile: str | Request | None = None,
        *,
        points: Iterable[Any] | None = None,
        **arguments: Any,
    ) -> None:
        request = profile if isinstance(profile, Request) else make_request(profile, **arguments)
        experiment = find_experiment(name, request)
        if points is not None:
            sweep = Sweep.parse(dict(experiment.sweep or {}) | {"values": points}, "points")
            experiment = experiment.model_copy(update={"sweep": sweep})
        self.design = make_design(experiment, request)
        for condition in self.design.conditions:
            check_outside(condition.dataset, request.results)
        self.store = Store(request.runs_folder)
        self.cluster = load_cluster() if request.executor == "slurm" else None
        self.inputs = Inputs(self.request, bool(self.cluster.gpus) if self.cluster else None)
        self.notes = check_before_training(self.design, self.inputs, self.store)
        self.failures: dict[str, str] = {}  # of the last training, by key
        self._unavailable: dict[Condition, str] = {}
        self._outputs_checked = False
        # With a search, its trial runs first, and then a study of the winners in place of this one.
        self.trial: Study | None = None
        if request.search:
            self.trial = self._step(*search.trial_of(self.design))
            search.check_trial(self.trial.design)

    @staticmethod
    def in_notebook(*_: object) -> NoReturn:
        raise earlier_notebook("this notebook")

    @property
    def request(self) -> Request:
        return self.design.request

    @cached_property
    def jobs(self) -> dict[Condition, list[Job]]:
        """Each condition's jobs. The first use finds, checks and decodes all the data."""
        return {condition: self.inputs.jobs(condition) for condition in self.design.conditions}

    def missing(self) -> list[tuple[Condition, Job]]:
        finished = self.store.finished()
        missing: dict[str, tuple[Condition, Job]] = {}  # Arms with equal settings share a run.
        for condition, jobs in self.jobs.items():
            missing |= {job.run.key: (condition, job) for job in jobs if job.run.key not in finished}
        return list(missing.values())

    def plan(self) -> None:
        """Check the user's own data, and print which runs are missing and what they will cost."""
        with stoppable():
            self.prepare_own_data()
            if self.trial:
                say("This plans the search. Its winners are then trained, and scored on the test set.")
            print_plan([self.trial or self])

    def run(self) -> Results:
        """Train the missing runs, going on past any that fail or lack their inputs, until the time is up."""
        if self.request.dry_run:
            return self.as_far_as_it_got()
        with stoppable():
            if self.trial:
                return self._search(self.trial)
            train([self])
        results = self.results_so_far()
        if self.design.on_own_data:
            store_present_class_names(results, self.store)
        return results

    def train_lacking_models(self, keys: Container[str]) -> None:
        """Train again each of these runs whose kept model is lacking or damaged. Its record stays."""
        if self.request.dry_run:
            return
        jobs = {}
        with stoppable(), suppress(OutOfTime):
            for result in self.results_so_far().conditions:
                for seed, record in result.finished.items():
                    if record.run.key not in keys or not model_fault(self.request, record):
                        continue
                    if job := self.jobs_of(result.condition).get(seed):
                        changes = {"model_only": True, "model_file": self.request.model_file(job.run.key)}
                        jobs[job.run.key] = job.model_copy(update=changes)
            if jobs:
                say(f"{len(jobs)} finished run(s) lack their model, and are trained again to keep it.")
                execute(self, list(jobs.values()))

    def results(self) -> Results:
        """Return the results without training, on the data as it is now."""
        with suppress(OutOfTime):
            for condition in self.design.conditions:
                if is_present(condition.dataset, self.request.data_folder):
                    self.jobs_of(condition)
        return self.results_so_far()

    def results_so_far(self, records: list[Record] | None = None) -> Results:
        """Return the results without reading any data. Data not yet read is taken to be as it last was."""
        if records is None:
            records = stored_records([self.design], self.store, self.inputs.bases)
        results = match(self.design, records, self.inputs.bases, self.inputs.precision)
        conditions = [self._as_the_data_is_now(self._with_mishaps(result)) for result in results.conditions]
        return replace(results, conditions=conditions)

    def as_far_as_it_got(self) -> Results:
        """Return what `run` would if it trained nothing: a search's trials, or else its winners."""
        if not self.trial:
            return self.results_so_far()
        tried = self.trial.results_so_far()
        best = search.winners(tried)
        return replace(self._with_winners(best).results_so_far(), search=tried) if best else tried

    def jobs_of(self, condition: Condition, to_train: bool = False) -> dict[int, Job]:
        """Return a condition's jobs by seed; none if its data or weights cannot be had."""
        if condition in self._unavailable:
            return {}
        try:
            jobs = self.inputs.jobs_by_seed(condition)
            if to_train:
                self.inputs.check_weights(condition)
        except UserError as error:
            if str(error) not in self._unavailable.values():
                say(in_users_words(f"warning: {error}\n  The runs that need it are left out."))
            self._unavailable[condition] = str(error)
            return {}
        return jobs

    def forget_what_was_lacking(self) -> None:
        """The user may since have supplied it."""
        self.inputs.forget_errors()
        self._unavailable.clear()

    def prepare_own_data(self) -> None:
        """A fault in the user's own files stops the command before any training."""
        if self.request.dry_run:
            return
        experiment = self.design.experiment
        takes_any_data = not experiment.datasets
        conditions = [c for c in self.design.conditions if c.dataset.path or takes_any_data]
        with suppress(OutOfTime):
            if self.design.on_own_data:
                keep_out_of_git(self.design, [])  # Its tables are written even if the time runs out here.
            fingerprints = {self.inputs.dataset(condition).fingerprint for condition in conditions}
            for condition in conditions:
                jobs = self.inputs.jobs(condition)
                if condition.dataset.path:
                    keep_out_of_git(self.design, [job.run.key for job in jobs])
            if takes_any_data and not self._outputs_checked:
                folder, searches = self.request.output, self.request.search
                set_earlier_outputs_aside(folder, experiment.name, self.store, fingerprints, searches)
                self._outputs_checked = True

    def _search(self, trial: "Study") -> Results:
        self.prepare_own_data()
        tried = trial.run()
        best = search.winners(tried)
        if not best:
            say("Nothing is chosen yet, since an arm has values that are unfinished, or only failed ones.")
            return tried
        say("\n".join(map(str, best)))
        study = self._with_winners(best)
        study.plan()
        return replace(study.run(), search=tried)

    def _with_winners(self, best: list[search.Winner]) -> "Study":
        return self._step(self.design.experiment, search.with_winners(self.request, best))

    def _step(self, experiment: Experiment, request: Request) -> "Study":
        """Return one of the two steps of a search, which has this study's data and files."""
        study = Study(experiment, request)
        study.inputs.share_with(self.inputs)
        study._outputs_checked = True
        return study

    def _with_mishaps(self, result: ConditionResult) -> ConditionResult:
        """Add what this command met and the store may not hold."""
        runs = dict(result.runs)
        for seed, key in result.keys.items():
            if key in self.failures and runs[seed] is None:
                runs[seed] = self.inputs.jobs_by_seed(result.condition)[seed].failure(self.failures[key])
        lacking = "" if result.status == "complete" else self._unavailable.get(result.condition, "")
        return replace(result, runs=runs, unavailable=lacking)

    def _as_the_data_is_now(self, result: ConditionResult) -> ConditionResult:
        """Give the records the present class names: renaming the folders changes no run."""
        path, dataset = result.condition.dataset.path, self.inputs.prepared(result.condition)
        if path is None or dataset is None:
            return result
        renamed = {
            seed: record.with_classes(dataset.classes)
            for seed, record in result.finished.items()
            if record.classes != dataset.classes
        }
        sample = _a_test_file(path, dataset) if isinstance(dataset, Dataset) else None
        return replace(result, runs=result.runs | renamed, sample=sample)


def _a_test_file(path: Path, dataset: Dataset) -> Path | None:
    folder = path if path.is_dir() else path.parent
    file = folder / dataset.names[dataset.splits.tolist().index("test")]
    return file if file.is_file() else None
