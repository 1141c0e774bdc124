"""Finding a condition's data and weights, which complete the keys of its runs."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import torch

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.detection.dataset import DetectionSet
from cbmlib.kit.executors.hardware import supports_bf16
from cbmlib.kit.executors.job import Job
from cbmlib.kit.experiments.class_similarity import similarity_file
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.identity import Basis, file_inputs, run_of
from cbmlib.kit.experiments.request import Request, cache_folder
from cbmlib.kit.experiments.sparse_data import erasure_warning
from cbmlib.kit.models.weights import find_weights, weights_digest
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import until
from cbmlib.kit.support.errors import UserError

Found = TypeVar("Found")


def prepare_dataset(condition: Condition, data: Path, cache: Path) -> Dataset | DetectionSet:
    """Find, check and decode the condition's data, whatever its kind."""
    dataset: Dataset | DetectionSet = condition.kind.prepare(
        condition.dataset, condition.recipe, condition.resources, data, cache
    )
    return dataset


def check_regimes(condition: Condition) -> None:
    """Build the regimes once, so that options which do not fit stop the command early."""
    condition.build_regimes()


def run_title(condition: Condition, seed: int) -> str:
    return f"{condition.recipe.model} {condition.dataset.name} {condition.arm.name} seed {seed}"


class Inputs:
    """Prepares each input when it is first asked for, and remembers one that could not be had."""

    def __init__(self, request: Request, remote_gpu: bool | None = None) -> None:
        """`remote_gpu` says whether a cluster's nodes have one; None means this machine."""
        self.request, self.remote_gpu = request, remote_gpu
        self.bases: dict[Condition, Basis] = {}
        self._jobs: dict[Condition, dict[int, Job]] = {}
        self._found: dict[object, Any] = {}

    def dataset(self, condition: Condition) -> Dataset | DetectionSet:
        def prepare() -> Dataset | DetectionSet:
            dataset = prepare_dataset(condition, self.request.data_folder, cache_folder(self.request.results))
            warnings = "".join(f"\n  warning: {warning}" for warning in dataset.warnings)
            say(f"{condition.dataset.label}: {dataset.summary()}{warnings}")
            return dataset

        return self._once(_stored_form(condition), prepare)

    def size(self, condition: Condition) -> tuple[int, int] | None:
        """Return the count of training and test samples, if the data has been prepared."""
        found: Any = self._found.get(_stored_form(condition))
        ready = found is not None and not isinstance(found, UserError)
        return (found.count("train"), found.count("test")) if ready else None

    def forget_errors(self) -> None:
        """Look again for what could not be had: the user may have supplied it."""
        for name in [name for name, found in self._found.items() if isinstance(found, UserError)]:
            del self._found[name]

    def share_with(self, other: "Inputs") -> None:
        self._found = other._found

    def device(self, condition: Condition) -> str:
        has_gpu = torch.cuda.is_available() if self.remote_gpu is None else self.remote_gpu
        if condition.resources.device == "cuda" and not has_gpu:
            raise UserError("device is cuda, but no CUDA GPU was found; set device=auto")
        return "cuda" if has_gpu and condition.resources.device != "cpu" else "cpu"

    def precision(self, condition: Condition) -> Literal["fp32", "bf16"]:
        if condition.resources.precision != "auto":
            return condition.resources.precision
        return "bf16" if self.device(condition) == "cuda" and (self.remote_gpu or supports_bf16()) else "fp32"

    def jobs(self, condition: Condition) -> list[Job]:
        return list(self.jobs_by_seed(condition).values())

    def jobs_by_seed(self, condition: Condition) -> dict[int, Job]:
        if condition not in self._jobs:
            self._jobs[condition] = self._make_jobs(condition)
        return self._jobs[condition]

    def _make_jobs(self, condition: Condition) -> dict[int, Job]:
        request, resources, device = self.request, condition.resources, self.device(condition)
        data, model, files = request.data_folder, condition.recipe.model, request.regime_files
        inputs, weights, matrix = file_inputs(condition, files), None, None
        if condition.recipe.pretrained:
            weights = self._once(
                (model, resources.weights), lambda: find_weights(model, data, resources.weights).absolute()
            )
            inputs["weights"] = weights_digest(weights)
        dataset = self.dataset(condition)
        if isinstance(dataset, Dataset) and (warning := erasure_warning(condition, dataset)):
            say(warning)
        for regime in condition.regimes:
            if source := REGISTRY[regime.name].similarity_source(regime.options):
                with until(request.deadline):
                    matrix, inputs["similarity"] = similarity_file(source, condition, dataset, data)
        basis = self.bases[condition] = Basis(
            self.precision(condition), {"data": dataset.fingerprint} | inputs
        )
        store, models, curves = (request.output / name for name in ("runs", "models", "tensorboard"))
        jobs = {}
        for seed in condition.seeds or request.seeds:
            run, title = run_of(condition, seed, basis), run_title(condition, seed)
            jobs[seed] = Job(
                run=run,
                title=title,
                profile=request.profile.name,
                store=store,
                data=dataset.folder,
                device=device,
                compile=device == "cuda" if resources.compile is None else resources.compile,
                threads=resources.threads,
                weights=weights,
                similarity=matrix,
                regime_files=tuple(files[r.name] for r in condition.regimes if r.name in files),
                deadline=request.deadline,
                until_epoch=request.until_epoch,
                model_file=models / f"{run.key}.safetensors" if request.keep_models else None,
                curves=curves / f"{_as_file_name(title)}-{run.key[:8]}" if resources.tensorboard else None,
            )
        return jobs

    def _once(self, name: object, find: Callable[[], Found]) -> Found:
        if name not in self._found:
            try:
                with until(self.request.deadline):
                    self._found[name] = find()
            except UserError as error:
                self._found[name] = error
        if isinstance(found := self._found[name], UserError):
            raise found
        return cast(Found, found)


def _stored_form(condition: Condition) -> object:
    entry, recipe, resources = condition.dataset, condition.recipe, condition.resources
    size = (
        (recipe.volume_shape, recipe.volume_fit)
        if entry.kind == "volumes"
        else entry.stored_side(recipe.side)
    )
    return entry, size, resources.skip_unreadable, resources.encoding


def _as_file_name(title: str) -> str:
    return re.sub(r"[^\w.=+]+", "-", title)[:150]
