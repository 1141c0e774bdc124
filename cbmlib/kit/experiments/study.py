"""What a notebook drives: plan an experiment, and run what is missing."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from cbmlib.kit.executors.job import Job
from cbmlib.kit.executors.local import default_workers, run_locally
from cbmlib.kit.executors.progress import duration
from cbmlib.kit.executors.slurm import load_cluster, run_on_slurm
from cbmlib.kit.experiments.cost import estimate
from cbmlib.kit.experiments.design import Condition, make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.experiments.inputs import Inputs, check_regimes
from cbmlib.kit.experiments.params import Tree, merged
from cbmlib.kit.experiments.request import Request, make_request
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.extras import require_extra

_STARTUP_SECONDS = 5


class Study:
    """One experiment of `params/experiments.yaml`. The arguments are those of `make_request`."""

    def __init__(self, name: str, profile: str | Request | None = None, **arguments: Any) -> None:
        self.request = profile if isinstance(profile, Request) else make_request(profile, **arguments)
        self.design = make_design(name, self.request)
        self.store = Store(self.request.output / "runs")
        self.cluster = load_cluster() if self.request.executor == "slurm" else None
        self.inputs = Inputs(self.request, bool(self.cluster.gpus) if self.cluster else None)
        self._failures: dict[str, str] = {}
        for cell in self.design.cells:
            require_extra(cell.kind.extra)
            check_regimes(cell)
        self._refuse_without_gpu()

    @cached_property
    def jobs(self) -> dict[Condition, list[Job]]:
        """Each cell's jobs. The first use finds, checks and decodes the data."""
        return {cell: self.inputs.jobs(cell) for cell in self.design.cells}

    def missing(self) -> list[tuple[Condition, Job]]:
        finished = self.store.finished()
        pairs = [
            (cell, job) for cell, jobs in self.jobs.items() for job in jobs if job.run.key not in finished
        ]
        return list({job.run.key: (cell, job) for cell, job in pairs}.values())

    def plan(self) -> None:
        """Print how many runs are cached and missing, and what the missing ones will cost."""
        total, missing = len({job.run.key for jobs in self.jobs.values() for job in jobs}), self.missing()
        line = f"Plan: {total} run{'s' * (total != 1)}, {total - len(missing)} cached, {len(missing)} missing"
        if missing:
            records, first = list(self.store.records().values()), missing[0][1]
            workers = min(self._workers(missing), len(missing))
            seconds = 0.0
            for cell, job in missing:
                dataset = self.inputs.dataset(cell)
                seconds += estimate(
                    cell, job.device, records, (dataset.count("train"), dataset.count("test"))
                ).seconds
            time = duration(_STARTUP_SECONDS + seconds / workers)
            line += f"; estimated time {time} with {workers} worker(s) on {first.device}"
        print(line, flush=True)

    def run(self) -> Results:
        """Train the missing runs, going on past any that fail."""
        self.store.tidy_finished()
        missing = self.missing()
        jobs = [job for _, job in missing]
        if jobs and self.cluster:
            self._failures = run_on_slurm(jobs, self.store, self.cluster, self.request.jobs)
        elif jobs:
            self._failures = run_locally(jobs, self.store, self._workers(missing))
        return self.results()

    def results(self) -> Results:
        records = self.store.records()

        def record_of(job: Job) -> Record | None:
            error = self._failures.get(job.run.key)
            return records.get(job.run.key) or (job.failure(error) if error else None)

        cells = [
            ConditionResult(cell, {job.run.seed: record_of(job) for job in jobs})
            for cell, jobs in self.jobs.items()
        ]
        return Results(self.design, cells)

    def search(self) -> tuple[Results, Tree]:
        """Try the grid of `compare_search` on the validation split, with the first seed; return the best."""
        if len({cell.pair for cell in self.design.cells}) > 1:
            raise UserError("SEARCH takes one model and one data set at a time; name one of each")
        request = replace(self.request, regimes=[], seeds=self.request.seeds[:1])
        study = Study("compare_search", request)
        study.plan()
        results = study.run()
        results.raise_if_failed()
        best = max(results.cells, key=lambda result: max(result.values("accuracy").values()))
        return results, {name: value for name, value in best.cell.arm.set.items() if name != "evaluate_on"}

    def with_settings(self, settings: Tree) -> "Study":
        request = replace(self.request, settings=merged([self.request.settings, settings]))
        return Study(self.design.experiment.name, request)

    def _workers(self, missing: list[tuple[Condition, Job]]) -> int:
        if self.request.jobs or self.cluster:
            return self.request.jobs or (self.cluster.parallel if self.cluster else 1)
        return min(default_workers(job) for _, job in missing)

    def _refuse_without_gpu(self) -> None:
        request = self.request
        if (
            not request.profile.needs_gpu
            or request.force
            or self.inputs.device(self.design.cells[0]) == "cuda"
        ):
            return
        stored = stored_results(self.design, list(self.store.finished().values()))
        costs = [
            estimate(result.cell, "cpu", [])
            for result in stored.cells
            for seed in request.seeds
            if seed not in result.finished
        ]
        if costs:
            raise UserError(
                f"profile {request.profile.name} has no GPU here: its {len(costs)} missing runs are about "
                f"{sum(cost.flop for cost in costs) / 1e18:.2g} EFLOP, an estimated "
                f"{duration(sum(cost.seconds for cost in costs))} of one core; "
                "add FORCE=1 (--force) to go on, or use PROFILE=cpu"
            )
