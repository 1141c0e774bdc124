"""Finding a condition's data and weights, which complete the keys of its runs."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import torch

from cbmlib.kit.data.catalog import count_samples, is_present
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.detection.dataset import DetectionSet, count_detection_samples
from cbmlib.kit.executors.hardware import supports_bf16
from cbmlib.kit.executors.job import Job
from cbmlib.kit.experiments.class_similarity import similarity_file
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.identity import Basis, run_of
from cbmlib.kit.experiments.idle import check_similarity
from cbmlib.kit.experiments.request import Request, cache_folder
from cbmlib.kit.experiments.sparse_data import erasure_warning
from cbmlib.kit.models.weights import find_weights, weights_digest
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.sources import regime_inputs
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import until
from cbmlib.kit.support.errors import UserError

Found = TypeVar("Found")

# Every other resource bears on how the data is read.
_NOT_OF_THE_DATA = {"device", "precision", "compile", "threads", "weights", "similarity_file", "tensorboard"}


def prepare_dataset(condition: Condition, data: Path, cache: Path) -> Dataset | DetectionSet:
    """Find, check and decode the condition's data, whatever its kind."""
    dataset: Dataset | DetectionSet = condition.kind.prepare(
        condition.dataset, condition.recipe, condition.resources, data, cache
    )
    return dataset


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

    def prepared(self, condition: Condition) -> Dataset | DetectionSet | None:
        """Return the condition's data if it has been read already."""
        found = self._found.get(_stored_form(condition))
        return None if isinstance(found, UserError) else found

    def size(self, condition: Condition) -> tuple[int, int] | None:
        """Return the count of training and test samples, from the data or from a listing of its files."""
        if dataset := self.prepared(condition):
            return dataset.count("train"), dataset.count("test")
        entry, data = condition.dataset, self.request.data_folder
        has_a_known_size = bool(entry.size[1])
        if has_a_known_size or not self.request.dry_run or not is_present(entry, data):
            return None
        count = count_detection_samples if entry.kind == "detection" else count_samples
        name = "size", _stored_form(condition)
        return self._once(name, lambda: count(entry, condition.recipe, condition.resources, data))

    def check_weights(self, condition: Condition) -> None:
        """Refuse pretrained weights that do not load whole. It builds the model, so cached runs skip it."""
        recipe = condition.recipe
        if recipe.pretrained:
            from cbmlib.kit.models.checking import check_weights

            weights = self._weights(condition)
            self._once(("loads", recipe.model, recipe.side, weights), lambda: check_weights(recipe, weights))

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
        if self.device(condition) == "cuda" and (self.remote_gpu or supports_bf16()):
            return "bf16"
        return "fp32"

    def jobs(self, condition: Condition) -> list[Job]:
        return list(self.jobs_by_seed(condition).values())

    def jobs_by_seed(self, condition: Condition) -> dict[int, Job]:
        if condition not in self._jobs:
            self._jobs[condition] = self._make_jobs(condition)
        return self._jobs[condition]

    def _weights(self, condition: Condition) -> Path:
        model, given = condition.recipe.model, condition.resources.weights
        return self._once(
            (model, given), lambda: find_weights(model, self.request.weights_home, given).absolute()
        )

    def _make_jobs(self, condition: Condition) -> dict[int, Job]:
        request, resources, files = self.request, condition.resources, self.request.regime_files
        device = self.device(condition)
        inputs = regime_inputs(condition.regimes, files)
        weights = matrix = None
        if condition.recipe.pretrained:
            weights = self._weights(condition)
            inputs["weights"] = weights_digest(weights)
        dataset = self.dataset(condition)
        if isinstance(dataset, Dataset) and (warning := erasure_warning(condition, dataset)):
            say(warning)
        for regime in condition.regimes:
            if source := REGISTRY[regime.name].similarity_source(regime.options):
                with until(request.deadline):
                    matrix, inputs["similarity"] = similarity_file(
                        source, condition, dataset, request.weights_home
                    )
                check_similarity(matrix, condition, request)
        basis = Basis(self.precision(condition), {"data": dataset.fingerprint} | inputs)
        self.bases[condition] = basis
        curves = request.profile_folder / "tensorboard"
        jobs = {}
        for seed in condition.seeds or request.seeds:
            run, title = run_of(condition, seed, basis), run_title(condition, seed)
            jobs[seed] = Job(
                run=run,
                title=title,
                profile=request.profile.name,
                store=request.runs_folder,
                data=dataset.folder,
                device=device,
                compile=device == "cuda" if resources.compile is None else resources.compile,
                threads=resources.threads,
                weights=weights,
                similarity=matrix,
                regime_files=tuple(files[r.name] for r in condition.regimes if r.name in files),
                deadline=request.deadline,
                until_epoch=request.until_epoch,
                model_file=request.model_file(run.key) if request.keep_models else None,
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
        found = self._found[name]
        if isinstance(found, UserError):
            raise found
        return cast(Found, found)


def _stored_form(condition: Condition) -> object:
    """Return all that decides how the condition's data is decoded."""
    entry, recipe = condition.dataset, condition.recipe
    reading = condition.resources.model_dump_json(exclude=_NOT_OF_THE_DATA)
    if entry.kind == "volumes":
        return entry, reading, recipe.volume_shape, recipe.volume_fit, recipe.volume_spacing
    return entry, reading, entry.stored_side(recipe.side)


def _as_file_name(title: str) -> str:
    return re.sub(r"[^\w.=+]+", "-", title)[:150]
