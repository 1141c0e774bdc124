"""Turning a cell into jobs: finding its data and weights, and trying its regimes before training."""

import os
from pathlib import Path

import numpy as np
import torch

from cbmlib.data import catalog
from cbmlib.data.dataset import Dataset, Split
from cbmlib.data.detection import DetectionSet, prepare_detection
from cbmlib.errors import UserError
from cbmlib.files import atomic_write, digest_of, file_digest
from cbmlib.models import similarity
from cbmlib.models.weights import NAME_ENCODER, find_weights, hub_folder, weights_digest
from cbmlib.regimes import Context, build_regime
from cbmlib.runs.design import Cell
from cbmlib.runs.hardware import supports_bf16
from cbmlib.runs.job import Job
from cbmlib.runs.record import Run
from cbmlib.runs.request import Request

_TOKENIZER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")


def cache_folder(results: Path) -> Path:
    return Path(os.environ.get("CBM_CACHE") or results / "cache").absolute()


def check_regimes(cell: Cell) -> None:
    """Build the cell's regimes once, so that options which do not fit stop the command early."""
    recipe, kind = cell.recipe, cell.dataset.kind
    shape = recipe.volume_shape if kind == "volumes" else (recipe.side, recipe.side)
    context = Context(recipe, 2, 2, shape, torch.device("cpu"), detection=kind == "detection")
    for regime in cell.regimes:
        build_regime(regime.name, regime.options, context)


class Inputs:
    def __init__(self, request: Request, remote_gpu: bool | None = None) -> None:
        """`remote_gpu` says whether a cluster's nodes have one; None means this machine."""
        self.request, self.remote_gpu = request, remote_gpu
        self._datasets: dict[object, Dataset | DetectionSet] = {}

    def dataset(self, cell: Cell) -> Dataset | DetectionSet:
        entry, recipe = cell.dataset, cell.recipe
        key = (
            entry,
            min(recipe.side, entry.native_side or recipe.side),
            recipe.volume_shape,
            recipe.volume_fit,
        )
        if key not in self._datasets:
            prepare = prepare_detection if entry.kind == "detection" else catalog.prepare
            dataset = prepare(
                entry, recipe, cell.resources, self.request.data_folder, cache_folder(self.request.results)
            )
            print(
                f"{entry.label}: {dataset.summary()}",
                *(f"  warning: {w}" for w in dataset.warnings),
                sep="\n",
                flush=True,
            )
            self._datasets[key] = dataset
        return self._datasets[key]

    def device(self, cell: Cell) -> str:
        has_gpu = torch.cuda.is_available() if self.remote_gpu is None else self.remote_gpu
        if cell.resources.device == "cuda" and not has_gpu:
            raise UserError("device is cuda, but no CUDA GPU was found; set device=auto")
        return "cuda" if has_gpu and cell.resources.device != "cpu" else "cpu"

    def jobs(self, cell: Cell) -> list[Job]:
        request, resources, device = self.request, cell.resources, self.device(cell)
        dataset = self.dataset(cell)
        files = {r.name: request.regime_files[r.name] for r in cell.regimes if r.name in request.regime_files}
        inputs = {"data": dataset.fingerprint} | {
            name: file_digest(path)[:20] for name, path in files.items()
        }
        weights = matrix = None
        if cell.recipe.pretrained:
            weights = find_weights(cell.recipe.model, request.data_folder, resources.weights).absolute()
            inputs["weights"] = weights_digest(weights)
        for regime in cell.regimes:
            if regime.name == "lscl":
                matrix, inputs["similarity"] = self._similarity(cell, regime.options["similarity"])
        precision = resources.precision
        if precision == "auto":
            precision = "bf16" if device == "cuda" and (self.remote_gpu or supports_bf16()) else "fp32"
        return [
            Job(
                run=Run(
                    recipe=cell.recipe, regimes=cell.regimes, seed=seed, precision=precision, inputs=inputs
                ),
                title=f"{cell.recipe.model} {cell.dataset.name} {cell.arm.name} seed {seed}",
                profile=request.profile.name,
                store=request.output / "runs",
                data=dataset.folder,
                device=device,
                compile=device == "cuda" if resources.compile is None else resources.compile,
                threads=resources.threads,
                weights=weights,
                similarity=matrix,
                regime_files=tuple(files.values()),
            )
            for seed in request.seeds
        ]

    def _similarity(self, cell: Cell, source: str) -> tuple[Path, str]:
        """Return LSCL's matrix as a file in the cache, and the identity of its source."""
        dataset, recipe = self.dataset(cell), cell.recipe
        if source == "file":
            if cell.resources.similarity_file is None:
                raise UserError("lscl.similarity is 'file'; set similarity_file to your matrix")
            given = similarity.from_file(Path(cell.resources.similarity_file), len(dataset.classes))
            identity = digest_of(given.tolist())
        elif source == "names":
            encoder = hub_folder(
                NAME_ENCODER, self.request.data_folder / "weights" / "minilm", _TOKENIZER_FILES
            )
            identity = digest_of([weights_digest(encoder), [name.lower() for name in dataset.class_names]])
        else:
            identity = digest_of([source, recipe.train_images, recipe.evaluate_on])
        path = dataset.folder / f"similarity-{identity}.npy"
        if not path.exists():
            if source == "names":
                given = similarity.of_names(dataset.class_names, encoder)
            elif isinstance(dataset, DetectionSet) and source == "class_means":
                given = similarity.of_class_means(dataset.mean_crops(recipe))
            elif isinstance(dataset, Dataset) and source == "class_means":
                given = similarity.of_class_means(
                    _class_means(dataset.splits_for(recipe)[0], len(dataset.classes))
                )
            with atomic_write(path) as file:
                np.save(file, given)
        return path, identity


def _class_means(split: Split, classes: int) -> np.ndarray:
    sums = np.zeros((classes, *split.shape))
    for position, label in enumerate(split.labels):
        sums[label] += split.read(np.array([position]))[0]
    return np.asarray(
        sums.reshape(classes, -1) / np.bincount(split.labels, minlength=classes).clip(1)[:, None]
    )
