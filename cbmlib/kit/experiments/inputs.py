"""Finding a condition's data and weights, which complete the keys of its runs."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch

from cbmlib.kit.data.catalog import count_samples, is_present
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.detection.dataset import DetectionSet, count_detection_samples
from cbmlib.kit.executors.hardware import best_precision
from cbmlib.kit.executors.job import Job
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.identity import PRECISIONS, Hashes, run_of
from cbmlib.kit.experiments.request import Request, cache_folder
from cbmlib.kit.experiments.sparse_data import erasure_warning
from cbmlib.kit.models import similarity
from cbmlib.kit.models.weights import NAME_ENCODER, find_weights, weights_digest
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.store.record import Precision
from cbmlib.kit.store.sources import regime_inputs
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.clock import until
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import atomic_write, digest_of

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

    def __init__(
        self,
        request: Request,
        begun_keys: Callable[[str], set[str]] = lambda device: set(),
        remote_gpu: bool | None = None,
    ) -> None:
        """`remote_gpu` says whether a cluster's nodes have one; None means this machine."""
        self.request, self._begun_keys, self.remote_gpu = request, begun_keys, remote_gpu
        self.hashes: dict[Condition, Hashes] = {}
        self._jobs: dict[Condition, dict[int, Job]] = {}
        self._found: dict[object, Any] = {}

    def serve(self, request: Request) -> None:
        """Keep the data that is read, and look again for what could not be had."""
        self.request = request
        self._found = {name: found for name, found in self._found.items() if not isinstance(found, UserError)}
        for jobs in self._jobs.values():
            jobs |= {
                seed: job.model_copy(update={"deadline": request.deadline}) for seed, job in jobs.items()
            }

    def dataset(self, condition: Condition) -> Dataset | DetectionSet:
        def prepare() -> Dataset | DetectionSet:
            dataset = prepare_dataset(condition, self.request.data_folder, cache_folder(self.request.results))
            warnings = "".join(f"\n  warning: {warning}" for warning in dataset.warnings)
            say(f"{condition.dataset.label}: {dataset.summary(condition.recipe)}{warnings}")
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

    def device(self, condition: Condition) -> str:
        has_gpu = torch.cuda.is_available() if self.remote_gpu is None else self.remote_gpu
        if condition.resources.device == "cuda" and not has_gpu:
            raise UserError("device is cuda, but no CUDA GPU was found; set device=auto")
        return "cuda" if has_gpu and condition.resources.device != "cpu" else "cpu"

    def precision(self, condition: Condition) -> Precision:
        if condition.resources.precision != "auto":
            return condition.resources.precision
        # A login node cannot tell which GPU a run will get. One without bf16 goes on in fp16.
        is_remote = self.remote_gpu and self.device(condition) == "cuda"
        return "bf16" if is_remote else best_precision(self.device(condition))

    def jobs(self, condition: Condition) -> dict[int, Job]:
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
                    matrix, inputs["similarity"] = _similarity_file(
                        source, condition, dataset, request.weights_home
                    )
                _check_similarity(matrix, condition, request)
        self.hashes[condition] = inputs = {"data": dataset.fingerprint} | inputs
        precisions = [self.precision(condition), *(PRECISIONS if condition.any_precision else ())]
        begun = self._begun_keys(device)
        curves = request.profile_folder / "tensorboard"
        jobs = {}
        for seed in condition.seeds:
            # A run that was begun in another precision, as on another GPU, goes on.
            runs = [run_of(condition, seed, precision, inputs) for precision in precisions]
            run, title = next((run for run in runs if run.key in begun), runs[0]), run_title(condition, seed)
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


def _similarity_file(
    source: str, condition: Condition, dataset: Dataset | DetectionSet, data: Path
) -> tuple[Path, str]:
    """Return LSCL's matrix of class similarities as a file in the cache, and the identity of its source."""
    recipe = condition.recipe
    if source == "file":
        if condition.resources.similarity_file is None:
            raise UserError("lscl.similarity is 'file'; set similarity_file to your matrix")
        matrix = similarity.from_file(
            Path(condition.resources.similarity_file),
            len(dataset.classes),
            condition.resources.encoding,
            dataset.classes,
        )
        identity = digest_of(matrix.tolist())
    elif source == "names":
        encoder = find_weights(NAME_ENCODER, data)
        identity = digest_of([weights_digest(encoder), [name.lower() for name in dataset.class_names]])
    else:
        # Holding validation data out leaves the same training samples as scoring on it.
        split = "validation" if recipe.hold_out_validation else recipe.evaluate_on
        identity = digest_of([source, recipe.train_images, split])
    path = dataset.folder / f"similarity-{identity}.npy"
    if not path.exists():
        if source == "names":
            matrix = similarity.of_names(dataset.class_names, encoder)
        elif source == "class_means":
            matrix = similarity.of_class_means(condition.kind.class_means(dataset, recipe))
        with atomic_write(path) as file:
            np.save(file, matrix)
    return path, identity


def _check_similarity(matrix: Path, condition: Condition, request: Request) -> None:
    """LSCL is known to do nothing only once the classes have been compared."""
    likeness = np.load(matrix)
    np.fill_diagonal(likeness, 0)
    if likeness.max() > 0:
        return
    problem = f"{condition.arm.label} does not act: no class of {condition.dataset.label} is like another"
    on_own_data = condition.dataset.path and request.profile.name != "smoke"
    if on_own_data or condition.resources.similarity_file:
        raise UserError(
            f"{problem}. Set similarity_file to a matrix in which some are, or remove it from REGIMES"
        )
    say(f"warning: {problem}")


def _stored_form(condition: Condition) -> object:
    """Return all that decides how the condition's data is decoded."""
    entry, recipe = condition.dataset, condition.recipe
    reading = condition.resources.model_dump_json(exclude=_NOT_OF_THE_DATA)
    if entry.kind == "volumes":
        return entry, reading, recipe.volume_shape, recipe.volume_fit, recipe.volume_spacing
    return entry, reading, entry.stored_side(recipe.side)


def _as_file_name(title: str) -> str:
    return re.sub(r"[^\w.=+]+", "-", title)[:150]
